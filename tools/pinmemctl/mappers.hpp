// Who maps a slice whose holder the daemon cannot name. Only /proc knows, and the unprivileged
// daemon may not read other users' maps, so the caller looks with its own rights.
#pragma once

#include "tools/pinmemctl/manager.hpp"

namespace pinmem::ctl {

// Gives each inherited, detached or unknown entry of ListSlices two more keys: "mapped_by", a list
// of pids and commands, and "mapped_by_complete", false if some processes are hidden from us.
void add_mappers(Manager& manager, Json& slices);

}  // namespace pinmem::ctl
