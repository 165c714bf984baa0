// The heap against mimalloc, and a 5 GiB workspace, on the daemon at $PINMEM_SOCKET.
//
//     heap-bench [--quick]
//
// mimalloc is loaded with dlopen, so that it does not become this program's malloc. The two take
// turns. A ratio is taken within each round, where both sides met the same machine, and the median
// of the rounds is reported.
#include <dlfcn.h>
#include <pinmem/pinmem.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "common/size.hpp"
#include "tests/bench/heap/footprint.hpp"
#include "tests/bench/heap/workloads.hpp"
#include "tests/bench/outside.hpp"
#include "tests/support/process.hpp"
#include "tools/pinmemctl/bench/samples.hpp"

namespace pinmem::bench {
namespace {

void check(bool ok) {
    if (!ok) throw std::runtime_error(pinmem_last_error());
}

// Both allocators are reached through one such function, and then one indirect call.
void* (*mi_malloc)(size_t) = nullptr;
void (*mi_free)(void*) = nullptr;
void (*mi_collect)(bool force) = nullptr;

bool load_mimalloc() {
    void* library = dlopen("libmimalloc.so.2", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) library = dlopen("libmimalloc.so", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return false;
    mi_malloc = reinterpret_cast<decltype(mi_malloc)>(dlsym(library, "mi_malloc"));
    mi_free = reinterpret_cast<decltype(mi_free)>(dlsym(library, "mi_free"));
    mi_collect = reinterpret_cast<decltype(mi_collect)>(dlsym(library, "mi_collect"));
    return mi_malloc != nullptr && mi_free != nullptr && mi_collect != nullptr;
}

constexpr Allocator kMimalloc{nullptr, [](void*, size_t n) { return mi_malloc(n); },
                              [](void*, void* block) { mi_free(block); }};

Allocator allocator_of(pinmem_heap* heap) {
    return {heap,
            [](void* state, size_t n) {
                return pinmem_heap_alloc(static_cast<pinmem_heap*>(state), n);
            },
            [](void* state, void* block) {
                pinmem_heap_free(static_cast<pinmem_heap*>(state), block);
            }};
}

pinmem_heap_stats stats_of(pinmem_heap* heap) {
    pinmem_heap_stats stats{.struct_size = sizeof stats};
    check(pinmem_heap_get_stats(heap, &stats) == 0);
    return stats;
}

double median(std::vector<double> values) {
    return summarize(std::move(values)).median;
}

struct Plan {
    int rounds;
    size_t steps;
};

void compare(Workload workload, const std::string& name, const Allocator& ours,
             const Allocator& theirs, Plan plan) {
    if (threads_of(workload) > usable_cores()) return;
    std::vector<double> our_times;
    std::vector<double> their_times;
    std::vector<double> ratios;
    for (int round = 0; round < plan.rounds; ++round) {
        for (const bool our_turn : {round % 2 == 0, round % 2 != 0}) {
            const Allocator& each = our_turn ? ours : theirs;
            (our_turn ? our_times : their_times)
                .push_back(run_workload(workload, {each, each}, plan.steps));
        }
        ratios.push_back(our_times.back() / their_times.back());
    }
    report_figure("heap, " + name, median(our_times), "ns");
    report_figure("mimalloc, " + name, median(their_times), "ns");
    report_target("heap time / mimalloc's, " + name, median(ratios), "<=", 1);
}

// The same work, on the same cores, one thread after the other and then both at once.
double speedup(const Allocators& allocators, size_t steps) {
    const double first = run_workload(Workload::kOneThread, allocators, steps);
    const double together = run_workload(Workload::kTwoThreads, allocators, steps);
    const double second = run_workload(Workload::kOtherThread, allocators, steps);
    return (first + second) / 2 / together;
}

// With a heap for each thread nothing is shared, so that figure is what the machine allows.
void measure_scaling(pinmem_client* client, const Allocator& ours, const Allocator& theirs,
                     Plan plan) {
    pinmem_heap* other = nullptr;
    check(pinmem_heap_create(client, nullptr, &other) == 0);
    std::vector<double> shared;
    std::vector<double> apart;
    std::vector<double> mimalloc;
    for (int round = 0; round < plan.rounds; ++round) {
        shared.push_back(speedup({ours, ours}, plan.steps));
        apart.push_back(speedup({ours, allocator_of(other)}, plan.steps));
        mimalloc.push_back(speedup({theirs, theirs}, plan.steps));
    }
    pinmem_heap_destroy(other);
    report_target("heap throughput, two threads / one", median(shared), ">=", 1.8);
    report_figure("heap throughput, two threads / one, with a heap each", median(apart), "x");
    report_figure("mimalloc throughput, two threads / one", median(mimalloc), "x");
}

void compare_with_mimalloc(pinmem_client* client, bool quick) {
    pinmem_heap* heap = nullptr;
    check(pinmem_heap_create(client, nullptr, &heap) == 0);
    const Allocator ours = allocator_of(heap);
    const Allocator theirs = kMimalloc;
    const Plan plan{.rounds = quick ? 7 : 21, .steps = size_t{1} << (quick ? 16 : 19)};

    compare(Workload::kOneThread, "one thread", ours, theirs, plan);
    compare(Workload::kUniform, "one thread, uniform sizes", ours, theirs, plan);
    compare(Workload::kTwoThreads, "two threads", ours, theirs, plan);
    compare(Workload::kUneven, "two threads, uneven work", ours, theirs, plan);
    compare(Workload::kCrossThread, "two threads, cross-thread frees", ours, theirs, plan);
    compare(Workload::kHandOver, "two threads, one frees for the other", ours, theirs, plan);
    if (usable_cores() >= 2) {
        // Longer, since a pause of either core delays the pair, and short runs magnify that.
        measure_scaling(client, ours, theirs, {plan.rounds, 4 * plan.steps});
    } else {
        std::puts("skipped the cases with two threads: there is one core");
    }
    const pinmem_heap_stats stats = stats_of(heap);
    report_figure("heap, most held", static_cast<double>(stats.peak_bytes) / kMiB, "MiB");
    report_figure("heap, daemon calls", static_cast<double>(stats.daemon_calls), "calls");
    pinmem_heap_destroy(heap);
}

// Resident pages that no file backs, once mimalloc has given back what it can.
uint64_t resident_after_collect() {
    mi_collect(true);
    uint64_t size = 0;
    uint64_t resident = 0;
    uint64_t shared = 0;
    std::ifstream("/proc/self/statm") >> size >> resident >> shared;
    return (resident - shared) * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

// Each run has a new heap, and for mimalloc a new process, so that none finds what another left.
void compare_footprints(pinmem_client* client, const Pattern& pattern, bool quick) {
    const unsigned scale = quick ? 2 : 1;
    std::vector<double> ours;
    std::vector<double> theirs;
    std::vector<double> calls;
    for (unsigned seed = 1; seed <= (quick ? 1 : 5); ++seed) {
        test::Child child([&](test::Link& parent) {
            const uint64_t before = resident_after_collect();
            parent.send(std::to_string(held_over_live(pattern, kMimalloc, seed, scale, [&] {
                return excess_over(resident_after_collect(), before);
            })));
        });
        theirs.push_back(std::stod(child.receive()));
        child.wait();

        pinmem_heap* heap = nullptr;
        check(pinmem_heap_create(client, nullptr, &heap) == 0);
        ours.push_back(held_over_live(pattern, allocator_of(heap), seed, scale, [&] {
            calls.push_back(static_cast<double>(stats_of(heap).daemon_calls));
            check(pinmem_heap_trim(heap) == 0);
            return stats_of(heap).held_bytes;
        }));
        pinmem_heap_destroy(heap);
    }
    const std::string name = std::string("held / live, ") + pattern.name;
    if (pattern.has_target) {
        report_target("heap " + name, median(ours), "<=", 1.5);
    } else {
        report_figure("heap " + name, median(ours), "x");
    }
    report_figure("mimalloc " + name, median(theirs), "x");
    report_figure(std::string("heap, daemon calls, ") + pattern.name, median(calls), "calls");
}

pinmem_stats daemon_stats(pinmem_client* client) {
    pinmem_stats stats{.struct_size = sizeof stats};
    check(pinmem_get_stats(client, &stats) == 0);
    return stats;
}

// Create, use twice, destroy and create again, with the daemon's own count as the witness.
void cycle_large_workspace(pinmem_client* client, bool quick) {
    const uint64_t size = quick ? 256 * kMiB : 5 * kGiB;
    const std::string name = "workspace of " + std::to_string(size / kMiB) + " MiB";
    const pinmem_stats before = daemon_stats(client);
    if (std::min(before.headroom_bytes, before.ready_bytes + before.refilling_bytes) < size) {
        std::printf("skipped the %s: the pool or a quota is smaller\n", name.c_str());
        return;
    }
    const pinmem_workspace_options options{.struct_size = sizeof options, .initial_bytes = size};
    uint64_t most = 0;
    uint64_t left = 0;
    for (int life = 0; life < 3; ++life) {
        const auto start = std::chrono::steady_clock::now();
        pinmem_workspace* workspace = nullptr;
        check(pinmem_workspace_get(client, "large", &options, &workspace) == 0);
        const std::chrono::duration<double, std::milli> took =
            std::chrono::steady_clock::now() - start;
        if (life == 0) report_figure(name + ", creation", took.count(), "ms");
        for (int cycle = 0; cycle < 2; ++cycle) {
            check(pinmem_workspace_enter(workspace) == 0);
            auto* bytes = static_cast<volatile char*>(pinmem_workspace_alloc(workspace, size));
            check(bytes != nullptr);
            for (uint64_t at = 0; at < size; at += 2 * kMiB) bytes[at] = 1;
            most = std::max(most, daemon_stats(client).process_bytes - before.process_bytes);
            check(pinmem_workspace_leave(workspace) == 0);
        }
        check(pinmem_workspace_destroy(workspace) == 0);
        left = std::max(left, daemon_stats(client).process_bytes - before.process_bytes);
    }
    report_target(name + ", most charged / size", static_cast<double>(most) / size, "<=", 1);
    report_target(name + ", bytes charged after destroy", static_cast<double>(left), "<=", 0);
}

int run(bool quick) {
    pinmem_client* client = nullptr;
    check(pinmem_connect(nullptr, &client) == 0);
    cycle_large_workspace(client, quick);
    if (load_mimalloc()) {
        for (const Pattern& each : footprint_patterns()) compare_footprints(client, each, quick);
        compare_with_mimalloc(client, quick);
    } else {
        std::puts("skipped the heap: mimalloc is not installed (libmimalloc-dev)");
    }
    pinmem_disconnect(client);
    return 0;
}

}  // namespace
}  // namespace pinmem::bench

int main(int argc, char** argv) {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    const bool quick = argc == 2 && std::string_view(argv[1]) == "--quick";
    if (argc > 1 && !quick) {
        std::fputs("usage: heap-bench [--quick]\n", stderr);
        return 2;
    }
    try {
        return pinmem::bench::run(quick);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "heap-bench: %s\n", error.what());
        return 1;
    }
}
