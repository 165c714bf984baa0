#include "daemon/client/closer.hpp"

#include <sys/socket.h>

#include "common/files.hpp"

namespace pinmem::client {
namespace {

// Where the kernel does not say, it may have some.
bool may_hold_fds(int socket) {
    const auto info = read_file(concat("/proc/self/fdinfo/", socket));
    return !info || info->find("scm_fds: 0\n") == std::string::npos;
}

// Unread requests would turn the client's next read into ECONNRESET, and hide our last message.
void drain(int socket) {
    char byte = 0;
    while (recv(socket, &byte, 1, MSG_DONTWAIT) > 0) {
    }
}

}  // namespace

void Closer::close(const std::shared_ptr<core::Account>& user, Fd socket,
                   std::vector<Fd> received) {
    if (socket) {
        shutdown(socket.get(), SHUT_RDWR);  // so that nothing more arrives
        if (!may_hold_fds(socket.get())) drain(std::exchange(socket, {}).get());
    }
    if (!socket && received.empty()) return;

    const int unread = socket.get();
    received.push_back(std::move(socket));
    const auto ticket = std::make_shared<core::Ticket>();
    if (user) *ticket = core::Ticket(user, core::Resource::kConnections, 1);
    lane_.run(
        [unread, fds = std::make_shared<std::vector<Fd>>(std::move(received))] {
            if (unread >= 0) drain(unread);
            fds->clear();
            return true;
        },
        [ticket](bool) { *ticket = {}; }, user ? user->id : 0);
}

}  // namespace pinmem::client
