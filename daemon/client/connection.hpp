// One client's socket, and the replies that wait to go out on it, in order.
//
// Fds that a client has not read count against the daemon's RLIMIT_NOFILE. So after a packet with
// fds nothing more is sent until the kernel, not the client, says that the socket is drained.
#pragma once

#include <deque>
#include <memory>
#include <variant>

#include "common/fd.hpp"
#include "daemon/base/reactor.hpp"
#include "daemon/core/account.hpp"
#include "protocol/frame.hpp"

namespace pinmem::client {

// One packet, with its fds.
struct Outgoing {
    uint64_t request = 0;
    std::string packet;
    std::vector<Fd> fds;
};

// A reply of several packets, each made when its turn comes.
class Transfer {
public:
    virtual ~Transfer() = default;
    virtual bool finished() const = 0;
    virtual Outgoing next() = 0;
    // The kernel has taken the last packet that `next` gave.
    virtual void sent() = 0;
};

std::string failure_packet(uint64_t request, const Error& error);
// A failure of one of the daemon's system calls, whose errno must not pass for one of the
// protocol's.
inline Error own_fault(Error error) {
    error.code = code_for_callers(error.code);
    return error;
}

class Connection {
public:
    Connection(Reactor& reactor, uint64_t id, Fd socket, std::shared_ptr<core::Account> user);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection() { stop(); }

    void start(std::shared_ptr<const core::Owner> owner, std::function<void()> readable);
    // Drops what has not been sent. The socket stays open.
    void stop();

    uint64_t id() const { return id_; }
    int socket() const { return socket_.get(); }
    Fd take_socket() { return std::move(socket_); }
    const std::shared_ptr<core::Account>& user() const { return user_; }
    // Null until `start`.
    const std::shared_ptr<const core::Owner>& owner() const { return owner_; }

    template <typename Message>
    void reply(uint64_t request, const Message& message) {
        send(protocol::encode(request, message));
    }
    void fail(uint64_t request, const Error& error) { send(failure_packet(request, error)); }
    void send(std::string packet);
    void send(std::unique_ptr<Transfer> transfer);
    void flush();
    // Asks the kernel, and refunds the fds once they are read.
    bool has_unread_fds();

    // Tells the client why, if it can, and shuts the socket down, which makes it readable.
    void abort(const Error& reason);
    const std::optional<Error>& aborted() const { return aborted_; }

    bool greeted = false;

private:
    using Reply = std::variant<std::string, std::unique_ptr<Transfer>>;

    void queue(Reply reply, size_t bytes);
    void prepare_next();
    void pop();
    // Returns whether to go on.
    bool send_next();

    Reactor& reactor_;
    uint64_t id_;
    Fd socket_;
    Reactor::Id watch_ = 0;
    std::shared_ptr<core::Account> user_;
    std::shared_ptr<const core::Owner> owner_;
    core::Ticket user_ticket_;
    core::Ticket process_ticket_;
    core::Ticket unread_;

    std::deque<std::pair<Reply, size_t>> outbox_;
    size_t outbox_bytes_ = 0;
    std::optional<Outgoing> next_;  // the next packet of the first reply
    std::optional<Error> aborted_;
};

}  // namespace pinmem::client
