// Reads ranges of files into memory, as fast as the page cache or the disk allows.
//
// The ranges are cut into jobs along a grid of 4 MiB in each file, and threads take the jobs in the
// files' order. A job that the page cache lacks is one O_DIRECT read. Unless it is aligned, that
// lands a little beyond its place, with the rest in the thread's buffer, and is then moved.
// Whatever goes wrong with that, the job is read again the ordinary way, which decides the error.
//
// Only the kernel writes to the caller's memory, so a revoked slice gives EFAULT and not SIGBUS.
#pragma once

#include <pinmem/file.h>

#include <span>

#include "common/result.hpp"

namespace pinmem::client {

Status read_files(std::span<const pinmem_file_range> ranges, const pinmem_read_options& options);

}  // namespace pinmem::client
