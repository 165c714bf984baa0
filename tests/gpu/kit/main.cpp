// The GPU kit's program: looks at the machine, runs each step, and reports. docs/gpu.md is its
// manual, and scripts/gpu-kit packs it.
#include <fmt/core.h>
#include <fnmatch.h>
#include <numa.h>

#include <CLI/CLI.hpp>
#include <filesystem>

#include "common/amount.hpp"
#include "common/files.hpp"
#include "common/gpu/library.hpp"
#include "daemon/memory/numa.hpp"
#include "daemon/memory/ram.hpp"
#include "tests/bench/outside.hpp"
#include "tests/gpu/kit/device.hpp"
#include "tests/gpu/kit/report.hpp"
#include "tools/pinmemctl/bench/samples.hpp"

namespace pinmem::kit {
namespace {

// With the minute that a stuck daemon may then take, the kit ends within eight.
constexpr std::chrono::seconds kBudget{400};

struct Options {
    std::vector<std::string> patterns;
    std::string report = "pinmem-gpu-report.json";
    std::string largest = "32G";
    int patience = 30;
    bool for_bench = false;
};

// What the harness finds wrong while it cleans up after a step.
std::string late_failure;

struct Outcome {
    const char* word;
    Json figures;
    double seconds;
};

Outcome attempt(const Step& step, const Context& context) {
    const bench::Stopwatch watch;
    const auto with_note = [&](const char* word, const std::string& note) {
        return Outcome{word, {{"note", printable(note)}}, watch.seconds()};
    };
    late_failure.clear();
    try {
        if (interrupted != 0) throw Skip("interrupted");
        if (Clock::now() >= context.deadline) throw Skip("the kit's time is up");
        Json figures = step.run(context);
        expect(late_failure.empty(), late_failure);
        return {"passed", std::move(figures), watch.seconds()};
    } catch (const Skip& skip) {
        return with_note("skipped", skip.what());
    } catch (const std::exception& error) {
        if (interrupted != 0) return with_note("skipped", "interrupted");
        const std::string_view text = error.what();
        return with_note("failed", std::string(text.substr(0, text.find('\n'))));
    }
}

std::vector<Step> chosen_steps(const std::vector<std::string>& patterns) {
    std::vector<Step> steps = checks();
    std::ranges::move(preload_steps(), std::back_inserter(steps));
    steps.push_back(model_step());
    std::ranges::move(races(), std::back_inserter(steps));
    const auto matches = [](const std::string& pattern, const Step& step) {
        return fnmatch(pattern.c_str(), step.name.c_str(), 0) == 0;
    };
    for (const std::string& pattern : patterns) {
        expect(std::ranges::any_of(steps, std::bind_front(matches, pattern)), "no step is called ",
               quote(pattern), " (--help lists them)");
    }
    std::erase_if(steps, [&](const Step& step) {
        return !patterns.empty() && std::ranges::none_of(patterns, [&](const auto& pattern) {
            return matches(pattern, step);
        });
    });
    return steps;
}

// Every contender then has its threads, and so its pages, beside the GPU.
int move_to_node(int wanted) {
    const std::vector<int>& nodes = memory::nodes();
    const auto usable = [](int node) {
        return memory::node_has_cpus(node) && memory::node_cpus(node) > 0;
    };
    const auto first = std::ranges::find_if(nodes, usable);
    int node = first != nodes.end() ? *first : nodes.front();
    if (std::ranges::count(nodes, wanted) > 0 && usable(wanted)) node = wanted;
    if (nodes.size() > 1) numa_run_on_node(node);
    return node;
}

Machine describe_machine(const Outcome& probe, uint64_t largest) {
    Machine machine{.gpu = probe.figures.value("name", ""),
                    .why_no_gpu = probe.figures.value("note", ""),
                    .driver_version = probe.figures.value("driver_version", 0),
                    .node = move_to_node(probe.figures.value("node", -1))};
    // A rival needs as much again, and a fifth is left for everybody else.
    machine.spare =
        std::min({memory::spare_ram(), memory::spare_in_cgroup(), memory::node_ram(machine.node)}) /
        5 * 2;
    machine.largest = std::min(largest, std::bit_floor(machine.spare));
    return machine;
}

int run(const Options& options) {
    const std::vector<Step> steps = chosen_steps(options.patterns);
    const uint64_t largest = must(parse_size(options.largest));
    expect(largest >= 64 * kMiB && largest % test::kHugePage == 0,
           "--largest must be a multiple of 2M, and at least 64M");
    // The script `check` has changed the directory.
    const char* caller = std::getenv("PINMEM_KIT_CALLER");
    // Through any symbolic link, such as /dev/stdout, which must stay one.
    const std::string path = std::filesystem::weakly_canonical(
        std::filesystem::path(caller != nullptr ? caller : "") / options.report);
    const Clock::time_point end = Clock::now() + kBudget;
    const auto context_for = [&](const Machine& machine, const Step& step) {
        return Context{
            machine,
            std::min(end, Clock::now() + std::chrono::seconds(options.patience) * step.patience)};
    };

    const Step probe = {"driver", "the driver starts, and makes a context",
                        [](const Context& context) { return in_worker(context, probe_gpu); }, 2};
    std::fputs("looking for a GPU\n", stderr);
    const Outcome found = attempt(probe, context_for({}, probe));
    const Machine machine = describe_machine(found, largest);
    if (options.for_bench && machine.gpu.empty()) {
        fmt::print("there is no GPU: {}\n", machine.why_no_gpu);
        return bench::kSkipped;
    }

    // Without persistence mode, a GPU that no process has open takes seconds for each cuInit.
    const Context whole_run{machine, end};
    const Worker keeper(whole_run, [&](Link& parent) -> Json {
        if (whole_run.has_gpu()) must(gpu::load_api<cuda::Api>(gpu::Load::kIfNeeded))->init(0);
        parent.meet_and_stay();
    });

    Report report(machine);
    // After every step, so that a run that is cut off has left what it found.
    const auto save = [&] {
        if (!options.for_bench) must(replace_file(path, report.json().dump(2) + '\n', 0644));
    };
    report.add(probe, found.word, found.seconds, {{"note", machine.why_no_gpu}});
    save();
    for (const Step& step : steps) {
        fmt::print(stderr, "[{:2}/{}] {:<16}", &step - steps.data() + 1, steps.size(), step.name);
        const Outcome outcome = attempt(step, context_for(machine, step));
        fmt::print(stderr, "{:<8}{:5.1f} s  {}\n", outcome.word, outcome.seconds,
                   outcome.figures.value("note", ""));
        report.add(step, outcome.word, outcome.seconds, outcome.figures);
        save();
    }

    if (options.for_bench) {
        report.print_for_bench();
    } else {
        fmt::print(stderr, "the report is in {}\n\n", path);
        fmt::print("{}\n{} passed, {} failed, {} skipped\n", report.markdown(),
                   report.count("passed"), report.count("failed"), report.count("skipped"));
    }
    if (report.count("failed") > 0 || interrupted != 0 || Clock::now() >= end) return 1;
    return machine.gpu.empty() ? bench::kSkipped : 0;
}

}  // namespace
}  // namespace pinmem::kit

