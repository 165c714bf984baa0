// The sections of `./run bench`, and what they share. A section throws if it fails.
#pragma once

#include <stdexcept>
#include <string>

#include "tests/bench/results.hpp"
#include "tests/support/daemon.hpp"
#include "tools/pinmemctl/bench/contenders.hpp"

namespace pinmem::bench {

struct Run {
    const Setup& setup;
    Results& results;
    Pin* pin;  // may be null
};

// Thrown by a section that cannot run here.
struct Skip : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct PoolOptions {
    uint64_t bytes = 0;
    uint64_t page_size = 2 * kMiB;
    unsigned workers = 0;  // 0: the daemon's default
    bool wait_until_filled = true;
    std::string more;  // of the configuration
};

// A private daemon with one hugetlb pool, and a connection to it.
struct Service {
    explicit Service(const PoolOptions& pool);

    test::Daemon daemon;
    Session session;
};

// race_sections.cpp
uint64_t hand_out_pool(const Setup& setup);
uint64_t hand_out_bytes(const Setup& setup);
void race_own_mapping(const Run& run, OwnMapping::Kind kind);
void race_hand_out(const Run& run);
uint64_t small_pool_bytes();
void race_small_pool(const Run& run);
void race_gigantic_pages(const Run& run);
void race_churn(const Run& run);
// The ratios whose two sides have both been measured.
void compare_race(const Run& run);

// load_sections.cpp
uint64_t scale_pool(const Setup& setup);
void measure_busy(const Run& run);
void measure_scale(const Run& run);
// Milliseconds from the kill of a client that holds `bytes` until their refund.
double time_refund(const Service& service, uint64_t bytes);
void measure_kill(const Run& run);

// released_section.cpp
uint64_t released_bytes();
void compare_with_release(const Run& run);

// fairness_sections.cpp
void measure_neighbour(const Run& run);
void measure_waiters(const Run& run);

// overlap_section.cpp
void measure_overlap(const Run& run);

// pool_sections.cpp
uint64_t fill_pool(const Setup& setup);
void measure_fill(const Run& run);
void measure_refill(const Run& run);
void measure_idle(const Run& run);

// file_section.cpp
uint64_t file_bytes(const Setup& setup);
void measure_file_load(const Run& run);

// outside_sections.cpp
uint64_t outside_pool(const Setup& setup);
void run_peer(const Run& run, const std::string& name);
void run_simulation(const Run& run);
void run_heap(const Run& run);
uint64_t preload_pool();
void run_preload(const Run& run);
void run_python(const Run& run);
uint64_t models_pool(const Setup& setup);
void run_models(const Run& run);
uint64_t loader_pool();
void run_loader(const Run& run);
void run_gpu(const Run& run);

}  // namespace pinmem::bench
