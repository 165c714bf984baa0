#include "tests/support/raw_client.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <iterator>

#include "protocol/transport.hpp"

namespace pinmem::test {

Result<RawClient> RawClient::connect_without_hello(const std::string& socket) {
    const sockaddr_un address = must(protocol::socket_address(socket));
    Fd fd(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    if (::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
        return system_error(errno, "cannot connect to ", socket);
    }
    return RawClient(std::move(fd));
}

Result<RawClient> RawClient::connect(const std::string& socket) {
    Result<RawClient> client = connect_without_hello(socket);
    if (!client) return client;
    const auto welcome = client->call<protocol::Welcome>(protocol::Hello{});
    if (!welcome) return welcome.error();
    return client;
}

int RawClient::send_bytes(std::string_view bytes, std::span<const int> fds, int flags) {
    return protocol::send_packet(socket_.get(), bytes, fds, flags);
}

bool RawClient::has_input(Duration wait) const {
    pollfd readable{.fd = socket_.get(), .events = POLLIN};
    return TEMP_FAILURE_RETRY(::poll(&readable, 1, static_cast<int>(wait.count()))) == 1;
}

std::optional<RawReply> RawClient::receive() {
    if (!has_input(kPatience)) give_up("the daemon neither replied nor hung up");
    protocol::PacketBuffer buffer;
    protocol::Packet packet;
    int error = protocol::receive_packet(socket_.get(), buffer, packet);
    // A peer that closes with unread input is reported once, ahead of its last words.
    if (error == ECONNRESET) error = protocol::receive_packet(socket_.get(), buffer, packet);
    if (error != 0 || packet.bytes.empty()) return std::nullopt;

    const protocol::Frame frame = must(protocol::parse_frame(packet.bytes));
    if (frame.fd_count != packet.fds.size()) {
        give_up("a reply announced ", frame.fd_count, " fds and brought ", packet.fds.size());
    }
    return RawReply{frame.type, frame.request, std::string(frame.body), std::move(packet.fds)};
}

Result<RawSlice> RawClient::receive_slice() {
    std::optional<RawReply> reply = receive();
    if (!reply) return hung_up();
    const auto grant = reply->as<protocol::Grant>();
    if (!grant) return grant.error();

    RawSlice slice{*grant, std::move(reply->fds)};
    if (!slice.fds.empty()) send(protocol::Ack{});
    while (slice.fds.size() < grant->extent_count) {
        reply = receive();
        if (!reply) return hung_up();
        const auto batch = reply->as<protocol::Batch>();
        if (!batch) return batch.error();
        std::ranges::copy(batch->extents, std::back_inserter(slice.grant.extents));
        std::ranges::move(reply->fds, std::back_inserter(slice.fds));
        send(protocol::Ack{});
    }
    return slice;
}

Result<RawSlice> RawClient::acquire(const protocol::Acquire& request) {
    send(request);
    return receive_slice();
}

Result<bool> RawClient::release(RawSlice& slice) {
    slice.fds.clear();
    const auto released = call<protocol::Released>(protocol::Release{slice.grant.lease});
    if (!released) return released.error();
    return released->ended;
}

protocol::Stats RawClient::stats() {
    return must(call<protocol::Stats>(protocol::GetStats{}));
}

std::string describe(const protocol::Stats& stats) {
    return concat("capacity ", format_size(stats.capacity), ", ready ", format_size(stats.ready),
                  ", refilling ", format_size(stats.refilling), ", leased ",
                  format_size(stats.leased), ", missing ", format_size(stats.missing));
}

std::string capacity_fault(const protocol::Stats& stats) {
    uint64_t left = stats.capacity;
    // Part by part, since a part that has wrapped around would still give the right sum.
    for (const uint64_t part : {stats.ready, stats.refilling, stats.leased, stats.missing}) {
        if (part > left) return describe(stats);
        left -= part;
    }
    return left == 0 ? "" : describe(stats);
}

}  // namespace pinmem::test
