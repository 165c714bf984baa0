#include "tests/bench/results.hpp"

#include <algorithm>
#include <cstdio>
#include <sstream>

namespace pinmem::bench {
namespace {

std::vector<std::string> split_at(char separator, const std::string& text) {
    std::vector<std::string> parts;
    std::istringstream in(text);
    for (std::string part; std::getline(in, part, separator);) parts.push_back(part);
    return parts;
}

Summary parse_summary(const std::string& text) {
    Summary summary;
    std::istringstream(text) >> summary.count >> summary.median >> summary.p25 >> summary.p75 >>
        summary.p99;
    return summary;
}

void print(const Target& target) {
    std::printf("  %-6s  %s: %s (at %s %g)\n", target.met() ? "met" : "MISSED", target.name.c_str(),
                format_number(target.value).c_str(), target.at_least ? "least" : "most",
                target.bound);
}

}  // namespace

void Results::begin(const std::string& section, const std::string& title) {
    section_ = section;
    has_heading_ = false;
    std::printf("\n[%s] %s\n", section.c_str(), title.c_str());
}

void Results::add(const Timing& timing) {
    if (!std::exchange(has_heading_, true)) std::printf("  %s\n", timing_heading().c_str());
    std::printf("  %s\n", timing_line(timing).c_str());
    timings_.push_back(timing);
}

void Results::add(const std::vector<Timing>& timings) {
    for (const Timing& timing : timings) add(timing);
}

void Results::figure(const std::string& name, double value, const std::string& unit) {
    figure(name, Summary{.median = value}, unit);
}

double Results::figure(const std::string& name, const Summary& samples, const std::string& unit) {
    std::printf("  %s: %s %s", name.c_str(), format_number(samples.median).c_str(), unit.c_str());
    if (samples.count > 0) {
        std::printf(" (p99 %s, spread %.0f%%, %zu runs)", format_number(samples.p99).c_str(),
                    samples.spread() * 100, samples.count);
    }
    std::printf("\n");
    figures_.push_back({section_, name, samples.median, unit, samples});
    return samples.median;
}

double Results::figure(const std::string& name, const std::vector<double>& samples,
                       const std::string& unit) {
    return figure(name, summarize(samples), unit);
}

double Results::rate(const std::string& name, const std::vector<double>& samples) {
    Summary summary = summarize(samples);
    std::vector<double> negated(samples.size());
    std::ranges::transform(samples, negated.begin(), std::negate());
    summary.p99 = -summarize(negated).p99;
    return figure(name, summary, "GiB/s");
}

void Results::at_least(const std::string& name, double value, double bound) {
    print(targets_.emplace_back(Target{section_, name, value, true, bound}));
}

void Results::at_most(const std::string& name, double value, double bound) {
    print(targets_.emplace_back(Target{section_, name, value, false, bound}));
}

void Results::gap(const std::string& reason, bool failed) {
    std::printf("  %s: %s\n", failed ? "FAILED" : "skipped", reason.c_str());
    gaps_.push_back({section_, reason, failed});
}

void Results::add_output(const std::string& text) {
    for (const std::string& line : split_at('\n', text)) add_line(line);
}

void Results::add_line(const std::string& line) {
    // The added tab keeps a last field that is empty.
    const std::vector<std::string> field = split_at('\t', line + '\t');
    if (field[0] == "figure" && field.size() == 4) {
        figure(field[1], std::stod(field[2]), field[3]);
    } else if (field[0] == "target" && field.size() == 5 && field[3] == ">=") {
        at_least(field[1], std::stod(field[2]), std::stod(field[4]));
    } else if (field[0] == "target" && field.size() == 5 && field[3] == "<=") {
        at_most(field[1], std::stod(field[2]), std::stod(field[4]));
    } else if (field[0] == "timing" && field.size() == 8) {
        add(Timing{field[1], std::stoull(field[2]), parse_summary(field[3]),
                   parse_summary(field[4]), std::stoull(field[5]), field[6] == "1", field[7]});
    } else if (field[0] == "figure" || field[0] == "target" || field[0] == "timing") {
        test::give_up("cannot read the line '", line, "'");
    } else {
        std::printf("  %s\n", line.c_str());
    }
}

const Timing* Results::find(const std::string& contender, uint64_t bytes) const {
    const auto found = std::find_if(timings_.begin(), timings_.end(), [&](const Timing& timing) {
        return timing.contender == contender && timing.bytes == bytes && timing.resident.count > 0;
    });
    return found == timings_.end() ? nullptr : &*found;
}

bool Results::failed() const {
    return std::any_of(gaps_.begin(), gaps_.end(), [](const Gap& gap) { return gap.failed; });
}

void Results::print_verdicts() const {
    const auto met = std::count_if(targets_.begin(), targets_.end(),
                                   [](const Target& target) { return target.met(); });
    std::printf("\n%td of %zu targets met\n", met, targets_.size());
    for (const Target& target : targets_) print(target);
    for (const Gap& gap : gaps_) {
        std::printf("  %-7s %s: %s\n", gap.failed ? "FAILED" : "skipped", gap.section.c_str(),
                    gap.reason.substr(0, gap.reason.find('\n')).c_str());
    }
}

}  // namespace pinmem::bench
