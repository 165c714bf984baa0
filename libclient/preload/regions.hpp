// What lies behind a range of addresses that the program registers.
#pragma once

#include <pinmem/charge.h>

#include <cstdint>
#include <vector>

namespace pinmem::preload {

struct Region {
    uintptr_t begin = 0;
    size_t bytes = 0;
    bool is_slice = false;  // of any libpinmem in the process
    bool is_writable_anonymous = false;
    pinmem_charge_options file{};  // no inode unless other processes can map the same pages
};

// They add up to the range. What is unmapped or unknown, as without /proc, counts as private.
std::vector<Region> regions_of(const void* base, size_t bytes);

}  // namespace pinmem::preload
