// Making a program's untouched memory resident before the driver does it, a small page at a time
// on one thread.
#pragma once

#include <algorithm>
#include <utility>

#include "common/size.hpp"
#include "libclient/preload/regions.hpp"

namespace pinmem::preload {

// Below this, starting threads gains too little.
inline constexpr size_t kLeastPopulated = 32 * kMiB;

// Small enough to share out evenly, and to let the program's own mmap calls in between.
inline constexpr size_t kChunk = 8 * kMiB;

// The start and size of what falls to the thread that draws the chunk `at` of a range. A hugepage
// that is larger than a chunk goes whole with its first one: threads that fault it together would
// each zero a page of their own, 512 MiB on a GH200, and all but one would throw theirs away.
constexpr std::pair<uintptr_t, size_t> part_to_populate(uintptr_t at, uintptr_t begin,
                                                        uintptr_t end, size_t hugepage) {
    const uintptr_t page = round_down(at, hugepage);
    if (hugepage > kChunk && page >= begin && page + hugepage <= end) {
        return {at, at == page ? hugepage : 0};
    }
    const uintptr_t from = std::max(at, begin);
    return {from, std::min(at + kChunk, end) - from};
}

// Does nothing unless the region is large, anonymous and mostly untouched. It changes no byte, and
// leaves to the driver whatever fails.
void populate_if_untouched(const Region& region);

}  // namespace pinmem::preload
