#include "tests/gpu/kit/report.hpp"

#include <fmt/chrono.h>
#include <sys/utsname.h>

#include <thread>

#include "tests/bench/outside.hpp"
#include "tools/pinmemctl/bench/samples.hpp"

namespace pinmem::kit {
namespace {

constexpr double kSpeedUpTarget = 20;
constexpr double kBandwidthTarget = 0.98;

std::string text(const Json& value) {
    return value.get<std::string>();
}

std::string size_of(const Json& step) {
    return format_size(step["bytes"]);
}

void add_targets(const Json& race, Json& targets) {
    if (!race.contains(Json::json_pointer("/ways/cudaHostAlloc/ready_ms"))) return;
    const Json& ours = race["ways"]["pinmem"];
    const Json& theirs = race["ways"]["cudaHostAlloc"];
    const auto add = [&](const char* name, double above, double below, double least) {
        targets.push_back(target(concat(name, ", ", size_of(race)), above / below, least));
    };
    if (race["bytes"] >= kGiB) {
        add("times as fast as cudaHostAlloc until registered", theirs["ready_ms"], ours["ready_ms"],
            kSpeedUpTarget);
    }
    add("share of cudaHostAlloc's bandwidth", ours["gib_per_s"], theirs["gib_per_s"],
        kBandwidthTarget);
}

std::string heading(const Json& report) {
    const Json& machine = report["machine"];
    std::string gpu =
        concat("No usable GPU (", text(machine["why_no_gpu"]), "), so only the host's part ran");
    if (!text(machine["gpu"]).empty()) {
        const int version = machine["driver_version"];
        gpu = fmt::format("{}, driver for CUDA {}.{}", text(machine["gpu"]), version / 1000,
                          version % 1000 / 10);
    }
    return fmt::format("{}. pinmem {} on {}: Linux {}, {} CPUs, {} of RAM, NUMA node {}, {}.\n{}",
                       gpu, text(report["version"]), text(report["date"]), text(machine["kernel"]),
                       machine["cpus"].dump(), format_size(machine["ram_bytes"]),
                       machine["node"].dump(), machine["root"] ? "as root" : "without root",
                       machine["rehearsal"]
                           ? "**A rehearsal on the test driver: its times say nothing of a GPU.**\n"
                           : "");
}

std::string time_cell(const Json& ms) {
    return ms.is_null() ? "" : bench::format_time(ms.get<double>() * 1e3);
}

std::string race_rows(const Json& race) {
    std::string rows;
    for (const auto& [way, figures] : race["ways"].items()) {
        if (figures.contains("error")) {
            rows += fmt::format("| {} | {} | **{}** | | |\n", size_of(race), way,
                                text(figures["error"]));
            continue;
        }
        rows += fmt::format(
            "| {} | {}{} | {} | {} | {} |\n", size_of(race), way,
            figures.contains("pages") ? concat(" (", text(figures["pages"]), ')') : "",
            time_cell(figures["ready_ms"]), time_cell(figures.value("first_copy_ms", Json())),
            figures.contains("gib_per_s") ? bench::format_number(figures["gib_per_s"]) : "");
    }
    return rows;
}

std::string preload_rows(const Json& step) {
    std::string rows;
    const Json times = step.value("preload_ms", Json::object());
    for (const auto& [what, ms] : times.items()) {
        rows += fmt::format("| {} | {} | {} | {} |\n", size_of(step), what,
                            time_cell(ms["without"]), time_cell(ms["with"]));
    }
    return rows;
}

std::string table(std::string_view head, const std::string& rows) {
    return rows.empty() ? "" : concat('\n', head, '\n', rows);
}

}  // namespace

Report::Report(const Machine& machine) {
    utsname system{};
    uname(&system);
    json_ = {{"version", PINMEM_VERSION},
             {"date", fmt::format("{:%F}", fmt::gmtime(std::time(nullptr)))},
             {"machine",
              {{"gpu", machine.gpu},
               {"why_no_gpu", machine.why_no_gpu},
               {"rehearsal", machine.gpu.starts_with("Test GPU")},
               {"driver_version", machine.driver_version},
               {"kernel", printable(system.release)},
               {"cpus", std::thread::hardware_concurrency()},
               {"ram_bytes", round_down(test::read_kib_field("/proc/meminfo", "MemTotal"), kGiB)},
               {"node", machine.node},
               {"root", test::is_root()}}},
             {"steps", Json::array()},
             {"targets", Json::array()}};
}

void Report::add(const Step& step, std::string_view outcome, double seconds, const Json& figures) {
    Json entry = {{"name", step.name},
                  {"title", step.title},
                  {"outcome", outcome},
                  {"seconds", seconds},
                  {"note", ""}};
    entry.update(figures);
    if (entry.contains("ways")) add_targets(entry, json_["targets"]);
    for (const Json& own : figures.value("targets", Json::array())) json_["targets"].push_back(own);
    entry.erase("targets");
    json_["steps"].push_back(entry);
}

size_t Report::count(std::string_view outcome) const {
    return std::ranges::count_if(
        json_["steps"], [&](const Json& step) { return text(step["outcome"]) == outcome; });
}

std::string Report::markdown() const {
    std::string checks;
    std::string races;
    std::string times;
    std::string preloads;
    std::string targets;
    for (const Json& step : json_["steps"]) {
        preloads += preload_rows(step);
        if (step.contains("ways")) {
            races += race_rows(step);
        } else if (step.contains("times_ms")) {
            for (const auto& [what, ms] : step["times_ms"].items()) {
                times += fmt::format("| {} | {} | {} |\n", size_of(step), what, time_cell(ms));
            }
        } else {
            std::string note = text(step["note"]);
            std::ranges::replace(note, '|', '/');
            checks += fmt::format(
                "| {} | {} | {} |\n", text(step["title"]),
                step["outcome"] == "failed" ? "**failed**" : text(step["outcome"]), note);
        }
    }
    for (const Json& target : json_["targets"]) {
        const char* verdict = target["met"] ? "met" : "**missed**";
        targets += fmt::format("| {} | {} | {} | {} |\n", text(target["name"]),
                               target["least"].get<double>(), bench::format_number(target["value"]),
                               json_["machine"]["rehearsal"] ? "not judged" : verdict);
    }
    return heading(json_) + table("| Check | Outcome | Note |\n|---|---|---|", checks) +
           table("| Size | Memory | Ready | First copy done | Then GiB/s |\n|--:|---|--:|--:|--:|",
                 races) +
           table("| Size | Step | Time |\n|--:|---|--:|", times) +
           table(
               "| Large block | Step | Without the preload library | With it |\n|--:|---|--:|--:|",
               preloads) +
           table("| Target | At least | Measured | |\n|---|--:|--:|---|", targets);
}

void Report::print_for_bench() const {
    for (const Json& step : json_["steps"]) {
        const Json ways = step.value("ways", Json::object());
        for (const auto& [way, figures] : ways.items()) {
            if (figures.contains("error")) continue;
            const std::string name = concat(way, ", ", size_of(step));
            bench::report_figure("first copy, " + name, figures["first_copy_ms"], "ms");
            bench::report_figure("bandwidth, " + name, figures["gib_per_s"], "GiB/s");
        }
    }
    for (const Json& target : json_["targets"]) {
        bench::report_target(target["name"], target["value"], ">=", target["least"]);
    }
}

}  // namespace pinmem::kit
