// How much more memory the daemon can pin without bringing on the OOM killer.
#pragma once

#include <cstdint>
#include <string>

namespace pinmem::memory {

// MemAvailable, less a thirty-second of all RAM.
uint64_t spare_ram();

// What memory.max still allows in the daemon's cgroup and those above it. Only shmem counts there.
uint64_t spare_in_cgroup(const std::string& mount = "/sys/fs/cgroup",
                         const std::string& membership = "/proc/self/cgroup");

}  // namespace pinmem::memory
