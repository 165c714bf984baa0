// Asks whether the page cache has a part of a file, without reading the file into it.
#pragma once

#include <cstdint>

#include "common/fd.hpp"

namespace pinmem::client {

// The same file under a description of its own, read-only. Empty if that is refused.
Fd reopen_file(int fd, int flags);

class CacheProbe {
public:
    CacheProbe(int fd, uint64_t file_size);
    CacheProbe(const CacheProbe&) = delete;
    CacheProbe& operator=(const CacheProbe&) = delete;
    ~CacheProbe();

    // For the page at `offset`. True also where the kernel will not tell.
    bool has(uint64_t offset) const;

private:
    bool mapping_has(uint64_t offset) const;

    uint64_t file_size_;
    uint64_t mapped_bytes_;
    void* mapping_;
    bool mapping_tells_;
    Fd without_readahead_;  // unless the mapping tells
};

}  // namespace pinmem::client