int main(int argc, char** argv) try {
    using namespace pinmem;
    kit::Options options;
    CLI::App app(
        "Checks and measures pinmem on this machine's first CUDA device, with a private daemon.",
        "check");
    app.option_defaults()->always_capture_default();
    app.add_option("STEP", options.patterns, "Only the steps that match, such as 'race-*'")
        ->default_str("");
    app.add_option("--report", options.report, "Where to write the results as JSON")
        ->type_name("FILE");
    app.add_option("--largest", options.largest, "The largest slice to try")->type_name("SIZE");
    app.add_option("--patience", options.patience, "Seconds until a check counts as hung")
        ->check(CLI::Range(1, 400));
    app.add_flag("--bench", options.for_bench)->group("");
    std::string footer = "Steps:\n";
    for (const kit::Step& step : kit::chosen_steps({}))
        footer += fmt::format("  {:<17}{}\n", step.name, step.title);
    app.footer(footer + "\nThe exit status is 0, 1 if a step failed, or 77 without a GPU.");
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : 1;
    }

    for (const int number : {SIGINT, SIGTERM, SIGHUP})
        std::signal(number, [](int) { kit::interrupted = 1; });
    std::signal(SIGPIPE, SIG_IGN);
    test::reporter().report = [](const std::string& message) { kit::late_failure = message; };
    return kit::run(options);
} catch (const std::exception& error) {
    std::fprintf(stderr, "check: %s\n", error.what());
    return 1;
}
