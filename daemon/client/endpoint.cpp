#include "daemon/client/endpoint.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "protocol/transport.hpp"

namespace pinmem::client {

Result<Fd> lock_socket(const std::string& path) {
    if (const auto address = protocol::socket_address(path); !address) return address.error();
    if (const size_t slash = path.rfind('/'); slash != std::string::npos && slash > 0) {
        const std::string directory = path.substr(0, slash);
        if (mkdir(directory.c_str(), 0755) == 0) {
            chmod(directory.c_str(), 0755);
        } else if (errno != EEXIST) {
            const std::string cause = errno_text(errno);
            return fail(EACCES, "cannot create ", directory, ": ", cause,
                        " (choose another place with --socket)");
        }
    }
    const std::string lock_path = path + ".lock";
    Fd lock(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!lock) return system_error(errno, "cannot open ", lock_path);
    // A daemon that was just killed may still be on its way out.
    for (int attempt = 0; flock(lock.get(), LOCK_EX | LOCK_NB) < 0; ++attempt) {
        if (attempt == 100) {
            return fail(EADDRINUSE, "another pinmemd serves ", path,
                        " (stop it, or choose another place with --socket)");
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return lock;
}

Result<std::string> bound_path(int socket) {
    int type = 0;
    socklen_t type_size = sizeof(type);
    sockaddr_un address{};
    socklen_t address_size = sizeof(address);
    if (getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &type_size) < 0 ||
        getsockname(socket, reinterpret_cast<sockaddr*>(&address), &address_size) < 0) {
        return system_error(errno, "cannot examine the socket from systemd");
    }
    if (type != SOCK_SEQPACKET || address.sun_path[0] == '\0') {
        return fail(EINVAL, "the socket unit must have ListenSequentialPacket= with a path");
    }
    return std::string(address.sun_path, strnlen(address.sun_path, sizeof(address.sun_path)));
}

Result<Fd> listen_on(const std::string& path) {
    const auto address = protocol::socket_address(path);
    if (!address) return address.error();
    struct stat status {};
    if (lstat(path.c_str(), &status) == 0 && !S_ISSOCK(status.st_mode)) {
        return fail(EEXIST, path, " exists and is not a socket (remove it, or use --socket)");
    }
    unlink(path.c_str());
    Fd listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    if (!listener ||
        bind(listener.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof(*address)) < 0 ||
        // A tenant's root may be able to put a link there meanwhile.
        fchmodat(AT_FDCWD, path.c_str(), 0666, AT_SYMLINK_NOFOLLOW) < 0 ||
        listen(listener.get(), SOMAXCONN) < 0) {
        return system_error(errno, "cannot listen on ", path);
    }
    return listener;
}

}  // namespace pinmem::client
