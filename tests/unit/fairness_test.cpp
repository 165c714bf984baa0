// How daemon/core keeps users apart: guarantees, refill debt, and the limit on holding others up.
#include <gtest/gtest.h>

#include "tests/support/testing.hpp"
#include "tests/unit/books_fixture.hpp"

namespace pinmem::test::fairness_tests {
namespace {

using config::AccountKind;
using core::Milliseconds;
using std::chrono::seconds;

constexpr int kHour = 3'600'000;

class Guarantees : public Books {
protected:
    Guarantees() { fill(64 * kMiB); }
    void guarantee(AccountKind kind, const std::string& key, uint64_t mib) {
        accounts.set_guarantee({kind, key, key, {mib * kMiB}});
    }
    const core::Guarantee& of(AccountKind kind, const std::string& key) {
        return *accounts.guarantees().find({kind, key});
    }
    uint64_t shortfall(const std::string& uid) {
        return accounts.guarantees().shortfall(of(AccountKind::kUser, uid), pools.available(false));
    }
};

TEST_F(Guarantees, UnusedBytesAreRefusedToEverybodyElse) {
    guarantee(AccountKind::kUser, "1", 48);
    EXPECT_CONTAINS(get(2, 18 * kMiB).refusal->error.message,
                    "48 MiB is guaranteed to others (see pinmemctl guarantee");
    EXPECT_EQ(code(get(2, 10 * kMiB)), 0);
    EXPECT_EQ(code(get(1, 54 * kMiB)), 0);
}

TEST_F(Guarantees, RequestWithinOneWaitsBehindNobody) {
    guarantee(AccountKind::kUser, "1", 16);
    const core::LeaseId all = get(2, 48 * kMiB).lease;
    ask(3, 48 * kMiB, kHour);
    ask(1, 32 * kMiB, kHour);  // not even behind its own user
    EXPECT_TRUE(run().empty());
    const uint64_t within = ask(1, 16 * kMiB);
    const core::Outcome served = only(step());
    EXPECT_EQ(std::tuple(served.request.caller.request, code(served)), std::tuple(within, 0));

    // It is first for the refill too.
    end(all);
    end(served.lease);
    step();
    const uint64_t late = ask(1, 16 * kMiB);
    EXPECT_EQ(run().at(0).request.caller.request, late);
}

TEST_F(Guarantees, NewOneTakesNothingFromLeasesOrOlderOnesAndIsMetAsLeasesEnd) {
    guarantee(AccountKind::kUser, "1", 16);
    const core::LeaseId lease = get(3, 40 * kMiB).lease;
    guarantee(AccountKind::kUser, "2", 32);
    EXPECT_EQ(std::tuple(shortfall("1"), shortfall("2")), std::tuple(0U, 24 * kMiB));
    guarantee(AccountKind::kUser, "1", 14);
    EXPECT_EQ(shortfall("1"), 0U);
    EXPECT_EQ(code(get(2, 12 * kMiB)), ENOSPC);
    EXPECT_EQ(code(get(3, 2 * kMiB)), ENOSPC);
    ask(3, 22 * kMiB, kHour);
    const uint64_t guaranteed = ask(2, 32 * kMiB, kHour);
    EXPECT_TRUE(run().empty());
    end(lease);
    EXPECT_EQ(only(run()).request.caller.request, guaranteed);
    EXPECT_EQ(code(get(1, 14 * kMiB)), 0);
}

TEST_F(Guarantees, CountOnceOverAllPoolsAndAllTheCgroupsThatTheyMatch) {
    fill(64 * kMiB, 1);
    guarantee(AccountKind::kCgroup, "/a/job_*|/a/sX", 100);
    for (const char* cgroup : {"/a/job_1/step", "/a/job_2", "/a/sX"}) {
        books.submit(request(owner(1, 1, cgroup), 30 * kMiB));
    }
    EXPECT_EQ(run().size(), 3U);
    EXPECT_EQ(of(AccountKind::kCgroup, "/a/job_*|/a/sX").used, 90 * kMiB);
    EXPECT_EQ(code(get(2, 30 * kMiB)), ENOSPC);
    EXPECT_EQ(code(get(2, 28 * kMiB)), 0);
}

TEST_F(Guarantees, LeaseDrawsOnTheMostSpecificAndFollowsTheRules) {
    const std::vector<core::AccountKey> keys = {
        {AccountKind::kTenant, "t"},    {AccountKind::kCgroup, "/a/b"},
        {AccountKind::kCgroup, "/a/*"}, {AccountKind::kCgroup, "/a"},
        {AccountKind::kUser, "7"},      {AccountKind::kGroup, "7"}};
    books.submit(request(owner(1, 7, "/a/b/c", "t"), 2 * kMiB));
    books.submit(request(owner(2, 7, "/a/b/c"), 4 * kMiB));
    run();
    for (const auto& [kind, key] : keys) guarantee(kind, key, 8);
    // A tenant draws on no user's or group's.
    for (size_t i = 0; const uint64_t mib : {2, 6, 6, 6, 4, 4}) {
        EXPECT_EQ(of(keys[i].first, keys[i].second).used, mib * kMiB) << i;
        accounts.unset_guarantee(keys[i++]);
    }
}

TEST_F(Guarantees, QuotaThatCanDefeatOneIsFound) {
    guarantee(AccountKind::kCgroup, "/a/job", 32);
    const auto obstacle = [&] {
        const core::Account* found = accounts.obstacle_to(of(AccountKind::kCgroup, "/a/job"));
        return found != nullptr ? found->key : "";
    };
    limit(AccountKind::kCgroup, "/a/job", 32 * kMiB);
    limit(AccountKind::kUser, "default", 64 * kMiB);
    limit(AccountKind::kUser, "7", 16 * kMiB);
    EXPECT_EQ(obstacle(), "");
    {
        const auto client = owner(1, 7, "/a/job");
        EXPECT_EQ(obstacle(), "7");
    }
    limit(AccountKind::kCgroup, "/", kGiB);  // which others' charges can fill
    EXPECT_EQ(obstacle(), "/");
}

using HoldingUp = Guarantees;

TEST_F(HoldingUp, EndsAfterTenSecondsAndTheWaiterKeepsItsPlace) {
    const core::LeaseId first = get(1, 32 * kMiB).lease;
    const uint64_t large = ask(2, 64 * kMiB, kHour);
    const uint64_t small = ask(3, 2 * kMiB, kHour);
    EXPECT_TRUE(run().empty());
    EXPECT_EQ(books.next_deadline(), now + seconds(10));
    now += seconds(10);
    const core::Outcome passed = only(run());
    EXPECT_EQ(passed.request.caller.request, small);

    ask(4, 64 * kMiB, kHour);
    end(first);
    end(passed.lease);
    EXPECT_EQ(only(run()).request.caller.request, large);
}

TEST_F(HoldingUp, IsNotProlongedByAskingAgain) {
    get(1, 32 * kMiB);
    // A period from before a reload does not count.
    accounts.configure({.limits = {.hold_up_ms = kUnlimited}});
    ask(2, 64 * kMiB, 1);
    run();
    now += seconds(1);
    run();
    accounts.configure({.limits = {.hold_up_ms = 4000}});
    std::string passes;
    for (int second = 0; second < 12; ++second, now += seconds(1)) {
        ask(2, 64 * kMiB, kHour);
        const core::Outcome other = get(3, 2 * kMiB);
        passes += other.refusal ? '-' : '+';
        if (!other.refusal) end(other.lease);
    }
    EXPECT_EQ(passes, "----++++----");
}

class RefillDebt : public Books {
protected:
    RefillDebt() { fill(256 * kMiB); }

