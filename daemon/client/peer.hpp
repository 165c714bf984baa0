// A peer's identity, from the kernel alone.
#pragma once

#include "common/fd.hpp"
#include "common/result.hpp"
#include "daemon/core/identity.hpp"

namespace pinmem::client {

// The pid, uid and groups that the peer had when it connected. Never blocks.
Result<core::Identity> socket_credentials(int socket);

// A pidfd of the peer, which tells later whether its pid is still its own. Before Linux 6.5 it is
// of whoever has that pid now. Empty where the kernel has neither. Never blocks.
Result<Fd> open_peer(int socket, uint32_t pid);

// Adds the start time, command and cgroup, and whether it is an administrator. Reading /proc can
// block, so this is for workers. Fails with ESRCH if the process is gone: its connection would
// otherwise escape its cgroup's quota. Where /proc hides the process, those fields stay empty.
Status read_process(core::Identity& identity, const Fd& pidfd = {});

}  // namespace pinmem::client
