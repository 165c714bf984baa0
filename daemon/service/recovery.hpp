// Starting up: matches the ledger with the fds that came back from systemd, and opens the pools
// around what is left of the last daemon. A first start is the case where both are empty.
//
// An extent is stock only if the ledger says so, its fd is back, its size is right and nobody holds
// it. An extent that somebody holds is never truncated, unless it had been revoked.
#pragma once

#include "daemon/service/reaper.hpp"

namespace pinmem::service {

// May take long, and runs before the event loop does. If it fails, the old ledger is untouched.
Status recover(Site& site, Warehouse& warehouse, Reaper& reaper,
               std::vector<state::StoredFd> stored);

}  // namespace pinmem::service
