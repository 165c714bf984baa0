// The library's end of a connection, in an fd table that belongs to the program.
//
// A program may close every fd, as daemons and job launchers do, and then open a file of its own
// under the same number. So the number counts only while it still leads to the same socket. This
// is the only fd that the library keeps between calls.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>

#include "common/fd.hpp"

namespace pinmem::client {

class Socket {
public:
    // The kernel's number for a socket, which it never gives to another. 0 for any other file.
    static uint64_t cookie_of(int fd) noexcept {
        uint64_t cookie = 0;
        socklen_t size = sizeof(cookie);
        return ::getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &size) == 0 ? cookie : 0;
    }

    Socket(Fd fd, uint64_t cookie) : fd_(fd.release()), cookie_(cookie) {}
    Socket(const Socket&) = delete;
    Socket& operator=(const Socket&) = delete;
    ~Socket() { close(); }

    // For immediate use. -1 once the program has closed it, so that a call fails with EBADF.
    int checked_fd() const noexcept { return cookie_of(fd_) == cookie_ ? fd_ : -1; }

    // Safe in a fork handler.
    void close() noexcept {
        if (fd_ >= 0 && checked_fd() >= 0) ::close(fd_);
        fd_ = -1;
    }

private:
    int fd_;
    uint64_t cookie_;
};

}  // namespace pinmem::client
