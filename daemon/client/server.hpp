// The life of connections: accepting, identifying, greeting, reading and closing them.
#pragma once

#include <unordered_map>

#include "daemon/base/lane.hpp"
#include "daemon/base/log.hpp"
#include "daemon/client/closer.hpp"
#include "daemon/client/connection.hpp"
#include "daemon/client/counters.hpp"
#include "daemon/client/listener.hpp"
#include "daemon/client/user_names.hpp"
#include "daemon/core/accounts.hpp"
#include "protocol/transport.hpp"

namespace pinmem::client {

class Handler {
public:
    virtual ~Handler() = default;
    // Any message after the hello. An error ends the connection.
    virtual Status handle(Connection& connection, const protocol::Frame& frame) = 0;
    virtual void closed(uint64_t connection) = 0;
};

class Server {
public:
    Server(Reactor& reactor, core::Accounts& accounts, RefusalLog& refusals);

    // Listens on the main socket.
    void start(Fd listener, Handler& handler);
    // Takes a new connection to a tenant's socket, or without a name to the main one.
    void admit(Fd socket, const std::string& tenant);
    void disconnect(const std::string& tenant);

    // Null once it is closed.
    Connection* find(uint64_t id);
    uint64_t connection_count() const { return connections_.size(); }
    void for_each_owner(const std::function<void(const core::Owner&)>& visit) const;
    // How many more fds may be on their way to a user's processes.
    uint64_t room_for_fds(const core::Account& user);
    // Why none may, if so.
    std::optional<core::Refusal> check_room_for_fds(const std::shared_ptr<core::Account>& user) {
        if (room_for_fds(*user) > 0) return std::nullopt;
        return accounts_.check(user, core::Resource::kUnreadFds, 1);
    }

private:
    void identify(Connection& connection, core::Identity identity);
    void identified(uint64_t id, Result<core::Identity> identity);
    void read(Connection& connection);
    Status process(Connection& connection, const protocol::Packet& packet);
    void close(Connection& connection, std::vector<Fd> received_fds = {});
    void check_lingering();

    Reactor& reactor_;
    core::Accounts& accounts_;
    RefusalLog& refusals_;
    Handler* handler_ = nullptr;
    std::optional<Listener> listener_;

    uint64_t next_id_ = 1;
    std::unordered_map<uint64_t, std::unique_ptr<Connection>> connections_;
    // Closing our end does not take unread fds back, so such a connection stays on its user's
    // count.
    std::vector<std::unique_ptr<Connection>> lingering_;
    Timer linger_;
    protocol::PacketBuffer buffer_{};
    log::Throttle throttle_;

    UserNames user_names_;
    Lane lookups_;
    Closer closer_;
};

}  // namespace pinmem::client
