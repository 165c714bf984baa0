// The library against a scripted peer, for the timings and the bad messages that the real daemon
// cannot be made to produce.
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <future>

#include "protocol/transport.hpp"
#include "tests/integration/client/helpers.hpp"

namespace pinmem::test {
namespace {

using namespace protocol;
using protocol::Batch;  // not the ring's

constexpr uint64_t kExtent = 64 * kKiB;
constexpr uint64_t kLease = 7;

Grant grant_of(uint32_t extents) {
    return {
        .lease = kLease,
        .bytes = extents * kExtent,
        .requested_bytes = 1,
        .alignment = kHugePage,
        .page_size = kExtent,
        .backing = Backing::kShmem,
        .flags = kIsWritable,
        .extent_count = extents,
        .extents = std::vector<ExtentInfo>(std::min<size_t>(extents, kMaxBatchFds), {kExtent, 0})};
}

Batch batch_of(size_t extents, int node = 0) {
    return {std::vector<ExtentInfo>(extents, {kExtent, node})};
}

// The test's thread plays the daemon, and the library is called on others.
class Wire : public testing::Test {
protected:
    Wire() {
        const sockaddr_un address = must(socket_address(socket_path));
        must_call(
            ::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
            "bind");
        must_call(::listen(listener.get(), 8), "listen");
    }

    static void await(const Fd& fd) {
        pollfd watched{.fd = fd.get(), .events = POLLIN};
        if (::poll(&watched, 1, kPatience.count()) != 1) give_up("the library stays silent");
    }

    void accept() {
        await(listener);
        peer.reset(::accept(listener.get(), nullptr, nullptr));
        numbered = 0;
        expect<Hello>();
    }

    void welcome() {
        accept();
        reply(Welcome{});
    }

    Client connect(const pinmem_connect_options& options = {}) {
        auto client =
            std::async(std::launch::async, [&] { return client_of(socket_path, options); });
        welcome();
        return client.get();
    }

    template <typename Message>
    Message expect() {
        await(peer);
        PacketBuffer buffer;
        Packet packet;
        receive_packet(peer.get(), buffer, packet);
        const Frame frame = must(parse_frame(packet.bytes));
        if (frame.type != Type::kAck) request = frame.request;
        return must(decode<Message>(frame));
    }

    // Each extent starts with its number.
    template <typename Message>
    void reply(const Message& message, size_t fd_count = 0) {
        std::vector<Fd> files;
        std::vector<int> fds;
        while (files.size() < fd_count) {
            fds.push_back(files.emplace_back(::memfd_create("scripted", MFD_CLOEXEC)).get());
            must_call(::ftruncate(fds.back(), kExtent), "ftruncate");
            must_call(::write(fds.back(), &numbered, sizeof(numbered)), "write");
            ++numbered;
        }
        ASSERT_EQ(send_packet(peer.get(), encode(request, message, fd_count), fds), 0);
    }

    void expect_release() {
        EXPECT_EQ(expect<Release>().lease, kLease);
        reply(Released{true});
    }

    static std::future<Slice> acquire(const Client& client, uint32_t timeout_ms = 0) {
        return std::async(std::launch::async, [&client, timeout_ms] {
            return client.acquire(1, {.timeout_ms = timeout_ms});
        });
    }

    // So that a release finds no daemon, and waits for none.
    void go_away() {
        listener.reset();
        peer.reset();
    }

    TempDir dir;
    std::string socket_path = dir / "socket";
    Fd listener{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
    Fd peer;
    uint64_t request = 0;
    uint32_t numbered = 0;
};

TEST_F(Wire, BatchesAreAcknowledgedOnlyWhileMoreIsToCome) {
    const Client client = connect();
    auto pending = acquire(client);
    expect<Acquire>();
    reply(grant_of(70), 32);
    expect<Ack>();
    reply(batch_of(32), 32);
    expect<Ack>();
    reply(batch_of(6, 1), 6);
    Slice slice = pending.get();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(slice.data()) % kHugePage, 0U);
    EXPECT_EQ(slice.info().node, -1);
    ASSERT_EQ(slice.extents().size(), 70U);
    EXPECT_EQ(slice.extents().back().node, 1);
    for (uint32_t i = 0; i < 70; ++i) EXPECT_EQ(slice.as<uint32_t>()[i * kExtent / 4], i);

