#include "daemon/client/listener.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/result.hpp"

namespace pinmem::client {
namespace {

constexpr std::chrono::milliseconds kAcceptPause{50};
constexpr int kAcceptsAtOnce = 64;

}  // namespace

Listener::Listener(Reactor& reactor, Fd socket, std::function<void(Fd)> accepted)
    : reactor_(reactor),
      socket_(std::move(socket)),
      accepted_(std::move(accepted)),
      resume_(reactor, [this] { listen(); }) {
    fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
    listen();
}

Fd Listener::take_socket() {
    reactor_.unwatch(std::exchange(watch_, 0));
    resume_.stop();
    return std::move(socket_);
}

void Listener::listen() {
    watch_ = reactor_.watch(socket_.get(), POLLIN, [this](uint32_t) {
        for (int count = 0; count < kAcceptsAtOnce && accept();) ++count;
    });
}

bool Listener::accept() {
    Fd socket(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket) {
        accepted_(std::move(socket));
        return true;
    }
    if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return false;
    // The socket stays readable, so carrying on would spin.
    throttle_.warning(system_error(errno, "cannot accept a connection").message);
    reactor_.unwatch(std::exchange(watch_, 0));
    resume_.start(kAcceptPause);
    return false;
}

}  // namespace pinmem::client
