// Closes clients' sockets, and the fds that clients sent.
//
// Closing a client's fd can block for as long as that client likes, and so can closing a socket
// with such fds in it. Those closes go to workers, where each user waits only for its own, and
// count as its connections until they are done. Any other socket is closed at once.
#pragma once

#include "common/fd.hpp"
#include "daemon/base/lane.hpp"
#include "daemon/core/account.hpp"

namespace pinmem::client {

class Closer {
public:
    explicit Closer(Reactor& reactor) : lane_(reactor, "close", 8) {}

    // `socket` may be empty, and `user` null.
    void close(const std::shared_ptr<core::Account>& user, Fd socket,
               std::vector<Fd> received = {});

private:
    Lane lane_;
};

}  // namespace pinmem::client