    auto released = std::async(std::launch::async, [&] { slice.release(); });
    expect<Release>();
    EXPECT_EQ(mapped_memfds(), 0U);
    reply(Released{true});
    released.get();
}

TEST_F(Wire, RepliesMayComeInAnyOrder) {
    const Client client = connect();
    auto first = acquire(client);
    expect<Acquire>();
    const uint64_t first_request = request;
    auto second = acquire(client);
    expect<Acquire>();
    reply(grant_of(2), 2);
    expect<Ack>();
    const Slice slice = second.get();
    EXPECT_EQ(slice.size(), 2 * kExtent);
    request = first_request;
    reply(Failure{.code = ENOSPC, .message = "full\x1b[2J"});
    try {
        first.get();
        ADD_FAILURE();
    } catch (const Exception& error) {
        EXPECT_STREQ(error.what(), "full\\x1b[2J");
    }
    go_away();
}

TEST_F(Wire, HalfAGrantIsKeptFromChildrenAndUnmappedBeforeAskingAgain) {
    const Client client = connect();
    auto pending = acquire(client, 600'000);
    expect<Acquire>();
    reply(grant_of(40), 32);
    expect<Ack>();
    EXPECT_EVENTUALLY(mapped_memfds() == 32);
    EXPECT_EQ(in_child([] { EXPECT_EQ(mapped_memfds(), 0U); }), 0);

    peer.reset();
    welcome();
    const uint32_t left = expect<Acquire>().timeout_ms;
    EXPECT_TRUE(left > 0 && left < 600'000) << left;
    EXPECT_EQ(mapped_memfds(), 0U);
    reply(grant_of(1), 1);
    const Slice slice = pending.get();
    EXPECT_EQ(slice.size(), kExtent);
    go_away();
}

TEST_F(Wire, AGrantThatCrossesACancelIsGivenBack) {
    Waiter waiter;
    const Client client = connect(waiter.options());
    auto pending = acquire(client, PINMEM_WAIT_FOREVER);
    expect<Acquire>();
    const uint64_t asked = request;
    waiter.stop = true;
    expect<Cancel>();
    EXPECT_EQ(request, asked);
    reply(grant_of(33), 32);
    expect<Ack>();
    reply(batch_of(1), 1);
    expect_release();
    EXPECT_EQ(errno_of([&] { return pending.get(); }), EINTR);
    EXPECT_EQ(mapped_memfds(), 0U);
}

TEST_F(Wire, ALongRefillIsAwaitedWhileTheDaemonAnswers) {
    const Client client = connect();
    auto pending = acquire(client, 1);
    expect<Acquire>();
    const uint64_t asked = request;
    expect<GetStats>();
    reply(Stats{});
    request = asked;
    reply(grant_of(1), 1);
    const Slice slice = pending.get();
    EXPECT_EQ(slice.size(), kExtent);
    go_away();
}

TEST_F(Wire, LostFdsEndInAReleaseAndAClearError) {
    Child child([&](Link&) {
        const Client client = client_of(socket_path);
        set_limit(RLIMIT_NOFILE, count_fds(::getpid()) + 8);
        EXPECT_FAILS(client.acquire(1), EMFILE, "ulimit -n");
        EXPECT_EQ(mapped_memfds(), 0U);
        EXPECT_EQ(client.stats().capacity_bytes, 5U);
    });
    welcome();
    for (int tries = 0; tries < 2; ++tries) {
        expect<Acquire>();
        reply(grant_of(33), 32);
        expect<Ack>();
        reply(batch_of(1), 1);
        expect_release();
    }
    expect<GetStats>();
    reply(Stats{.capacity = 5});
    EXPECT_EQ(child.wait(), 0);
}

TEST_F(Wire, BadGrantsAreRefusedAndLeakNothing) {
    const std::function<void(Grant&, size_t&)> faults[] = {
        [](Grant& grant, size_t&) { grant.lease = 0; },
        [](Grant& grant, size_t&) { grant.bytes += kExtent; },
        [](Grant& grant, size_t&) { grant.bytes -= kExtent; },
        [](Grant& grant, size_t&) { grant.bytes = UINT64_MAX; },
        [](Grant& grant, size_t&) { grant.requested_bytes = kGiB; },
        [](Grant& grant, size_t&) { grant.page_size = 0; },
        [](Grant& grant, size_t&) { grant.alignment = 3 * kMiB; },
        [](Grant& grant, size_t&) { grant.extent_count = 1; },
        [](Grant& grant, size_t&) { grant.extent_count = UINT32_MAX; },
        [](Grant& grant, size_t&) {
            grant.extents = {{kExtent - 1, 0}, {kExtent + 1, 0}};
        },
        [](Grant& grant, size_t&) {
            grant.extents = {{0 - kExtent, 0}, {3 * kExtent, 0}};
        },
        [](Grant& grant, size_t&) { grant.metadata.resize(kMaxMetadataBytes + 1); },
        [](Grant& grant, size_t&) { grant.metadata.resize(kMaxMessageBytes); },
        [](Grant& grant, size_t& fds) { grant = {.lease = kLease}, fds = 0; },
        [](Grant&, size_t& fds) { fds = 1; },
        [](Grant&, size_t& fds) { fds = 3; },
        [this](Grant&, size_t&) { ++request; },
    };
    const size_t fds_before = count_fds(::getpid());
    for (const auto& spoil : faults) {
        SCOPED_TRACE(&spoil - faults);
        const Client client = connect();
        auto pending = acquire(client);
        expect<Acquire>();
        Grant grant = grant_of(2);
        size_t fds = 2;
        spoil(grant, fds);
        reply(grant, fds);
        EXPECT_EQ(errno_of([&] { return pending.get(); }), EPROTO);
        EXPECT_EQ(mapped_memfds(), 0U);
    }
    peer.reset();
    EXPECT_EQ(count_fds(::getpid()), fds_before);
}

TEST_F(Wire, WrongRepliesAreErrorsAndNeverSuccess) {
    const Client client = connect();
    const auto outcome_of = [&](const auto& message) {
        auto pending = acquire(client);
        expect<Acquire>();
        reply(message);
        return errno_of([&] { return pending.get(); });
    };
    EXPECT_EQ(outcome_of(Done{}), EPROTO);
    EXPECT_EQ(outcome_of(Failure{.code = 0}), EPROTO);
    EXPECT_EQ(outcome_of(Failure{.code = UINT32_MAX}), EPROTO);
    EXPECT_EQ(outcome_of(Batch{}), EPROTO);
}

TEST_F(Wire, AnotherVersionIsAnErrorEvenWithAFallback) {
    auto client = std::async(std::launch::async, [&] {
        return client_of(socket_path, {.fallback = PINMEM_FALLBACK_PAGEABLE});
    });
    accept();
    reply(Welcome{.version = 2});
    EXPECT_EQ(errno_of([&] { return client.get(); }), EPROTONOSUPPORT);
}

TEST_F(Wire, ARemoveThatTookEffectBeforeACrashSucceeds) {
    const Client client = connect();
    auto removed = std::async(std::launch::async, [&] { client.remove("a"); });
    expect<Remove>();
    peer.reset();
    welcome();
    expect<Remove>();
    reply(Failure{.code = ENOENT});
    EXPECT_NO_THROW(removed.get());
}

}  // namespace
}  // namespace pinmem::test
