// Evictable slices in daemon/core: they cause no refusal, and go only when they must.
#include <gtest/gtest.h>

#include <random>

#include "tests/support/testing.hpp"
#include "tests/unit/books_fixture.hpp"

namespace pinmem::test::eviction_tests {
namespace {

using config::AccountKind;
using Ids = std::vector<core::LeaseId>;
using Who = std::shared_ptr<const core::Owner>;

class Evictable : public Books {
protected:
    Evictable() { fill(64 * kMiB); }

    core::Request named(const Who& who, const std::string& name, uint64_t bytes) {
        core::Request asked = request(who, bytes);
        asked.naming = {.name = name, .mode = 0644, .persistent = true, .evictable = true};
        asked.name_owner = who->identity.uid;
        return asked;
    }
    core::Outcome answer(core::Request asked) {
        books.submit(std::move(asked));
        return only(run());
    }
    core::LeaseId in_use(const Who& who, const std::string& name, uint64_t mib) {
        const core::LeaseId id = answer(named(who, name, mib * kMiB)).lease;
        must(books.names().publish(*who, id, "", now));
        return id;
    }
    core::LeaseId let_go(core::LeaseId id) {
        books.set_idle(id, true, now += core::Milliseconds(1));
        return id;
    }
    core::LeaseId idle(const std::string& name, uint64_t mib) {
        return let_go(in_use(first_, name, mib));
    }
    core::Request opening(const Who& who, const std::string& name) {
        core::Request asked = named(who, name, 0);
        asked.verb = core::Request::Verb::kOpen;
        asked.writable = false;
        asked.name_owner = 1;
        return asked;
    }

