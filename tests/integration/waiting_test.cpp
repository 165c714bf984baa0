// Acquires that wait for other clients to release.
#include <set>

#include "tests/integration/clients.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test::waiting_tests {
namespace {

constexpr size_t kPool = 16 * kMiB;

protocol::Acquire patient(size_t bytes) {
    return {.bytes = bytes, .timeout_ms = protocol::kWaitForever};
}

class Waiting : public testing::Test {
protected:
    explicit Waiting(const std::string& quotas = "")
        : daemon_({.config = pool_toml("16M") + quotas}) {}

    // A new connection whose request is in the queue.
    RawClient waiter(const protocol::Acquire& request) const {
        RawClient raw = daemon_.connect();
        start_waiting(raw, request);
        return raw;
    }

    Daemon daemon_;
    Client client_{daemon_};
};

TEST_F(Waiting, IsNotTheDefault) {
    const Slice all = client_.acquire(kPool);
    const Result<Slice> refused = client_.try_acquire(1);
    EXPECT_EQ(error_of(refused), ENOSPC);
    EXPECT_CONTAINS(message_of(refused), "16 MiB");
}

TEST_F(Waiting, EndsWhenAnotherClientReleases) {
    Slice all = client_.acquire_filled(kPool, 'a');
    RawClient waiting = waiter(patient(kPool));
    all.release();
    const RawSlice slice = must(waiting.receive_slice());
    EXPECT_TRUE(is_all(Mapping(slice).bytes(), 0));
}

TEST_F(Waiting, EndsWhenAnotherClientIsKilled) {
    Child holder([&](Link& parent) {
        const Slice all = client_.acquire(kPool);
        parent.meet_and_stay();
    });
    holder.meet();
    RawClient waiting = waiter(patient(kPool));
    holder.kill();
    EXPECT_EQ(must(waiting.receive_slice()).grant.bytes, kPool);
}

TEST_F(Waiting, TimesOutNoSoonerThanAskedAndLeavesNoCharge) {
    const Slice most = client_.acquire(kPool - kHugePage);
    const auto start = std::chrono::steady_clock::now();
    EXPECT_EQ(error_of(client_.try_acquire(2 * kHugePage, {.timeout_ms = 100})), ETIMEDOUT);
    EXPECT_GE(std::chrono::steady_clock::now() - start, Duration(100));
    EXPECT_EQ(client_.stats().process_bytes, kPool - kHugePage);
    EXPECT_EQ(error_of(client_.try_acquire(kHugePage)), 0);
}

TEST_F(Waiting, RequestLargerThanThePoolsFailsAtOnce) {
    EXPECT_EQ(error_of(daemon_.connect().acquire(patient(kPool + 1))), ENOSPC);
}

TEST_F(Waiting, IsServedInOrder) {
    Slice all = client_.acquire(kPool);
    std::vector<RawClient> queue;
    while (queue.size() < 5) queue.push_back(waiter(patient(kPool)));
    all.release();
    for (size_t turn = 0; turn < queue.size(); ++turn) {
        RawSlice slice = must(queue[turn].receive_slice());
        for (size_t later = turn + 1; later < queue.size(); ++later) {
            EXPECT_FALSE(queue[later].has_input()) << later << " overtook " << turn;
        }
        EXPECT_TRUE(must(queue[turn].release(slice)));
    }
}

TEST_F(Waiting, LargeRequestIsNotStarvedBySmallOnes) {
    Slice half = client_.acquire(kPool / 2);
    RawClient large = waiter(patient(kPool));
    RawClient small = waiter(patient(kHugePage));
    EXPECT_EQ(error_of(client_.try_acquire(kHugePage)), ENOSPC);
    EXPECT_FALSE(small.has_input());
    half.release();
    RawSlice slice = must(large.receive_slice());
    EXPECT_FALSE(small.has_input());
    must(large.release(slice));
    EXPECT_EQ(error_of(small.receive_slice()), 0);
}

TEST_F(Waiting, NextInLineIsServedWhenTheFirstTimesOut) {
    const Slice half = client_.acquire(kPool / 2);
    RawClient both = daemon_.connect();
    const auto start = std::chrono::steady_clock::now();
    both.send(protocol::Acquire{.bytes = kPool, .timeout_ms = 100});
    both.send(patient(kHugePage));
    const int earlier = error_of(both.receive_slice());
    EXPECT_GE(std::chrono::steady_clock::now() - start, Duration(100));
    EXPECT_EQ((std::set{earlier, error_of(both.receive_slice())}), (std::set{0, ETIMEDOUT}));
}

TEST_F(Waiting, NextInLineIsServedWhenTheFirstHangsUp) {
    const Slice half = client_.acquire(kPool / 2);
    RawClient first = waiter(patient(kPool));
    RawClient second = waiter(patient(kHugePage));
    first.close();
    const RawSlice slice = must(second.receive_slice());
    EXPECT_EQ(daemon_.stats().process_used, kPool / 2 + kHugePage);
}

TEST_F(Waiting, NextInLineIsServedWhenTheFirstCancels) {
    const Slice half = client_.acquire(kPool / 2);
    RawClient first = daemon_.connect();
    const uint64_t request = start_waiting(first, patient(kPool));
    RawClient second = waiter(patient(kHugePage));
    first.send_bytes(protocol::encode(request, protocol::Cancel{}));
    EXPECT_EQ(error_of(first.receive_slice()), ECANCELED);
    EXPECT_EQ(error_of(second.receive_slice()), 0);
}

TEST_F(Waiting, CancelReachesOnlyRequestsOfItsOwnConnection) {
    Slice all = client_.acquire(kPool);
    RawClient waiting = daemon_.connect();
    const uint64_t request = start_waiting(waiting, patient(kPool));
    RawClient other = daemon_.connect();
    other.send_bytes(protocol::encode(request, protocol::Cancel{}));
    other.stats();
    all.release();
    EXPECT_EQ(error_of(waiting.receive_slice()), 0);
}

TEST_F(Waiting, RequestFailsWhenThePoolShrinksBelowIt) {
    const Slice held = client_.acquire(kHugePage);
    RawClient waiting = waiter(patient(kPool));
    daemon_.write_config(pool_toml("8M"));
    daemon_.process().signal(SIGHUP);
    EXPECT_EQ(error_of(waiting.receive_slice()), ENOSPC);
}

TEST_F(Waiting, EndsWhenThePoolGrows) {
    const Slice all = client_.acquire(kPool);
    RawClient waiting = waiter(patient(kPool));
    daemon_.write_config(pool_toml("32M"));
    daemon_.process().signal(SIGHUP);
    EXPECT_EQ(error_of(waiting.receive_slice()), 0);
}

class WaitingOnAQuota : public Waiting {
protected:
    WaitingOnAQuota() : Waiting("[quota.default]\nprocess = '8M'\n") {}
};

TEST_F(WaitingOnAQuota, RequestLargerThanTheQuotaFailsAtOnce) {
    EXPECT_EQ(error_of(daemon_.connect().acquire(patient(10 * kMiB))), EDQUOT);
}

TEST_F(WaitingOnAQuota, HoldsUpNobodyElse) {
    Slice quota = client_.acquire(8 * kMiB);
    RawClient waiting = waiter(patient(8 * kMiB));
    EXPECT_EQ(in_child([&] { client_.acquire(8 * kMiB).release(); }), 0);
    EXPECT_FALSE(waiting.has_input());
    quota.release();
    EXPECT_EQ(error_of(waiting.receive_slice()), 0);
}

TEST_F(WaitingOnAQuota, TimesOutWithTheQuotasFigures) {
    const Slice held = client_.acquire(6 * kMiB);
    const auto failure = must(daemon_.connect().call<protocol::Failure>(
        protocol::Acquire{.bytes = 4 * kMiB, .timeout_ms = 20}));
    EXPECT_EQ(failure.code, ETIMEDOUT);
    EXPECT_EQ(failure.requested, 4 * kMiB);
    EXPECT_EQ(failure.used, 6 * kMiB);
    EXPECT_EQ(failure.limit, 8 * kMiB);
}

TEST_F(WaitingOnAQuota, EndsWhenTheQuotaIsRaised) {
    const Slice quota = client_.acquire(8 * kMiB);
    RawClient waiting = waiter(patient(4 * kMiB));
    daemon_.write_config(pool_toml("16M") + "[quota.default]\nprocess = '12M'\n");
    daemon_.process().signal(SIGHUP);
    EXPECT_EQ(error_of(waiting.receive_slice()), 0);
}

TEST(WaitingForStock, RequestDuringTheFirstFillSucceedsWithoutATimeout) {
    const Daemon daemon({.config = pool_toml("128M"), .start = DaemonOptions::Start::kServing});
    EXPECT_EQ(error_of(Client(daemon).try_acquire(128 * kMiB)), 0);
}

}  // namespace
}  // namespace pinmem::test::waiting_tests