    // User 1 acquires and releases far faster than pages are zeroed. Returns the least that was
    // ready.
    uint64_t churn() {
        uint64_t least = pool().ready();
        for (int round = 0; round < 200; ++round) {
            ask(1, 8 * kMiB);
            std::vector<core::Outcome> outcomes = step();
            for (; outcomes.empty(); outcomes = step()) {
                finish(jobs.at(0));
                jobs.pop_front();
            }
            EXPECT_EQ(code(outcomes[0]), 0);
            end(outcomes[0].lease);
            least = std::min(least, pool().ready());
        }
        return least;
    }
};

TEST_F(RefillDebt, SmallQuotaCannotEmptyTheStock) {
    limit(AccountKind::kUser, "1", 8 * kMiB);
    EXPECT_GE(churn(), 192 * kMiB);
    ask(2, 16 * kMiB);
    EXPECT_FALSE(only(step()).request.waited);
}

TEST_F(RefillDebt, LoneUserMayUseAllOfTheStockAndLeavesAQuarterToOthers) {
    EXPECT_LT(churn(), 16 * kMiB);
    run();
    EXPECT_EQ(owner(1, 1)->user()->debt, 0U);
    get(2, 2 * kMiB);
    // Less the tail of the one extent that it may have trimmed.
    EXPECT_GE(churn(), (62 - 24) * kMiB);
}

TEST_F(RefillDebt, PacedRequestNeverFailsForThat) {
    limit(AccountKind::kUser, "1", 8 * kMiB);
    get(2, 200 * kMiB);
    churn();
    ask(1, 8 * kMiB, 1);
    ASSERT_TRUE(step().empty());
    ask(2, 50 * kMiB);
    EXPECT_EQ(code(only(step())), ENOSPC);
    now += seconds(1);
    const core::Outcome paced = only(run());
    EXPECT_TRUE(paced.request.paced && !paced.refusal);
}

TEST_F(RefillDebt, ForBytesThatWentMissingIsForgiven) {
    limit(AccountKind::kUser, "1", 8 * kMiB);
    churn();
    ask(1, 8 * kMiB);
    std::vector<core::Outcome> outcomes;
    while ((outcomes = step()).empty()) {
        ASSERT_FALSE(jobs.empty());
        for (const Job& job : std::exchange(jobs, {})) finish(job, false);
    }
    EXPECT_EQ(code(outcomes[0]), 0);
}

TEST_F(Books, RefusalPointsAtIdleNames) {
    fill(64 * kMiB);
    core::Request asked = request(owner(1), 48 * kMiB);
    asked.naming = {.name = "model", .persistent = true};
    asked.name_owner = 1000;
    books.submit(asked);
    const core::LeaseId id = only(run()).lease;
    must(books.names().publish(*asked.owner, id, "", now));
    EXPECT_CONTAINS(get(2, 32 * kMiB).refusal->error.message, "48 MiB is leased (release memory");
    unmapped.insert(id);
    EXPECT_CONTAINS(get(2, 32 * kMiB).refusal->error.message,
                    "(48 MiB of it in idle named slices) (see pinmemctl list slices");
}

TEST(Waiters, PassVisitsOnlyThoseThatCouldMove) {
    const core::Account account;
    core::Waiters waiters;
    for (uint64_t bytes = 1000; bytes > 0; --bytes) waiters.add({.bytes = bytes});
    std::vector<core::Outcome> outcomes;
    unsigned looks = 0;
    const auto pass = [&](uint64_t room) {
        looks = 0;
        waiters.pass(
            {}, [&](const core::Gate&) { return ++looks, room; },
            [&](core::Waiter& waiter) -> std::optional<core::Outcome> {
                waiter.rest = {{.account = &account}, waiter.request.bytes};
                if (waiter.request.bytes > room) return std::nullopt;
                room -= waiter.request.bytes;
                return core::Outcome{waiter.request};
            },
            outcomes);
    };
    pass(0);
    pass(0);
    EXPECT_EQ(looks, 1U);
    pass(1000);
    EXPECT_EQ(looks, 0U);
    waiters.stir({.account = &account});
    pass(999);
    EXPECT_LT(looks, 5U);
    EXPECT_EQ(outcomes.at(0).request.bytes, 999U);
}

}  // namespace
}  // namespace pinmem::test::fairness_tests
