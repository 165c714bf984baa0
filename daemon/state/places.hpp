// Where the daemon's files are.
//
// Containers mount the socket's directory, and their root can read whatever is in it. So the ledger
// and the tenants' sockets are in DIR.state, beside that directory.
#pragma once

#include <string>

#include "daemon/state/ledger.hpp"

namespace pinmem::state {

// Gives it exactly that mode. One that exists must be a directory of the daemon's own.
Status make_directory(const std::string& path, unsigned mode);

class Places {
public:
    // Makes the state directory. Where it cannot, the ledger stays beside the socket.
    explicit Places(const std::string& socket);

    // Why the state directory is the socket's own, if so.
    const Status& status() const { return status_; }
    const std::string& directory() const { return directory_; }
    std::string ledger() const { return stem_ + ".ledger"; }
    std::string tenants() const { return stem_ + ".tenants"; }

    // Reads the ledger to start from. One beside the socket is a released daemon's, and the newer.
    Result<Snapshot> read_last_ledger() const;
    // Once the new ledger is written, takes all ledgers out of the socket's directory.
    void finish_moving() const;

private:
    std::string socket_;
    std::string directory_;
    std::string stem_;
    Status status_;
};

}  // namespace pinmem::state
