// Who is at the other end of a connection, as the kernel said when it connected.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "common/text.hpp"
#include "protocol/codec.hpp"

namespace pinmem::core {

struct Identity {
    uint32_t pid = 0;         // 0 if the process is outside the daemon's pid namespace
    uint64_t start_time = 0;  // tells apart processes that had the same pid
    uint32_t uid = 0;
    uint32_t gid = 0;
    std::vector<uint32_t> groups;  // sorted, with `gid`
    std::string cgroup;            // empty if it could not be read
    std::string command;
    std::string user;
    std::string tenant;  // whose socket it came through; empty for the main one
    // The host's real root, on the main socket. A connection has that power, and a lease has none.
    bool admin = false;
    // The ledger stores these.
    PINMEM_FIELDS(self.pid, self.start_time, self.uid, self.gid, self.groups, self.cgroup,
                  self.command, self.user, self.tenant)

    std::string process_key() const { return concat(pid, ":", start_time); }
    bool in_group(uint32_t group) const {
        return std::binary_search(groups.begin(), groups.end(), group);
    }
};

}  // namespace pinmem::core
