// pinmem-bench, which `./run bench` builds and runs. docs/performance.md gives the method.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <optional>

#include "tests/bench/hugepages.hpp"
#include "tests/bench/sections.hpp"
#include "tools/pinmemctl/bench/pins.hpp"

namespace pinmem::bench {
namespace {

constexpr uint64_t kPage = 2 * kMiB;

struct Section {
    std::string name;
    std::string title;
    uint64_t huge_bytes;  // of 2 MiB pages
    std::function<void(const Run&)> run;
    bool needs_page_cache = false;  // which the whole run's hugepages would squeeze out
};

// Those that need ordinary memory come first, before the kernel's pool has taken most of it.
std::vector<Section> all_sections(const Setup& setup) {
    using Kind = OwnMapping::Kind;
    const auto own = [](Kind kind) { return [=](const Run& run) { race_own_mapping(run, kind); }; };
    const auto peer = [](const char* name) { return [=](const Run& run) { run_peer(run, name); }; };
    const uint64_t largest = setup.largest();
    return {
        {"1g-pages", "a hand-out of one 1 GiB page, and its floor", 0, race_gigantic_pages},
        {"mlock", "mmap + mlock", 0, own(Kind::kMlock)},
        {"thp", "transparent hugepages + mlock", 0, own(Kind::kThp)},
        {"iceoryx", "a chunk on loan from iceoryx", 0, peer("iceoryx")},
        {"gpu", "the GPU kit's races", 0, run_gpu},
        {"simulation", "the daemon's core on a simulated 2 TiB machine", 0, run_simulation},
        {"models", "loading a safetensors file", models_pool(setup), run_models, true},
        {"hugetlb", "the client's own hugetlb mapping", largest, own(Kind::kHugetlb)},
        {"handout", "a warm hand-out, and its floor", hand_out_bytes(setup), race_hand_out},
        {"small-pool", "1 GiB from a pool without giants", small_pool_bytes(), race_small_pool},
        {"plasma", "Arrow Plasma on hugetlbfs", largest + 2 * kGiB, peer("plasma")},
        {"dpdk", "DPDK's rte_malloc", largest + kGiB, peer("dpdk")},
        {"churn", "acquire and release without a pause", std::max(largest, kGiB), race_churn},
        {"overlap", "the pin in the background", kGiB, measure_overlap},
        {"busy", "a hand-out while the refill is busy", 2 * kGiB, measure_busy},
        {"neighbour", "a hand-out beside a user that churns", 512 * kMiB, measure_neighbour},
        {"waiters", "a hand-out past thousands of waiters", 512 * kMiB, measure_waiters},
        {"scale", "many clients and leases", 2 * scale_pool(setup), measure_scale},
        {"kill", "the refund after kill -9", 2 * kGiB, measure_kill},
        {"released", "beside the last release", released_bytes(), compare_with_release},
        {"fill", "filling a new pool", fill_pool(setup), measure_fill},
        {"refill", "refilling after a release", fill_pool(setup), measure_refill},
        {"idle", "a daemon with nothing to do", kGiB, measure_idle},
        {"load", "pinmemctl load", 2 * file_bytes(setup), measure_file_load},
        {"preload", "the preload library, on the test driver", preload_pool(), run_preload},
        {"heap", "the heap, workspaces and the ring", outside_pool(setup), run_heap},
        {"python", "reopening a named array", outside_pool(setup), run_python},
        {"loader", "a DataLoader's batches", loader_pool(), run_loader},
    };
}

volatile std::sig_atomic_t interrupted = 0;

// The first signal ends the run after its section, tidily. A second one ends it at once.
void catch_interrupts() {
    struct sigaction action = {};
    action.sa_handler = [](int) { interrupted = 1; };
    action.sa_flags = SA_RESETHAND;
    for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

void run_section(const Section& section, const Run& run) {
    run.results.begin(section.name, section.title);
    try {
        // Another program may have taken some of the run's pages.
        const SparePages more(section.huge_bytes, kPage);
        if (available_huge_bytes(kPage) < section.huge_bytes) {
            throw Skip(concat("it needs ", format_size(section.huge_bytes),
                              " of free hugepages (run as root, or choose smaller --sizes)"));
        }
        section.run(run);
    } catch (const Skip& skip) {
        run.results.gap(skip.what(), false);
    } catch (const std::exception& error) {
        run.results.gap(error.what(), true);
    }
}

int run_sections(const std::vector<Section>& sections, const Setup& setup,
                 const std::string& json_path) {
    const Stopwatch watch;
    const std::unique_ptr<Pin> pin = open_pin();
    const std::string pin_name = pin ? pin->name() : "none";
    std::printf("pin: %s; CPUs: %s\n", pin_name.c_str(), setup.cpus.c_str());
    Results results;
    const Run run{setup, results, pin.get()};

    uint64_t most = 0;
    for (const Section& section : sections) most = std::max(most, section.huge_bytes);
    std::optional<SparePages> pages;
    for (const Section& section : sections) {
        if (interrupted != 0) return 128 + SIGINT;
        // The margin is for pages that a section's last process has yet to give back.
        if (section.huge_bytes > 0 && !section.needs_page_cache && !pages) {
            pages.emplace(most + 128 * kMiB, kPage);
        }
        run_section(section, run);
    }
    results.begin("race", "the ratios between sections");
    compare_race(run);
    results.print_verdicts();
    if (!json_path.empty()) results.write_json(json_path, setup, pin_name);
    std::printf("\nThis took %.0f s.\n", watch.seconds());
    return results.failed() ? 1 : 0;
}

int run_command_line(int argc, char** argv) {
    Setup setup;
    std::vector<std::string> wanted;
    std::vector<std::string> known;
    std::string json_path;
    std::string footer = "Sections:\n";
    for (const Section& section : all_sections({.sizes = {kPage}})) {
        known.push_back(section.name);
        footer += concat("  ", section.name, std::string(12 - section.name.size(), ' '),
                         section.title, '\n');
    }

    CLI::App app("Races pinmem against its peers, and judges its targets.", "./run bench");
    app.footer(footer + "\n`./run bench --publish [FILE]` puts a run's figures into the manual.");
    const CLI::Validator whole_pages(
        [](const std::string& text) {
            const uint64_t bytes = std::strtoull(text.c_str(), nullptr, 10);
            return bytes > 0 && bytes % kPage == 0 ? "" : "must be a multiple of 2M";
        },
        "");
    const auto as_size = [&](CLI::Option* option) {
        return option->transform(CLI::AsSizeValue(false).description(""))->check(whole_pages);
    };
    app.add_option("sections", wanted, "Default: all")->check(CLI::IsMember(known).description(""));
    app.add_flag("--quick", setup.quick, "Fewer runs and smaller loads");
    as_size(app.add_option("--sizes", setup.sizes, "For the race, such as 2M,1G"))
        ->delimiter(',')
        ->allow_extra_args(false);
    as_size(app.add_option("--pool", setup.pool, "For handout; default: the largest size + 1G"));
    app.add_option("--cpus", setup.cpus, "Where a client and its server run; default: apart")
        ->check(CLI::IsMember({"apart", "together", "free"}));
    app.add_option("--json", json_path, "Write the results to this file")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    CLI11_PARSE(app, argc, argv);

    if (setup.sizes.empty()) {
        setup.sizes = {2 * kMiB, 64 * kMiB, kGiB};
        if (!setup.quick) setup.sizes.push_back(8 * kGiB);
    }
    std::sort(setup.sizes.begin(), setup.sizes.end());
    std::vector<Section> sections = all_sections(setup);
    std::erase_if(sections, [&](const Section& section) {
        return !wanted.empty() && std::count(wanted.begin(), wanted.end(), section.name) == 0;
    });
    catch_interrupts();
    return run_sections(sections, setup, json_path);
}

}  // namespace
}  // namespace pinmem::bench

int main(int argc, char** argv) {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    try {
        return pinmem::bench::run_command_line(argc, argv);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "bench: %s\n", error.what());
        return 1;
    }
}
