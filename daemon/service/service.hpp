// Puts the daemon together, runs it, and takes it apart.
#pragma once

#include <string>

#include "common/result.hpp"
#include "daemon/state/fd_store.hpp"

namespace pinmem::service {

struct Options {
    std::string config_path;
    std::string socket_path;
};

// Blocks the signals that `run` handles, and raises limits. Call it before there are threads.
void prepare_process();

// Serves until SIGTERM or SIGINT. Stopping revokes nothing.
Status run(const Options& options, state::Inheritance inheritance);

// Gives back what a daemon that is no longer running added to the kernel's hugepage pools.
Status release_hugepages(const Options& options);

// The configuration as TOML, if it is good for this machine.
Result<std::string> check_config(const Options& options);

}  // namespace pinmem::service
