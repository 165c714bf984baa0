#include "daemon/client/server.hpp"

#include <sys/socket.h>

#include "daemon/client/peer.hpp"

namespace pinmem::client {
namespace {

constexpr std::chrono::milliseconds kLingerCheck{100};

Status greet(Connection& connection, const protocol::Frame& frame) {
    const auto hello = protocol::decode<protocol::Hello>(frame);
    if (!hello || frame.body.empty() || hello->magic != protocol::kMagic) {
        return fail(EPROTO, "the first message must be a pinmem hello");
    }
    if (hello->min_version > protocol::kVersion || hello->max_version < protocol::kVersion) {
        return fail(EPROTONOSUPPORT, "the client speaks protocol versions ", hello->min_version,
                    " to ", hello->max_version, ", and pinmemd " PINMEM_VERSION " speaks ",
                    protocol::kVersion, " (upgrade pinmemd)");
    }
    connection.greeted = true;
    connection.reply(frame.request, protocol::Welcome{protocol::kVersion, PINMEM_VERSION});
    return {};
}

}  // namespace

Server::Server(Reactor& reactor, core::Accounts& accounts, RefusalLog& refusals)
    : reactor_(reactor),
      accounts_(accounts),
      refusals_(refusals),
      linger_(reactor, [this] { check_lingering(); }),
      user_names_(reactor),
      lookups_(reactor, "identify", 4),
      closer_(reactor) {}

void Server::start(Fd listener, Handler& handler) {
    handler_ = &handler;
    listener_.emplace(reactor_, std::move(listener),
                      [this](Fd socket) { admit(std::move(socket), ""); });
}

Connection* Server::find(uint64_t id) {
    const auto it = connections_.find(id);
    return it == connections_.end() ? nullptr : it->second.get();
}

void Server::for_each_owner(const std::function<void(const core::Owner&)>& visit) const {
    for (const auto& [id, connection] : connections_) {
        if (connection->owner()) visit(*connection->owner());
    }
}

uint64_t Server::room_for_fds(const core::Account& user) {
    constexpr auto kFds = core::Resource::kUnreadFds;
    const uint64_t limit = accounts_.limit(kFds);
    // A client says nothing after reading its last batch, so near the limit, ask the kernel.
    if (user.count(kFds) + protocol::kMaxBatchFds > limit) {
        for (const auto& [id, connection] : connections_) {
            if (connection->user().get() == &user) connection->has_unread_fds();
        }
        for (const auto& connection : lingering_) connection->has_unread_fds();
    }
    return excess_over(limit, user.count(kFds));
}

void Server::admit(Fd socket, const std::string& tenant) {
    auto identity = socket_credentials(socket.get());
    if (!identity) {
        throttle_.warning(identity.error().message);
        return closer_.close(nullptr, std::move(socket));
    }
    identity->tenant = tenant;
    const auto user = accounts_.user(*identity);
    const auto refusal = accounts_.check(user, core::Resource::kConnections, 1);
    const uint64_t id = next_id_++;
    auto connection = std::make_unique<Connection>(reactor_, id, std::move(socket), user);
    if (refusal) {
        refusals_.add(*identity, *refusal);
        connection->abort(refusal->error);
        return closer_.close(user, connection->take_socket());
    }
    identify(*(connections_[id] = std::move(connection)), std::move(*identity));
}

void Server::disconnect(const std::string& tenant) {
    for (const auto& [id, connection] : connections_) {
        const core::Account& user = *connection->user();
        if (user.kind != core::AccountKind::kTenant || user.key != tenant) continue;
        connection->abort(fail(ECONNREFUSED, "the tenant ", tenant, " was removed"));
        handler_->closed(id);  // so that it is granted nothing meanwhile
    }
}

void Server::identify(Connection& connection, core::Identity identity) {
    const uint64_t id = connection.id();
    // Without a pid, each connection counts as a process of its own.
    identity.start_time = identity.pid == 0 ? Clock::now().time_since_epoch().count() : 0;
    auto pidfd = open_peer(connection.socket(), identity.pid);
    if (!pidfd) return identified(id, pidfd.error());
    lookups_.run(
        [identity = std::move(identity),
         peer = std::make_shared<Fd>(std::move(*pidfd))]() mutable -> Result<core::Identity> {
            const Status status = read_process(identity, Fd(std::move(*peer)));
            return status ? Result(std::move(identity)) : status.error();
        },
        [this, id](Result<core::Identity> found) {
            // A tenant's uids are its own business.
            if (!found || !found->tenant.empty()) return identified(id, std::move(found));
            user_names_.find(found->uid, [this, id, who = *found](const std::string& name) mutable {
                who.user = name;
                identified(id, std::move(who));
            });
        },
        connection.user()->id);
}

void Server::identified(uint64_t id, Result<core::Identity> identity) {
    Connection& connection = *connections_.at(id);
    if (!identity) {
        const Error& error = identity.error();
        connection.abort(error.code == ESRCH ? error : own_fault(error));
    }
    if (connection.aborted()) return close(connection);
    connection.start(accounts_.owner(std::move(*identity)),
                     [this, &connection] { read(connection); });
}

// One message for each turn of the loop, so that a client that floods gets no more than its share.
void Server::read(Connection& connection) {
    if (connection.aborted()) return close(connection);
    protocol::Packet packet;
    const int error = protocol::receive_packet(connection.socket(), buffer_, packet, MSG_DONTWAIT);
    if (error == EAGAIN || error == EINTR) return;
    if (error != 0 || (packet.bytes.empty() && packet.fds.empty())) return close(connection);

    if (const Status status = process(connection, packet); !status) {
        connection.abort(status.error());
        close(connection, std::move(packet.fds));
    }
}

Status Server::process(Connection& connection, const protocol::Packet& packet) {
    if (!packet.fds.empty() || packet.lost_fds) return fail(EPROTO, "pinmemd takes no fds");
    if (packet.too_long) {
        return fail(EPROTO, "a message is longer than ", protocol::kMaxMessageBytes, " bytes");
    }
    const auto frame = protocol::parse_frame(packet.bytes);
    if (!frame) return frame.error();
    if (frame->fd_count != 0) return fail(EPROTO, "a message claims fds, and pinmemd takes none");
    if (frame->request == 0) return fail(EPROTO, "a request's id cannot be 0");
    if (!connection.greeted) return greet(connection, *frame);
    connection.flush();  // any message may mean that a batch was read
    return handler_->handle(connection, *frame);
}

void Server::close(Connection& connection, std::vector<Fd> received_fds) {
    const auto& reason = connection.aborted();
    if (reason && reason->code != EPIPE && reason->code != ECONNRESET && reason->code != ESRCH) {
        const core::Identity who =
            connection.owner() ? connection.owner()->identity : core::Identity{};
        throttle_.warning(concat("disconnected pid ", who.pid, " (", who.command, ") of ",
                                 kind_name(connection.user()->kind), " ", connection.user()->name,
                                 ": ", reason->message));
    }
    auto owned = std::move(connections_.extract(connection.id()).mapped());
    handler_->closed(connection.id());
    connection.stop();
    if (!connection.has_unread_fds()) {
        return closer_.close(connection.user(), connection.take_socket(), std::move(received_fds));
    }
    shutdown(connection.socket(), SHUT_RDWR);
    closer_.close(connection.user(), {}, std::move(received_fds));
    lingering_.push_back(std::move(owned));
    linger_.no_later_than(Clock::now() + kLingerCheck);
}

void Server::check_lingering() {
    for (auto& connection : std::exchange(lingering_, {})) {
        if (connection->has_unread_fds()) {
            lingering_.push_back(std::move(connection));
        } else {
            closer_.close(connection->user(), connection->take_socket());
        }
    }
    if (!lingering_.empty()) linger_.start(kLingerCheck);
}

}  // namespace pinmem::client
