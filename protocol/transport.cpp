#include "protocol/transport.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace pinmem::protocol {
namespace {

// The kernel's limit for one message. With less room it would close the rest on the receiving
// thread, and a close can block.
constexpr size_t kMaxKernelFds = 253;

struct alignas(cmsghdr) Control {
    std::array<char, CMSG_SPACE(kMaxKernelFds * sizeof(int))> bytes;
};

}  // namespace

Result<sockaddr_un> socket_address(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.empty()) return fail(EINVAL, "the socket path is empty");
    if (path.size() >= sizeof(address.sun_path)) {
        return fail(ENAMETOOLONG, "the socket path ", path, " is longer than ",
                    sizeof(address.sun_path) - 1, " bytes");
    }
    path.copy(address.sun_path, path.size());
    return address;
}

int send_packet(int socket, std::string_view bytes, std::span<const int> fds, int flags) {
    if (fds.size() > kMaxKernelFds) return EINVAL;
    iovec data{const_cast<char*>(bytes.data()), bytes.size()};
    msghdr message{.msg_iov = &data, .msg_iovlen = 1};
    Control control;
    if (!fds.empty()) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fds.size_bytes());
        std::memset(&control, 0, message.msg_controllen);
        cmsghdr* rights = CMSG_FIRSTHDR(&message);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(fds.size_bytes());
        std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
    }
    return TEMP_FAILURE_RETRY(::sendmsg(socket, &message, flags | MSG_NOSIGNAL)) < 0 ? errno : 0;
}

int receive_packet(int socket, PacketBuffer& buffer, Packet& packet, int flags) {
    iovec data{buffer.data(), buffer.size()};
    Control control;
    msghdr message{.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = &control,
                   .msg_controllen = sizeof(control)};
    const ssize_t count = ::recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
    if (count < 0) return errno;

    packet = {.bytes = {buffer.data(), static_cast<size_t>(count)},
              .too_long = (message.msg_flags & MSG_TRUNC) != 0,
              .lost_fds = (message.msg_flags & MSG_CTRUNC) != 0};
    for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
         part = CMSG_NXTHDR(&message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
        const size_t fd_count = (part->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        packet.fds.reserve(fd_count);
        for (size_t i = 0; i < fd_count; ++i) {
            int fd = -1;
            std::memcpy(&fd, CMSG_DATA(part) + i * sizeof(int), sizeof(int));
            packet.fds.emplace_back(fd);
        }
    }
    return 0;
}

}  // namespace pinmem::protocol
