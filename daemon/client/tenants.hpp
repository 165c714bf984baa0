// The tenants' sockets, kept in step with the tenants that the accounts know.
//
// Each socket has a directory of its own, which a container mounts, and which outlasts the daemon.
// The socket itself goes into the fd store, so that clients wait in it during a restart.
#pragma once

#include "daemon/client/server.hpp"
#include "daemon/lease/reaper.hpp"
#include "daemon/state/places.hpp"

namespace pinmem::client {

class Tenants {
public:
    Tenants(Reactor& reactor, const state::Places& places, const core::Accounts& accounts,
            Server& server, lease::Reaper& reaper, state::FdStore& store)
        : reactor_(reactor),
          places_(places),
          accounts_(accounts),
          server_(server),
          reaper_(reaper),
          store_(store),
          lane_(reactor, "tenants", 1) {}

    // Takes over the sockets from before a restart. Call it before the fd store is added to.
    void inherit(std::vector<state::StoredFd> listeners);
    // Opens and closes sockets if the tenants have changed, and drops the names of those that are
    // gone. It logs what fails.
    void follow();
    // Why a tenant has no socket, if so.
    Status status(const std::string& name) const;
    // Runs `done` once a tenant that `follow` has closed has no directory left.
    void after_closing(const std::string& name, pinmem::Done done);

    std::string socket_path(const std::string& name) const { return directory(name) + "/socket"; }

private:
    struct Socket {
        std::unique_ptr<Listener> listener;
        Status status;
        // For the worker alone, whose jobs for one tenant run in order.
        std::shared_ptr<std::optional<state::Slot>> slot =
            std::make_shared<std::optional<state::Slot>>();
    };

    std::string directory(const std::string& name) const { return places_.tenants() + "/" + name; }
    static Lane::Party party(const std::string& name) { return std::hash<std::string>{}(name); }
    void listen(const std::string& name, Socket& socket, Fd fd);
    Status open(const std::string& name, Socket& socket);
    void close(const std::string& name, Socket socket);

    Reactor& reactor_;
    const state::Places& places_;
    const core::Accounts& accounts_;
    Server& server_;
    lease::Reaper& reaper_;
    state::FdStore& store_;

    std::map<std::string, Socket> sockets_;
    std::map<std::string, std::vector<Done>> closing_;
    std::optional<uint64_t> followed_;  // the accounts' version
    Lane lane_;
};

}  // namespace pinmem::client
