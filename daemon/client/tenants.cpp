#include "daemon/client/tenants.hpp"

#include <fcntl.h>

#include <filesystem>

#include "daemon/client/endpoint.hpp"

namespace pinmem::client {
namespace {

// The container may still have it mounted, and may have left what the daemon cannot delete. A later
// tenant of the same name must not get that directory, so it is renamed first.
Status discard_directory(const std::filesystem::path& directory) {
    const auto aside =
        directory.parent_path() / concat(".removed-", Clock::now().time_since_epoch().count());
    if (std::rename(directory.c_str(), aside.c_str()) < 0) {
        return errno == ENOENT ? Status{}
                               : system_error(errno, "cannot remove ", directory.string());
    }
    std::error_code error;
    std::filesystem::remove_all(aside, error);
    if (error) log::warning("cannot delete {}: {}", aside.string(), error.message());
    return {};
}

}  // namespace

void Tenants::inherit(std::vector<state::StoredFd> listeners) {
    for (auto& [fd, stored_as] : listeners) {
        const auto path = bound_path(fd.get());
        const std::string name = path ? std::filesystem::path(*path).parent_path().filename() : "";
        const bool fits = path && *path == socket_path(name) && !sockets_.contains(name) &&
                          access(path->c_str(), F_OK) == 0;
        const auto slot = fits ? store_.inherit(stored_as) : std::nullopt;
        if (!slot) {
            state::FdStore::remove(stored_as);
            continue;
        }
        *sockets_[name].slot = slot;
        listen(name, sockets_[name], std::move(fd));
    }
    // A tenant may have gone while there was no daemon. `follow` then discards its directory.
    std::error_code error;
    for (std::filesystem::directory_iterator it(places_.tenants(), error), end; !error && it != end;
         it.increment(error)) {
        if (const std::string name = it->path().filename(); !name.starts_with('.')) sockets_[name];
    }
}

void Tenants::follow() {
    if (std::exchange(followed_, accounts_.version()) == accounts_.version()) return;
    const auto& wanted = accounts_.tenants();
    for (auto it = sockets_.begin(); it != sockets_.end();) {
        const auto& [name, socket] = *it++;
        if (wanted.contains(name)) continue;
        auto gone = sockets_.extract(name);
        close(gone.key(), std::move(gone.mapped()));
    }
    reaper_.drop_names([&](const core::Lease& lease) {
        const std::string& tenant = lease.owner->identity.tenant;
        return !tenant.empty() && !wanted.contains(tenant);
    });
    for (const auto& [name, tenant] : wanted) {
        if (closing_.contains(name) || sockets_[name].listener) continue;
        Socket& socket = sockets_[name];
        const Status before = std::exchange(socket.status, open(name, socket));
        if (before && !socket.status) log::error("{}", status(name).error().message);
    }
}

Status Tenants::status(const std::string& name) const {
    const auto socket = sockets_.find(name);
    if (socket == sockets_.end()) {
        return fail(EBUSY, "the last tenant named ", name, " is still being removed (try again)");
    }
    if (socket->second.status) return {};
    return fail(EIO, "tenant ", name, " has no socket: ", socket->second.status.error().message);
}

void Tenants::listen(const std::string& name, Socket& socket, Fd fd) {
    socket.listener = std::make_unique<Listener>(reactor_, std::move(fd), [this, name](Fd client) {
        server_.admit(std::move(client), name);
    });
}

Status Tenants::open(const std::string& name, Socket& socket) {
    if (const Status hidden = places_.status(); !hidden) return hidden;
    // The parent keeps out everybody but those who have the tenant's own directory mounted.
    if (Status made = state::make_directory(places_.tenants(), 0700); !made) return made;
    if (Status made = state::make_directory(directory(name), 0755); !made) return made;
    auto fd = listen_on(socket_path(name));
    if (!fd) return fd.error();
    lane_.submit([this, slot = socket.slot,
                  copy = std::make_shared<Fd>(
                      fcntl(fd->get(), F_DUPFD_CLOEXEC, 0))] { *slot = store_.add(copy->get()); },
                 party(name));
    listen(name, socket, std::move(*fd));
    return {};
}

void Tenants::close(const std::string& name, Socket socket) {
    log::info("tenant {} is removed", name);
    server_.disconnect(name);
    closing_[name];
    lane_.run(
        [this, slot = socket.slot, path = directory(name)] {
            if (*slot) store_.remove(**slot);
            return discard_directory(path);
        },
        [this, name](const Status& status) {
            if (!status) log::error("{}", status.error().message);
            const auto waiting = closing_.extract(name);
            followed_.reset();
            for (const auto& done : waiting.mapped()) done(status);
        },
        party(name));
    if (!socket.listener) return;
    const auto fd = std::make_shared<Fd>(socket.listener->take_socket());
    lane_.submit([fd] { fd->reset(); }, party(name));
}

void Tenants::after_closing(const std::string& name, pinmem::Done done) {
    const auto closing = closing_.find(name);
    if (closing == closing_.end()) return done({});
    closing->second.push_back(std::move(done));
}

}  // namespace pinmem::client
