// Runs of pages: best fit, with neighbours merged when they are freed. No locks, no system calls.
//
// A region is one slice. Runs never cross from one region to the next, nor a seam, where one of a
// slice's registrations meets another. A region serves the band of its first block (see bands.hpp)
// until it is unused again, and each band has its own index of free runs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <set>
#include <tuple>

#include "libclient/src/alloc/heap/bands.hpp"

struct pinmem_slice;

namespace pinmem::heap {

struct Run;

// What a region serves: a band, or one of these.
inline constexpr unsigned kAnyBand = kBands;
inline constexpr unsigned kUnused = kBands + 1;
inline constexpr unsigned kClosed = kBands + 2;  // nothing more is taken from it

struct Region {
    const pinmem_slice* slice = nullptr;
    uintptr_t base = 0;
    size_t bytes = 0;
    size_t least_block = 0;  // a smaller one is not worth keeping the region for
    bool mixed = false;      // serves all bands at once
    bool kept = false;       // does not count as surplus when it is unused

    unsigned serves = kUnused;
    size_t used = 0;
    uintptr_t zero_from = 0;  // no page from here on has been handed out
    uint64_t idle_since = 0;  // orders the regions that are unused
    Run* first = nullptr;
};

struct FreeRun {
    size_t bytes = 0;
    uintptr_t start = 0;
    Run* run = nullptr;

    bool operator<(const FreeRun& other) const {
        return std::tie(bytes, start) < std::tie(other.bytes, other.start);
    }
};

struct Run {
    uintptr_t start = 0;
    size_t bytes = 0;
    Region* region = nullptr;
    Run* previous = nullptr;  // by address, within the region
    Run* next = nullptr;
    bool free = false;
    bool after_seam = false;
    // A run owns its node while it is out of the index, so that freeing never allocates.
    std::set<FreeRun>::node_type node;
    std::set<FreeRun>::iterator position;
};

enum class Reach {
    kPreferred,  // rather grow than tie a slice to a block of another size
    kAnywhere,   // a region that takes such a block then serves any band, until it is unused
};

class Runs {
public:
    struct Taken {
        Run* run = nullptr;
        size_t dirty_bytes = 0;  // the rest of the run is still zero
    };

    void add(Region& region);
    // The region must be unused.
    void remove(Region& region);
    // If a run that is in use lies across `address`, closes the region and returns false.
    bool add_seam(Region& region, uintptr_t address);

    // Sizes are whole pages. Only these two can throw, and then they have changed nothing.
    Taken take(size_t bytes, size_t alignment, Reach reach);
    bool resize(Run& run, size_t bytes);
    void give_back(Run& run);

    size_t idle_bytes() const { return idle_[0] + idle_[1]; }
    size_t surplus_bytes() const { return idle_[0]; }
    BandUsage usage(unsigned band) const { return usage_[band]; }

private:
    using Index = std::set<FreeRun>;

    static Run* best_fit(const Index& index, size_t bytes, size_t alignment, Reach reach);
    Run* best_unused(size_t bytes, size_t alignment) const;
    Run* in_smallest_region(size_t bytes, size_t alignment) const;
    Index& index_of(const Run& run) { return indexes_[run.region->serves]; }
    size_t& idle_of(const Region& region) { return idle_[region.kept ? 1 : 0]; }
    void assign(Region& region, unsigned serves);
    void set_used(Region& region, size_t bytes);
    void list(Run& run);
    void unlist(Run& run);
    void list_merged(Run& run);
    Run& split(Run& run, size_t head_bytes);
    void absorb_next(Run& run);
    void stock_records();
    Run& new_record();
    void retire(Run& run);

    std::array<Index, kClosed + 1> indexes_;
    std::array<BandUsage, kBands> usage_{};
    std::deque<Run> records_;
    Run* spare_records_ = nullptr;
    std::array<size_t, 2> idle_{};
    uint64_t clock_ = 0;
};

}  // namespace pinmem::heap
