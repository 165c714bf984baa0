// Packets with fds, over a SOCK_SEQPACKET Unix socket.
#pragma once

#include <sys/un.h>

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/fd.hpp"
#include "common/result.hpp"
#include "protocol/messages.hpp"

namespace pinmem::protocol {

using PacketBuffer = std::array<char, kMaxMessageBytes>;

struct Packet {
    std::string_view bytes;  // in the caller's buffer; empty at the end of the stream
    std::vector<Fd> fds;     // close-on-exec
    bool too_long = false;   // the sender's packet did not fit the buffer
    bool lost_fds = false;   // the kernel dropped fds, usually for want of room in the fd table
};

Result<sockaddr_un> socket_address(const std::string& path);

// Both return 0 or a positive errno, since EAGAIN is routine here and needs no message. `flags`
// are those of sendmsg and recvmsg. Sending never raises SIGPIPE, and retries on EINTR; receiving
// returns EINTR.
int send_packet(int socket, std::string_view bytes, std::span<const int> fds = {}, int flags = 0);
int receive_packet(int socket, PacketBuffer& buffer, Packet& packet, int flags = 0);

}  // namespace pinmem::protocol
