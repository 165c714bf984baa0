// What a slice holds when it is handed out, and how long its lease lasts.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <random>

#include "common/files.hpp"
#include "tests/integration/clients.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test::lease_tests {
namespace {

constexpr size_t kPool = 32 * kMiB;
constexpr size_t kSlice = 6 * kMiB;

class Lease : public testing::Test {
protected:
    // A child that holds kSlice bytes of 'a' when it meets its parent, and then does `then`.
    Child::Body holder(const std::function<void(Link&, Slice&)>& then) const {
        return [this, then](Link& parent) {
            const Client client(daemon_);
            Slice slice = client.acquire_filled(kSlice, 'a');
            parent.meet();
            then(parent, slice);
        };
    }

    Daemon daemon_{{.config = pool_toml("32M")}};
};

TEST_F(Lease, EverySliceIsResidentAndZeroAfterThePoolWasDirtied) {
    const Client client(daemon_);
    client.acquire_filled(kPool, 'x').release();
    std::mt19937 random(1);
    for (int round = 0; round < 40; ++round) {
        const size_t size = 1 + random() % kPool;
        SCOPED_TRACE(size);
        const Slice slice = client.acquire(size);
        ASSERT_EQ(slice.bytes().size(), round_up(size, kHugePage));
        ASSERT_TRUE(is_resident(slice.bytes()));
        ASSERT_TRUE(is_all(slice.bytes(), 0));
        fill(slice.bytes(), 'x');
    }
}

TEST_F(Lease, SlicesShareNoPage) {
    const Client client(daemon_);
    std::vector<Slice> slices;
    for (const size_t pages : {1, 3, 2, 5, 1, 4}) {
        const auto mark = static_cast<char>('a' + slices.size());
        slices.push_back(client.acquire_filled(pages * kHugePage, mark));
    }
    EXPECT_EQ(daemon_.stats().leased, kPool);
    for (size_t i = 0; i < slices.size(); ++i) {
        EXPECT_TRUE(is_all(slices[i].bytes(), static_cast<char>('a' + i))) << i;
    }
}

TEST_F(Lease, ExtentsHaveTheirPagesAndNoByteBeyondTheSlice) {
    RawClient client = daemon_.connect();
    const RawSlice slice = must(client.acquire({.bytes = 7 * kHugePage}));
    uint64_t total = 0;
    for (size_t i = 0; i < slice.fds.size(); ++i) {
        struct stat file {};
        ASSERT_EQ(::fstat(slice.fds[i].get(), &file), 0);
        EXPECT_EQ(file.st_size, slice.grant.extents[i].bytes);
        EXPECT_EQ(file.st_blocks * 512, file.st_size);
        EXPECT_EQ(file.st_mode & 0777U, 0600U);
        total += file.st_size;
    }
    EXPECT_EQ(total, 7 * kHugePage);
}

TEST_F(Lease, ZeroBytesGiveAnEmptySliceEvenFromAFullPool) {
    const Client client(daemon_);
    const Slice all = client.acquire(kPool);
    EXPECT_EQ(client.acquire(0).bytes().size(), 0U);
    EXPECT_EQ(daemon_.stats().leased, kPool);
}

TEST_F(Lease, ReleaseHasRefundedWhenItReturns) {
    const Client client(daemon_);
    for (int round = 0; round < 50; ++round) {
        Slice slice = client.acquire(kHugePage);
        ASSERT_EQ(client.stats().process_bytes, kHugePage);
        slice.release();
        ASSERT_EQ(client.stats().process_bytes, 0U);
    }
}

TEST_F(Lease, AcquireRightAfterReleaseSucceedsOnAFullPool) {
    const Client client(daemon_);
    for (int round = 0; round < 30; ++round) {
        const Result<Slice> all = client.try_acquire(kPool);
        ASSERT_TRUE(all) << "round " << round << ": " << message_of(all);
    }
}

TEST_F(Lease, ExitedClientIsRefunded) {
    Child child(holder([](Link& parent, Slice&) {
        parent.meet();
        ::_exit(0);
    }));
    child.meet();
    EXPECT_EQ(daemon_.stats().user_used, kSlice);
    child.meet();
    EXPECT_EQ(child.wait(), 0);
    daemon_.wait_until_idle();
    EXPECT_EQ(daemon_.stats().user_used, 0U);
}

TEST_F(Lease, KilledClientIsRefunded) {
    Child child(holder([](Link& parent, Slice&) { parent.meet_and_stay(); }));
    child.meet();
    EXPECT_EQ(daemon_.stats().user_used, kSlice);
    child.kill();
    daemon_.wait_until_idle();
    EXPECT_EQ(daemon_.stats().user_used, 0U);
    use_the_rest(daemon_, kPool);
}

TEST_F(Lease, ClientThatExecsIsRefundedWhileItStillRuns) {
    Child child(holder([](Link& parent, Slice&) {
        parent.meet();
        ::execlp("sleep", "sleep", "infinity", nullptr);
    }));
    child.meet();
    EXPECT_EQ(daemon_.stats().leased, kSlice);
    child.meet();
    daemon_.wait_until_idle();
    EXPECT_TRUE(child.running());
}

TEST_F(Lease, ClientThatDiesWithItsGrantUnreadIsRefunded) {
    Child child([&](Link& parent) {
        RawClient client = daemon_.connect();
        client.send(protocol::Acquire{.bytes = kSlice});
        ASSERT_TRUE(client.has_input(kPatience));
        parent.meet_and_stay();
    });
    child.meet();
    EXPECT_EQ(daemon_.stats().leased, kSlice);
    child.kill();
    daemon_.wait_until_idle();
}

TEST_F(Lease, ClientThatIsGoneBeforeItsRequestIsReadIsRefunded) {
    RawClient client = daemon_.connect();
    daemon_.process().suspend();
    client.send(protocol::Acquire{.bytes = kSlice});
    client.close();
    daemon_.process().signal(SIGCONT);
    use_the_rest(daemon_, kPool);
    daemon_.wait_until_idle();
}

TEST_F(Lease, StoppedClientKeepsItsMemory) {
    Child child(holder([](Link& parent, Slice& slice) {
        parent.meet();
        EXPECT_TRUE(is_all(slice.bytes(), 'a'));
    }));
    child.meet();
    child.suspend();
    // This gives the daemon a reason to look for leases that have ended, and time for a sweep.
    EXPECT_EQ(error_of(Client(daemon_).try_acquire(kPool, {.timeout_ms = 1200})), ETIMEDOUT);
    use_the_rest(daemon_, kPool - kSlice);
    EXPECT_EQ(daemon_.stats().leased, kSlice);
    child.signal(SIGCONT);
    child.meet();
    EXPECT_EQ(child.wait(), 0);
}

TEST_F(Lease, SliceOutlivesItsConnection) {
    Client client(daemon_);
    Slice slice = client.acquire_filled(kSlice, 'a');
    client.disconnect();
    use_the_rest(daemon_, kPool - kSlice);
    EXPECT_EQ(daemon_.stats().process_used, kSlice);
    EXPECT_TRUE(is_all(slice.bytes(), 'a'));
    slice.release();
    EXPECT_EQ(daemon_.stats().process_used, 0U);
}

TEST_F(Lease, UnmappingEndsItWithoutAMessage) {
    RawClient client = daemon_.connect();
    RawSlice slice = must(client.acquire({.bytes = kSlice}));
    Mapping mapping(slice);
    slice.fds.clear();
    EXPECT_EQ(client.stats().leased, kSlice);
    mapping.unmap();
    daemon_.wait_until_idle();
}

TEST_F(Lease, ReleaseMessageDoesNotEndALeaseThatIsStillMapped) {
    RawClient client = daemon_.connect();
    RawSlice slice = must(client.acquire({.bytes = kSlice}));
    const Mapping mapping(slice);
    fill(mapping.bytes(), 'a');
    EXPECT_FALSE(must(client.release(slice)));
    use_the_rest(daemon_, kPool - kSlice);
    EXPECT_EQ(client.stats().process_used, kSlice);
    EXPECT_TRUE(is_all(mapping.bytes(), 'a'));
}

TEST_F(Lease, OneMappedExtentKeepsTheWholeSliceCharged) {
    RawClient client = daemon_.connect();
    RawSlice slice = must(client.acquire({.bytes = kPool}));
    ASSERT_GT(slice.fds.size(), 1U);
    Mapping last(slice.fds.back().get(), kHugePage, PROT_READ | PROT_WRITE);
    fill(last.bytes(), 'a');
    EXPECT_FALSE(must(client.release(slice)));
    EXPECT_EQ(client.stats().leased, kPool);
    EXPECT_TRUE(is_all(last.bytes(), 'a'));
    last.unmap();
    daemon_.wait_until_idle();
}

TEST_F(Lease, ForkedChildSharesTheSliceAndKeepsItAlive) {
    Slice slice = Client(daemon_).acquire(kSlice);
    Child child([&](Link& parent) {
        EXPECT_TRUE(slice.has(PINMEM_SLICE_INHERITED));
        fill(slice.bytes(), 'c');
        parent.meet();
        parent.meet();
        EXPECT_TRUE(is_all(slice.bytes(), 'c'));
    });
    child.meet();
    EXPECT_TRUE(is_all(slice.bytes(), 'c'));
    slice.release();
    use_the_rest(daemon_, kPool - kSlice);
    EXPECT_EQ(daemon_.stats().process_used, kSlice);
    child.meet();
    EXPECT_EQ(child.wait(), 0);
    daemon_.wait_until_idle();
}

TEST_F(Lease, ChildThatReleasesAnInheritedSliceLeavesItToItsParent) {
    Slice slice = Client(daemon_).acquire_filled(kSlice, 'a');
    EXPECT_EQ(in_child([&] { slice.release(); }), 0);
    use_the_rest(daemon_, kPool - kSlice);
    EXPECT_TRUE(is_all(slice.bytes(), 'a'));
    EXPECT_EQ(daemon_.stats().process_used, kSlice);
}

TEST_F(Lease, DontForkKeepsTheSliceFromChildren) {
    Slice slice = Client(daemon_).acquire(kSlice, {.flags = PINMEM_DONTFORK});
    char* const address = slice.bytes().data();
    Child child([&](Link& parent) {
        EXPECT_FALSE(contains(must(read_file("/proc/self/maps")),
                              testing::PrintToString(static_cast<void*>(address)).substr(2) + "-"));
        parent.meet();
        parent.meet();
    });
    child.meet();
    slice.release();
    EXPECT_EQ(daemon_.stats().leased, 0U);
    child.meet();
    EXPECT_EQ(child.wait(), 0);
}

TEST_F(Lease, ForkedChildIsChargedForWhatItAcquiresThroughItsParentsClient) {
    const Client client(daemon_);
    const Slice own = client.acquire(kHugePage);
    const auto in_the_child = [&] {
        const Slice slice = client.acquire(kSlice);
        EXPECT_EQ(client.stats().process_bytes, kSlice);
        EXPECT_EQ(client.stats().user_bytes, kSlice + kHugePage);
    };
    EXPECT_EQ(in_child(in_the_child), 0);
    EXPECT_EQ(client.stats().process_bytes, kHugePage);
}

TEST_F(Lease, PinKeptPastReleaseNeverShowsALaterClientsBytes) {
    SKIP_UNLESS_IO_URING();
    const Client client(daemon_);
    Slice slice = client.acquire_filled(kHugePage, 'a');
    const Pin pin(slice.bytes());
    slice.release();
    for (int round = 0; round < 4; ++round) {
        // The pinned page may be missing from the pool.
        const Slice later = client.acquire(kPool - kHugePage, {.timeout_ms = kLongWaitMs});
        ASSERT_TRUE(is_all(later.bytes(), 0));
        fill(later.bytes(), 'b');
        ASSERT_TRUE(is_all(pin.read(), 'a'));
    }
}

TEST(LeaseListing, SliceThatOnlyAChildStillMapsIsShownAsInherited) {
    const Bus bus;
    const Daemon daemon({.config = pool_toml("16M"), .bus = &bus});
    Slice slice = Client(daemon).acquire(kSlice);
    EXPECT_EQ(bus.list("ListSlices").at(0)["State"].text, "held");
    Child child([](Link& parent) { parent.meet_and_stay(); });
    child.meet();
    slice.release();
    EXPECT_EQ(bus.list("ListSlices").at(0)["State"].text, "inherited");
    EXPECT_EQ(bus.property("LeasedBytes").number, kSlice);
    child.kill();
    EXPECT_EVENTUALLY(bus.list("ListSlices").empty());
}

TEST(LargeSlice, UnprivilegedClientThatMayLockNothingGetsAGibibyte) {
    SKIP_UNLESS_HUGEPAGES();
    const Daemon daemon({.config = pool_toml("1G")});
    const auto unprivileged = [&] {
        set_limit(RLIMIT_MEMLOCK, 0);
        const Slice slice = Client(daemon).acquire(kGiB);
        ASSERT_EQ(slice.bytes().size(), kGiB);
        EXPECT_TRUE(slice.has(PINMEM_SLICE_LOCKED));
        EXPECT_TRUE(is_resident(slice.bytes()));
        for (size_t at = 0; at < kGiB; at += kHugePage) ASSERT_EQ(slice.bytes()[at]++, 0);
    };
    EXPECT_EQ(in_child(unprivileged, kNobody), 0);
}

TEST(LargeSlice, OfMoreExtentsThanTheClientMayHaveFdsIsOneRange) {
    constexpr size_t kFdLimit = 64;
    constexpr size_t kEach = 17;  // the daemon would merge any more of one size
    constexpr size_t kAll = kEach * (2 + 4 + 8 + 16) * kMiB;
    const Daemon daemon({.config = pool_toml(concat(kAll))});
    const Client client(daemon);
    std::vector<Slice> slices;
    for (const size_t size : {16 * kMiB, 8 * kMiB, 4 * kMiB, 2 * kMiB}) {
        for (size_t i = 0; i < kEach; ++i) slices.push_back(client.acquire(size));
    }
    // Each comes back as an extent of its own, since there is nothing to add it to.
    for (; !slices.empty(); daemon.wait_until_filled()) slices.pop_back();

    const auto limited = [&] {
        set_limit(RLIMIT_NOFILE, kFdLimit);
        const Slice slice = client.acquire(kAll);
        EXPECT_GT(slice.info().extent_count, kFdLimit);
        EXPECT_TRUE(is_resident(slice.bytes()));
        for (size_t at = 0; at < kAll; at += kHugePage) ASSERT_EQ(slice.bytes()[at]++, 0);
    };
    EXPECT_EQ(in_child(limited), 0);
}

TEST(SliceInBatches, ClientThatDiesBetweenThemIsRefunded) {
    // This limit makes each extent a batch.
    const Daemon daemon({.config = pool_toml("32M") + "[limits]\nunread_fds = 1\n"});
    Child child([&](Link& parent) {
        RawClient raw = daemon.connect();
        // It drops the first batch, which must not end a lease that is still being sent.
        const auto grant = must(raw.call<protocol::Grant>(protocol::Acquire{.bytes = kPool}));
        parent.send_number(static_cast<int64_t>(grant.extent_count - grant.extents.size()));
        parent.meet_and_stay();
    });
    EXPECT_GT(child.receive_number(), 0);
    EXPECT_EQ(daemon.stats().leased, kPool);
    child.kill();
    daemon.wait_until_idle();
    EXPECT_EQ(daemon.stats().user_used, 0U);
}

}  // namespace
}  // namespace pinmem::test::lease_tests
