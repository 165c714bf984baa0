// Room for mappings that must start on a larger boundary than the kernel would choose.
#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>

#include "common/result.hpp"
#include "common/size.hpp"

namespace pinmem {

// Private address space with no access, which starts at a multiple of `alignment`.
inline Result<std::byte*> reserve_aligned(uint64_t bytes, uint64_t alignment) {
    void* room = mmap(nullptr, bytes + alignment, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED) return system_error(errno, "cannot find room for a mapping");
    const auto address = reinterpret_cast<uintptr_t>(room);
    const uint64_t head = round_up(address, alignment) - address;
    std::byte* start = static_cast<std::byte*>(room) + head;
    if (head > 0) munmap(room, head);
    munmap(start + bytes, alignment - head);
    return start;
}

}  // namespace pinmem
