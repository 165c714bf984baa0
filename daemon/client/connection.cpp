#include "daemon/client/connection.hpp"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "protocol/transport.hpp"

namespace pinmem::client {
namespace {

constexpr size_t kMostQueuedBytes = 256 * kKiB;
constexpr size_t kBytesPerReply = 128;  // roughly what queueing one costs

}  // namespace

std::string failure_packet(uint64_t request, const Error& error) {
    const auto& [requested, used, limit] = error.figures;
    return protocol::encode(request, protocol::Failure{static_cast<uint32_t>(error.code),
                                                       error.message, requested, used, limit});
}

Connection::Connection(Reactor& reactor, uint64_t id, Fd socket,
                       std::shared_ptr<core::Account> user)
    : reactor_(reactor),
      id_(id),
      socket_(std::move(socket)),
      user_(std::move(user)),
      user_ticket_(user_, core::Resource::kConnections, 1) {}

void Connection::start(std::shared_ptr<const core::Owner> owner, std::function<void()> readable) {
    owner_ = std::move(owner);
    process_ticket_ = core::Ticket(owner_->process(), core::Resource::kConnections, 1);
    watch_ =
        reactor_.watch(socket(), POLLIN, [this, readable = std::move(readable)](uint32_t events) {
            if ((events & POLLOUT) != 0) {
                reactor_.change(watch_, POLLIN);
                flush();
            }
            if (events != POLLOUT) readable();
        });
}

void Connection::stop() {
    reactor_.unwatch(std::exchange(watch_, 0));
    process_ticket_ = {};
    next_.reset();
    outbox_.clear();
}

void Connection::send(std::string packet) {
    const size_t bytes = packet.size();
    queue(std::move(packet), bytes);
}

void Connection::send(std::unique_ptr<Transfer> transfer) {
    queue(std::move(transfer), 0);
}

void Connection::queue(Reply reply, size_t bytes) {
    if (aborted_) return;
    outbox_.emplace_back(std::move(reply), bytes + kBytesPerReply);
    outbox_bytes_ += outbox_.back().second;
    flush();
    if (outbox_bytes_ > kMostQueuedBytes) {
        abort(pinmem::fail(ENOBUFS, "the client does not read its replies"));
    }
}

bool Connection::has_unread_fds() {
    int queued = 0;
    if (unread_ && (ioctl(socket(), SIOCOUTQ, &queued) < 0 || queued == 0)) unread_ = {};
    return static_cast<bool>(unread_);
}

void Connection::flush() {
    while (!aborted_ && !outbox_.empty() && !has_unread_fds()) {
        if (!next_) prepare_next();
        if (!send_next()) return;
    }
}

void Connection::prepare_next() {
    Reply& reply = outbox_.front().first;
    if (auto* packet = std::get_if<std::string>(&reply)) {
        next_ = Outgoing{.packet = std::move(*packet)};
    } else {
        next_ = std::get<std::unique_ptr<Transfer>>(reply)->next();
    }
}

void Connection::pop() {
    outbox_bytes_ -= outbox_.front().second;
    outbox_.pop_front();
}

bool Connection::send_next() {
    std::array<int, protocol::kMaxBatchFds> fds{};
    const size_t fd_count = next_->fds.size();
    std::ranges::transform(next_->fds, fds.begin(), &Fd::get);
    const int error = protocol::send_packet(socket(), next_->packet, std::span(fds).first(fd_count),
                                            MSG_DONTWAIT);
    if (error == EAGAIN) {
        reactor_.change(watch_, POLLIN | POLLOUT);
        return false;
    }
    const uint64_t request = next_->request;
    next_.reset();
    if (error != 0 && (fd_count == 0 || error == EPIPE || error == ECONNRESET)) {
        const Error cause = system_error(error, "pinmemd cannot send a reply");
        abort(error == EPIPE || error == ECONNRESET ? cause : own_fault(cause));
        return false;
    }
    if (error != 0) {
        // The transfer ends here, and the client is told in its place.
        outbox_.front().first = failure_packet(
            request, own_fault(system_error(error, "pinmemd cannot send the slice's fds")));
        return true;
    }
    if (fd_count > 0) unread_ = core::Ticket(user_, core::Resource::kUnreadFds, fd_count);
    const auto* transfer = std::get_if<std::unique_ptr<Transfer>>(&outbox_.front().first);
    if (transfer != nullptr) (*transfer)->sent();
    if (transfer == nullptr || (*transfer)->finished()) pop();
    return true;
}

void Connection::abort(const Error& reason) {
    if (aborted_) return;
    aborted_ = reason;
    // After a failed send the client should just ask again, and a stated reason would stop it.
    if (reason.code != ENOMEM && reason.code != EPIPE) {
        protocol::send_packet(socket(), failure_packet(0, reason), {}, MSG_DONTWAIT);
    }
    shutdown(socket(), SHUT_RDWR);
}

}  // namespace pinmem::client
