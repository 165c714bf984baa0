// One listening socket: the main one, or a tenant's.
#pragma once

#include "common/fd.hpp"
#include "daemon/base/log.hpp"
#include "daemon/base/reactor.hpp"

namespace pinmem::client {

class Listener {
public:
    Listener(Reactor& reactor, Fd socket, std::function<void(Fd)> accepted);
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener() { reactor_.unwatch(watch_); }

    // Stops listening. Closing the socket can block, since connections may wait in it with fds.
    Fd take_socket();

private:
    void listen();
    // Returns whether there may be more.
    bool accept();

    Reactor& reactor_;
    Fd socket_;
    std::function<void(Fd)> accepted_;
    Reactor::Id watch_ = 0;
    Timer resume_;
    log::Throttle throttle_;
};

}  // namespace pinmem::client
