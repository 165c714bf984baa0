// The work that both allocators do: the same sizes, in the same order, through the same calls.
//
// Sizes and victims are drawn before the clock starts. Every block is written to once, as a real
// one would be. Each thread is bound to a CPU of its own, and warms up before it is timed.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pinmem::bench {

struct Allocator {
    void* state;
    void* (*allocate)(void* state, size_t bytes);
    void (*free)(void* state, void* block);
};

enum class Workload : uint8_t {
    kOneThread,    // replaces a random one of 1,024 live blocks; sizes are log-uniform
    kUniform,      // the same with uniform sizes, so mostly large ones
    kTwoThreads,   // kOneThread on each
    kUneven,       // one has four times the steps; the other fills and frees in bursts
    kCrossThread,  // each frees what the other allocated
    kHandOver,     // one only allocates and the other only frees
};

unsigned threads_of(Workload workload);
unsigned usable_cpus();

// Wall-clock nanoseconds for each pair of an allocation and a free, over all threads.
double run_workload(Workload workload, const Allocator& allocator, size_t steps);

}  // namespace pinmem::bench
