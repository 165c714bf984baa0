// Reading files into slices, for C++. Include <pinmem/pinmem.hpp>.
#ifndef PINMEM_FILE_HPP
#define PINMEM_FILE_HPP

#include <pinmem/file.h>

#include <pinmem/slice.hpp>

namespace pinmem {

inline void read_files(std::span<const pinmem_file_range> ranges,
                       const pinmem_read_options& options = {}) {
    const auto given = detail::sized(options);
    detail::check(pinmem_read_files(ranges.data(), ranges.size(), &given));
}

// Fills `memory` with the file's bytes from `offset` on.
inline void read_into(std::span<std::byte> memory, int fd, uint64_t offset = 0,
                      const pinmem_read_options& options = {}) {
    const pinmem_file_range range{fd, 0, offset, memory.size(), memory.data()};
    read_files({&range, 1}, options);
}

}  // namespace pinmem

#endif
