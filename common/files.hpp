// Reading and writing small files, such as those in /proc and /sys.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/result.hpp"

namespace pinmem {

// Fails with EFBIG past `limit` bytes. It never waits for a device or a FIFO.
Result<std::string> read_file(const std::string& path, size_t limit = 64 << 20);

// The decimal number that the file starts with.
Result<int64_t> read_number(const std::string& path);

// Writes to a file that exists, in one call, as sysfs wants it.
Status write_file(const std::string& path, std::string_view text);

// Writes a new file beside `path` and renames it, so that a reader sees the old or the new.
Status replace_file(const std::string& path, std::string_view text, unsigned mode);

}  // namespace pinmem
