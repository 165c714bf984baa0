// The work that both allocators do: the same sizes, in the same order, through the same calls.
//
// Sizes and victims are drawn before the clock starts. Every block is written to once, as a real
// one would be. Each thread is bound to a core of its own, and warms up before it is timed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace pinmem::bench {

struct Allocator {
    void* state;
    void* (*allocate)(void* state, size_t bytes);
    void (*free)(void* state, void* block);
};

// One for each thread. Both are the same, unless the threads are to share nothing.
using Allocators = std::array<Allocator, 2>;

enum class Workload : uint8_t {
    kOneThread,    // replaces a random one of 1,024 live blocks; sizes are log-uniform
    kOtherThread,  // the second thread of kTwoThreads, with its own sizes and on its own core
    kUniform,      // kOneThread with uniform sizes, so mostly large ones
    kTwoThreads,   // kOneThread and kOtherThread at once
    kUneven,       // one has four times the steps; the other fills and frees in bursts
    kCrossThread,  // each frees what the other allocated
    kHandOver,     // one only allocates and the other only frees
};

unsigned threads_of(Workload workload);
unsigned usable_cores();

// Wall-clock nanoseconds for each pair of an allocation and a free, over all threads.
double run_workload(Workload workload, const Allocators& allocators, size_t steps);

}  // namespace pinmem::bench
