#include "tests/bench/floor.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>

#include "common/address_space.hpp"
#include "protocol/transport.hpp"
#include "tests/bench/hugepages.hpp"

namespace pinmem::bench {
namespace {

constexpr char kPing = 'p';
constexpr char kGive = 'g';
constexpr char kRenew = 'r';

void serve(const Fd& socket, uint64_t bytes, uint64_t extent_bytes, uint64_t page_size) {
    std::vector<Fd> extents;
    std::vector<int> numbers;
    const auto renew = [&] {
        extents.clear();
        numbers.clear();
        for (uint64_t at = 0; at < bytes; at += extent_bytes) {
            extents.push_back(make_warm_memfd(std::min(extent_bytes, bytes - at), page_size));
            numbers.push_back(extents.back().get());
        }
    };
    renew();
    for (char request = 0; recv(socket.get(), &request, 1, 0) == 1;) {
        if (request == kRenew) renew();
        protocol::send_packet(socket.get(), ".",
                              std::span(numbers).first(request == kGive ? numbers.size() : 0));
    }
}

}  // namespace

Floor::Floor(std::string name, uint64_t bytes, uint64_t extent_bytes, uint64_t page_size,
             bool spins)
    : Contender(std::move(name), true),
      // One message carries them all.
      extent_bytes_(std::max(extent_bytes, round_up(bytes, protocol::kMaxBatchFds * page_size) /
                                               protocol::kMaxBatchFds)),
      page_size_(page_size) {
    if (spins) spinner_.emplace();
    std::array<int, 2> ends{};
    must_call(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    socket_.reset(ends[0]);
    const Fd servers_end(ends[1]);
    server_ = std::make_unique<test::Child>(
        [&](test::Link&) { serve(servers_end, bytes, extent_bytes_, page_size); });
}

Result<std::vector<Fd>> Floor::ask(char request) {
    protocol::PacketBuffer buffer;
    protocol::Packet reply;
    const auto receive = [&](int flags) {
        return protocol::receive_packet(socket_.get(), buffer, reply, flags) != EAGAIN;
    };
    if (send(socket_.get(), &request, 1, MSG_NOSIGNAL) == 1) {
        const bool spins = spinner_ && request == kGive;
        if (!spins || !spinner_->spin([&] { return receive(MSG_DONTWAIT); })) receive(0);
    }
    if (reply.bytes.empty()) return fail(EPIPE, "the floor's server has ended");
    return std::move(reply.fds);
}

Status Floor::prepare(uint64_t /*bytes*/) {
    const auto reply = ask(kPing);
    return reply ? Status{} : reply.error();
}

Result<Memory> Floor::get(uint64_t bytes) {
    const auto extents = ask(kGive);
    if (!extents) return extents.error();
    // A single extent needs no range to be set aside for it.
    std::byte* base = nullptr;
    const bool several = extents->size() > 1;
    if (several) base = must(reserve_aligned(bytes, page_size_));
    uint64_t at = 0;
    for (const Fd& extent : *extents) {
        void* mapped = mmap(base + at, std::min(extent_bytes_, bytes - at), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_POPULATE | (several ? MAP_FIXED : 0), extent.get(), 0);
        if (mapped == MAP_FAILED) return system_error(errno, "mmap");
        if (!several) base = static_cast<std::byte*>(mapped);
        at += extent_bytes_;
    }
    return Memory(base, bytes);
}

Status Floor::put(Memory memory) {
    must_call(munmap(memory.data(), memory.size()), "munmap");
    const auto reply = ask(kRenew);
    return reply ? Status{} : reply.error();
}

std::vector<iovec> Floor::pieces(Memory memory) const {
    return split(memory, std::min(extent_bytes_, kGiB));
}

}  // namespace pinmem::bench