    Who first_ = owner(1, 1, "/job1");
    Who second_ = owner(2, 1, "/job2");  // of the same user
    Who stranger_ = owner(3, 3, "/job3");
};

TEST_F(Evictable, LeastRecentlyUsedGoesAndOnlyWhenARequestNeedsIt) {
    const Ids all = {idle("a", 16), idle("b", 16), idle("c", 16)};
    let_go(answer(opening(first_, "a")).lease);
    EXPECT_EQ(code(get(9, 16 * kMiB)), 0);
    EXPECT_EQ(evicted, Ids{});
    EXPECT_EQ(code(get(9, 18 * kMiB)), 0);
    EXPECT_EQ(evicted, (Ids{all[1], all[2]}));
    EXPECT_EQ(code(answer(opening(first_, "b"))), ENOENT);
    EXPECT_EQ(answer(opening(first_, "a")).lease, all[0]);
}

TEST_F(Evictable, NoneGoesForARequestThatIsRefusedAnyway) {
    idle("idle", 16);
    in_use(first_, "mapped", 32);
    EXPECT_CONTAINS(get(9, 34 * kMiB).refusal->error.message, "of which 32 MiB is leased");
    ask(9, 34 * kMiB, 1000);
    EXPECT_TRUE(run().empty());
    EXPECT_EQ(evicted, Ids{});
}

TEST_F(Evictable, WaiterIsServedOnceOneBecomesIdle) {
    const core::LeaseId id = in_use(first_, "a", 48);
    ask(9, 32 * kMiB, 1000);
    EXPECT_TRUE(run().empty());
    let_go(id);
    EXPECT_EQ(code(only(run())), 0);
    EXPECT_EQ(evicted, Ids{id});
}

TEST_F(Evictable, FreeBytesOfAnotherNodeComeBeforeAnEviction) {
    idle("a", 64);
    fill(32 * kMiB, 1);
    EXPECT_EQ(by_pool(get(9, 32 * kMiB, {.node = 0})), (Sizes{0, 32}));
    EXPECT_EQ(evicted, Ids{});
}

TEST_F(Evictable, FreeBytesOfAnotherNodeAlsoSpareASecondEviction) {
    const Ids all = {idle("a", 32), idle("b", 32)};
    fill(32 * kMiB, 1);
    EXPECT_EQ(by_pool(get(9, 64 * kMiB, {.node = 0})), (Sizes{32, 32}));
    EXPECT_EQ(evicted, Ids{all[0]});
}

TEST_F(Evictable, LeastRecentlyUsedGoesFirstOnWhicheverNode) {
    const core::LeaseId older = idle("older", 64);
    fill(32 * kMiB, 1);
    idle("newer", 32);
    EXPECT_EQ(by_pool(get(9, 2 * kMiB, {.node = 1})), (Sizes{2, 0}));
    EXPECT_EQ(evicted, Ids{older});
}

TEST_F(Evictable, OnlyThoseOfThePoolThatIsShortGo) {
    idle("older", 64);
    fill(32 * kMiB, 1);
    const core::LeaseId newer = idle("newer", 32);
    EXPECT_EQ(code(get(9, 2 * kMiB, {.node = 1, .strict = true})), 0);
    EXPECT_EQ(evicted, Ids{newer});
}

TEST_F(Evictable, TheyMakeWayUnderAQuotaForSlicesAndCharges) {
    let_go(in_use(stranger_, "another's", 8));
    limit(AccountKind::kUser, "1", 32 * kMiB);
    const Ids own = {idle("a", 16), idle("b", 16)};
    EXPECT_EQ(first_->user()->used, 0U);
    EXPECT_EQ(code(answer(request(first_, 16 * kMiB))), 0);
    EXPECT_EQ(evicted, Ids{own[0]});

    core::Request charge = request(first_, kMiB);
    charge.verb = core::Request::Verb::kCharge;
    EXPECT_EQ(code(answer(charge)), 0);
    EXPECT_EQ(evicted, own);
}

TEST_F(Evictable, TheyMakeWayUnderTheLimitOnExtentsAndAreOutsideThePersistentCap) {
    accounts.configure({.limits = {.extents = 2, .persistent = {2 * kMiB}}});
    const Ids all = {idle("a", 4), idle("b", 4), idle("c", 4)};
    EXPECT_EQ(evicted, Ids{all[0]});
}

TEST_F(Evictable, LoweredQuotaOrPoolTakesThem) {
    const Ids all = {idle("a", 16), idle("b", 16), idle("c", 16)};
    limit(AccountKind::kUser, "1", 32 * kMiB);
    run();
    EXPECT_EQ(evicted, Ids{all[0]});
    resize(0, 20 * kMiB);
    run();
    EXPECT_EQ(evicted, (Ids{all[0], all[1]}));
    EXPECT_EQ(pool().capacity(), 20 * kMiB);
}

TEST_F(Evictable, IdleOneSitsInGuaranteedBytesButCannotBeReopenedThere) {
    const core::LeaseId id = idle("a", 32);
    accounts.set_guarantee({AccountKind::kUser, "9", "9", {48 * kMiB}});
    const core::LeaseId other = get(8, 16 * kMiB).lease;
    EXPECT_EQ(evicted, Ids{});
    end(other);
    for (const Who& who : {first_, stranger_}) {
        EXPECT_CONTAINS(answer(opening(who, "a")).refusal->error.message,
                        "all but 16 MiB of the free bytes are guaranteed to others");
    }
    EXPECT_EQ(code(answer(named(first_, "b", 18 * kMiB))), ENOSPC);

    core::Request patient = opening(stranger_, "a");
    patient.deadline = now + std::chrono::hours(1);
    books.submit(patient);
    EXPECT_TRUE(run().empty());
    accounts.unset_guarantee({AccountKind::kUser, "9"});
    EXPECT_EQ(only(run()).lease, id);
}

TEST_F(Evictable, ItsUsersNextJobTakesItOverUnderItsOwnQuotaAndGuarantee) {
    const core::LeaseId id = idle("a", 32);
    const core::Lease& lease = *books.leases().find(id);
    let_go(answer(opening(stranger_, "a")).lease);
    EXPECT_EQ(lease.owner, first_);

    accounts.set_guarantee({AccountKind::kCgroup, "/job2", "/job2", {64 * kMiB}});
    limit(AccountKind::kCgroup, "/job2", 16 * kMiB);
    EXPECT_EQ(code(answer(opening(second_, "a"))), EDQUOT);
    limit(AccountKind::kCgroup, "/job2", 64 * kMiB);
    EXPECT_EQ(answer(opening(second_, "a")).lease, id);
    EXPECT_EQ(second_->guarantee->used, 32 * kMiB);
    EXPECT_EQ(first_->accounts.back()->used + pool().evictable(), 0U);
    EXPECT_EQ(code(answer(opening(first_, "a"))), 0) << "one that is in use is simply shared";
}

// The model knows only of what is in use: idle slices must never show in an answer.
TEST_F(Evictable, RandomWorkIsAnsweredAsIfIdleOnesWereNotThere) {
    constexpr uint64_t kQuota = 40 * kMiB;
    limit(AccountKind::kUser, "1", kQuota);
    std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): to be repeatable
    std::map<core::LeaseId, std::pair<Who, uint64_t>> used;
    for (int step = 0; step < 1000 && !HasFailure(); ++step) {
        if (!used.empty() && random() % 2 == 0) {
            const core::LeaseId id =
                used.extract(std::next(used.begin(), static_cast<int>(random() % used.size())))
                    .key();
            books.leases().find(id)->naming ? void(let_go(id)) : end(id);
            continue;
        }
        const Who& who = random() % 2 == 0 ? first_ : stranger_;
        const uint64_t bytes = (1 + random() % 12) * 2 * kMiB;
        uint64_t all = bytes;
        uint64_t own = bytes;
        for (const auto& [id, use] : used) {
            all += use.second;
            own += use.first == first_ ? use.second : 0;
        }
        const bool anonymous = random() % 3 == 0;
        const core::Outcome outcome =
            answer(anonymous ? request(who, bytes) : named(who, concat(bytes), bytes));
        if (used.contains(outcome.lease)) continue;
        EXPECT_EQ(code(outcome), who == first_ && own > kQuota ? EDQUOT
                                 : all > 64 * kMiB             ? ENOSPC
                                                               : 0);
        if (outcome.refusal) continue;
        if (outcome.created && !anonymous)
            must(books.names().publish(*who, outcome.lease, "", now));
        used[outcome.lease] = {who, bytes};
        for (const auto& [id, use] : used) EXPECT_NE(books.leases().find(id), nullptr);
        EXPECT_EQ(pool().leased() - pool().evictable(), all);
        EXPECT_LE(first_->user()->used + first_->user()->count(core::Resource::kEvictableBytes),
                  kQuota);
    }
    EXPECT_GT(evicted.size(), 50U);
}

}  // namespace
}  // namespace pinmem::test::eviction_tests
