// The heap against mimalloc, and a 5 GiB workspace, on the daemon at $PINMEM_SOCKET.
//
//     heap-bench [--quick]
//
// mimalloc is loaded with dlopen, so that it does not become this program's malloc. The two take
// turns, and each one's fastest round counts, since whatever else runs can only add time.
#include <dlfcn.h>
#include <pinmem/pinmem.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "common/size.hpp"
#include "tests/bench/heap/workloads.hpp"
#include "tests/bench/outside.hpp"

namespace pinmem::bench {
namespace {

void check(bool ok) {
    if (!ok) throw std::runtime_error(pinmem_last_error());
}

void judge(const std::string& name, double value, std::string_view relation, double bound) {
    const bool met = relation == ">=" ? value >= bound : value <= bound;
    const std::string sign(relation);
    std::printf("%-58s %6.2f (%s %g: %s)\n", name.c_str(), value, sign.c_str(), bound,
                met ? "met" : "missed");
    report_target(name, value, sign.c_str(), bound);
}

// Both allocators are reached through one such function, and then one indirect call.
void* (*mi_malloc)(size_t) = nullptr;
void (*mi_free)(void*) = nullptr;

bool load_mimalloc() {
    void* library = dlopen("libmimalloc.so.2", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) library = dlopen("libmimalloc.so", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return false;
    mi_malloc = reinterpret_cast<decltype(mi_malloc)>(dlsym(library, "mi_malloc"));
    mi_free = reinterpret_cast<decltype(mi_free)>(dlsym(library, "mi_free"));
    return mi_malloc != nullptr && mi_free != nullptr;
}

struct Case {
    Workload workload;
    std::string name;
    double ours = HUGE_VAL;
    double theirs = HUGE_VAL;
};

void compare_with_mimalloc(pinmem_client* client, bool quick) {
    pinmem_heap* heap = nullptr;
    check(pinmem_heap_create(client, nullptr, &heap) == 0);
    const Allocator ours{heap,
                         [](void* state, size_t n) {
                             return pinmem_heap_alloc(static_cast<pinmem_heap*>(state), n);
                         },
                         [](void* state, void* block) {
                             pinmem_heap_free(static_cast<pinmem_heap*>(state), block);
                         }};
    const Allocator theirs{nullptr, [](void*, size_t n) { return mi_malloc(n); },
                           [](void*, void* block) { mi_free(block); }};

    std::vector<Case> cases{{Workload::kOneThread, "one thread"},
                            {Workload::kUniform, "one thread, uniform sizes"},
                            {Workload::kTwoThreads, "two threads"},
                            {Workload::kUneven, "two threads, uneven work"},
                            {Workload::kCrossThread, "two threads, cross-thread frees"},
                            {Workload::kHandOver, "two threads, one frees for the other"}};
    std::erase_if(cases, [](const Case& c) { return threads_of(c.workload) > usable_cpus(); });
    const size_t steps = size_t{1} << (quick ? 16 : 19);
    for (int round = 0; round < (quick ? 7 : 21); ++round) {
        for (Case& each : cases) {
            each.ours = std::min(each.ours, run_workload(each.workload, ours, steps));
            each.theirs = std::min(each.theirs, run_workload(each.workload, theirs, steps));
        }
    }

    for (const Case& each : cases) {
        report_figure("heap, " + each.name, each.ours, "ns");
        report_figure("mimalloc, " + each.name, each.theirs, "ns");
        judge("heap time / mimalloc's, " + each.name, each.ours / each.theirs, "<=", 1);
        if (each.workload == Workload::kTwoThreads) {
            judge("heap throughput, two threads / one", cases[0].ours / each.ours, ">=", 1.8);
            report_figure("mimalloc throughput, two threads / one", cases[0].theirs / each.theirs,
                          "x");
        }
    }
    if (usable_cpus() < 2) std::puts("skipped the cases with two threads: there is one CPU");
    pinmem_heap_stats stats{.struct_size = sizeof stats};
    check(pinmem_heap_get_stats(heap, &stats) == 0);
    report_figure("heap, most held", static_cast<double>(stats.peak_bytes) / kMiB, "MiB");
    report_figure("heap, daemon calls", static_cast<double>(stats.daemon_calls), "calls");
    pinmem_heap_destroy(heap);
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
    judge(name + ", most charged / size", static_cast<double>(most) / size, "<=", 1);
    judge(name + ", bytes charged after destroy", static_cast<double>(left), "<=", 0);
}

int run(bool quick) {
    pinmem_client* client = nullptr;
    check(pinmem_connect(nullptr, &client) == 0);
    cycle_large_workspace(client, quick);
    if (load_mimalloc()) {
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
