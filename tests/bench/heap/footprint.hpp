// What an allocator holds against what is live in it, after patterns that leave gaps.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "tests/bench/heap/workloads.hpp"

namespace pinmem::bench {

class Buffers;

struct Pattern {
    const char* name;
    void (*run)(Buffers& buffers);
    bool has_target;  // or else it shows a known limit
};

std::span<const Pattern> footprint_patterns();

// Runs a pattern, and returns `held()` at its end over the bytes that are then live. Every page is
// written to, so that an allocator of pageable memory holds it too. `scale` divides the work.
double held_over_live(const Pattern& pattern, const Allocator& allocator, unsigned seed,
                      unsigned scale, const std::function<uint64_t()>& held);

}  // namespace pinmem::bench
