// Who still maps an extent, according to the kernel.
//
// Each holder gets its own open file description, on which the daemon has taken a read lock. Every
// mapping made from a description keeps it, and so the lock, alive: through close, fork and passing
// the fd on, and no longer.
//
// The locks are OFD locks, one byte for each holder, rather than flock. With flock a read-only
// holder can take LOCK_EX and shut out every later opener, and one holder cannot be told from
// another.
#pragma once

#include <cstdint>
#include <set>
#include <utility>

#include "common/fd.hpp"
#include "common/result.hpp"

namespace pinmem::memory {

// The byte that a holder locks.
using Holder = int64_t;
inline constexpr Holder kCreator = 0;

// Device and inode.
using FileId = std::pair<uint64_t, uint64_t>;

std::string proc_path(int fd);
Result<Fd> open_for_holder(int fd, Holder holder, bool writable);

// When the kernel does not answer, these say "held": that harms nobody.
bool is_held(int fd);
bool is_held_by(int fd, Holder holder);

// The files that have OFD locks, for extents whose fds are lost. Slow: it reads /proc/locks.
Result<std::set<FileId>> locked_files();

}  // namespace pinmem::memory
