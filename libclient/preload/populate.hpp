// Making a program's untouched memory resident before the driver does it, a small page at a time
// on one thread.
#pragma once

#include "common/size.hpp"
#include "libclient/preload/regions.hpp"

namespace pinmem::preload {

// Below this, starting threads gains too little.
inline constexpr size_t kLeastPopulated = 32 * kMiB;

// Does nothing unless the region is large, anonymous and mostly untouched. It changes no byte, and
// leaves to the driver whatever fails.
void populate_if_untouched(const Region& region);

}  // namespace pinmem::preload
