// Which blocks share a slice, and how large a slice is.
//
// A slice goes back only whole, so one block keeps all of it charged. Blocks are therefore sorted
// into bands of sizes, a slice serves one band at a time, and slices are as small as they can be.
// Against that, each slice costs a registration and one of the daemon's fds. So a band's slices
// grow with their number.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "common/size.hpp"
#include "libclient/src/alloc/heap/size_classes.hpp"

namespace pinmem::heap {

inline constexpr size_t kMinStep = 2 * kMiB;  // also the alignment of every slice from a daemon
inline constexpr size_t kMaxStep = 64 * kMiB;
inline constexpr unsigned kBands = 6;

// What a block needs of a slice that is mapped just anywhere. Its band goes by this.
constexpr size_t padded_bytes(size_t bytes, size_t alignment) {
    return bytes + alignment - kPage;
}

// Band 0 ends with the thread caches' sizes. Each further one ends eight times higher.
constexpr unsigned band_of(size_t bytes) {
    const auto doublings = static_cast<unsigned>(std::bit_width((bytes - 1) / kMaxSmall));
    return std::min((doublings + 2) / 3, kBands - 1);
}

static_assert(band_of(kMaxSmall) == 0 && band_of(kMaxSmall + 1) == 1);
static_assert(band_of(2 * kMiB) == 1 && band_of(2 * kMiB + 1) == 2);

// Of the slices that serve one band.
struct BandUsage {
    size_t slices = 0;
    size_t held = 0;
    size_t used = 0;
};

// The least that a band grows by. Small blocks get large slices sooner, since even the smallest
// slice holds too many of them to empty by chance.
constexpr size_t step_of(unsigned band, const BandUsage& usage) {
    const size_t slices_per_doubling = band == 0 ? 16 : 128;
    constexpr size_t kMostDoublings = std::countr_zero(kMaxStep / kMinStep);
    return kMinStep << std::min(usage.slices / slices_per_doubling, kMostDoublings);
}

// The slice to acquire for a block. Blocks of 2.1 MiB would leave half of each 4 MiB empty, so a
// band with many gaps gets a slice that several such blocks fill to within an eighth.
inline size_t slice_for(size_t block, size_t step, const BandUsage& usage) {
    size_t bytes = std::max<size_t>(step, block);
    if (usage.held - usage.used <= std::max(usage.held / 4, 2 * kMinStep)) return bytes;
    bytes = round_up(bytes, kMinStep);
    while (bytes % block > bytes / 8) bytes += kMinStep;
    return bytes;
}

}  // namespace pinmem::heap
