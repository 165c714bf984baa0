// daemon/core against a reference model, under seeded random work and faults.
//
// The model knows nothing of extents, stock or routes. It keeps the list of who holds how much and
// of who still waits, and from those alone says what each answer may be.
#include <gtest/gtest.h>

#include <random>

#include "tests/support/books_driver.hpp"

namespace pinmem::test {
namespace {

using config::AccountKind;

constexpr uint64_t kPage = 2 * kMiB;
constexpr uint32_t kProcesses = 6;
constexpr int kSteps = 1500;

uint32_t uid_of(uint32_t pid) {
    return 1000 + pid % 3;
}

std::string cgroup_of(uint32_t pid) {
    return concat("/jobs/job", pid % 2, "/step", pid);
}

std::string tenant_of(uint32_t pid) {
    return pid == kProcesses ? "pod" : "";
}

// The accounts that cover a process, worked out apart from the daemon's code.
std::vector<core::AccountKey> keys_of(uint32_t pid) {
    return {{AccountKind::kProcess, concat(pid, ":0")},
            tenant_of(pid).empty() ? core::AccountKey{AccountKind::kUser, concat(uid_of(pid))}
                                   : core::AccountKey{AccountKind::kTenant, tenant_of(pid)},
            {AccountKind::kGroup, concat(uid_of(pid))},
            {AccountKind::kCgroup, "/jobs"},
            {AccountKind::kCgroup, concat("/jobs/job", pid % 2)}};
}

class Model : public testing::TestWithParam<unsigned> {
protected:
    struct Claim {
        uint32_t pid = 0;
        uint64_t bytes = 0;
        bool patient = false;
        bool charge = false;
    };

    uint64_t pick(uint64_t below) { return random_() % below; }

    uint64_t held_under(const core::AccountKey& key, bool charges = false) const {
        uint64_t total = 0;
        for (const auto& [id, claim] : held_) {
            if (claim.charge == charges && std::ranges::count(keys_of(claim.pid), key) > 0)
                total += claim.bytes;
        }
        return total;
    }

    bool fits_quotas(const Claim& claim) const {
        return std::ranges::all_of(keys_of(claim.pid), [&](const core::AccountKey& key) {
            return !limits_.contains(key) ||
                   held_under(key) + held_under(key, true) + claim.bytes <= limits_.at(key);
        });
    }

    std::optional<core::AccountKey> guarantee_of(uint32_t pid) const {
        const std::vector<core::AccountKey> keys = keys_of(pid);
        for (const size_t index :
             tenant_of(pid).empty() ? std::vector{4, 3, 1, 2} : std::vector{1, 4, 3}) {
            if (guarantees_.contains(keys.at(index))) return keys.at(index);
        }
        return std::nullopt;
    }

    // The unused bytes of the process's own guarantee, and of all others.
    std::pair<uint64_t, uint64_t> unused_guarantees(uint32_t pid) const {
        std::map<core::AccountKey, uint64_t> unused = guarantees_;
        for (const auto& [id, claim] : held_) {
            const auto key = guarantee_of(claim.pid);
            if (key && !claim.charge) unused[*key] = excess_over(unused[*key], claim.bytes);
        }
        std::pair<uint64_t, uint64_t> sums;
        for (const auto& [key, bytes] : unused)
            (key == guarantee_of(pid) ? sums.first : sums.second) += bytes;
        return sums;
    }

    // As of the outcomes that have been checked so far.
    uint64_t available(bool with_missing) const {
        uint64_t sum = 0;
        for (const core::Pool& pool : driver_.pools.all()) {
            sum += std::min(pool.ready() + pool.refilling() + (with_missing ? pool.missing() : 0),
                            excess_over(pool.target(), pool.leased()));
        }
        return sum + pool_leased() - held_under({AccountKind::kCgroup, "/jobs"});
    }
    uint64_t pool_leased() const { return total(&core::Pool::leased); }

    uint64_t total(uint64_t (core::Pool::*part)() const) const {
        uint64_t sum = 0;
        for (const core::Pool& pool : driver_.pools.all()) sum += (pool.*part)();
        return sum;
    }

    void ask() {
        const auto pid = static_cast<uint32_t>(1 + pick(kProcesses));
        auto request = driver_.request(owners_.at(pid), 1 + pick(kPage << pick(8)));
        request.placement = {.node = static_cast<int>(pick(3)) - 1, .spread = pick(5) == 0};
        const bool patient = pick(4) == 0;
        if (patient) request.deadline = driver_.now + core::Milliseconds(1 + pick(4000));
        const bool charge = pick(8) == 0;
        if (charge) request.verb = core::Request::Verb::kCharge;
        waiting_[driver_.last_request] = {
            pid, charge ? request.bytes : round_up(request.bytes, kPage), patient, charge};
        driver_.books.submit(std::move(request));
    }

    void release() {
        if (held_.empty()) return;
        const auto chosen = std::next(held_.begin(), static_cast<ptrdiff_t>(pick(held_.size())));
        driver_.end(chosen->first);
        held_.erase(chosen);
    }

    void finish_a_job() {
        if (driver_.jobs.empty()) return;
        const auto chosen =
            driver_.jobs.begin() + static_cast<ptrdiff_t>(pick(driver_.jobs.size()));
        const BooksDriver::Job job = *chosen;
        driver_.jobs.erase(chosen);
        driver_.finish(job, pick(25) != 0);
    }

    void change_a_quota() {
        const core::AccountKey key =
            keys_of(static_cast<uint32_t>(1 + pick(kProcesses))).at(pick(5));
        if (pick(2) == 0) {
            limits_[key] = pick(200) * kPage;
            driver_.accounts.set_rule({key.first, key.second, key.second, {limits_[key]}});
        } else {
            EXPECT_EQ(driver_.accounts.unset_rule(key), limits_.erase(key) > 0);
        }
    }

    void change_a_guarantee() {
        const core::AccountKey key =
            keys_of(static_cast<uint32_t>(1 + pick(kProcesses))).at(1 + pick(4));
        if (pick(3) == 0) {
            guarantees_[key] = (1 + pick(40)) * kPage;
            driver_.accounts.set_guarantee({key.first, key.second, key.second, {guarantees_[key]}});
        } else {
            EXPECT_EQ(driver_.accounts.unset_guarantee(key), guarantees_.erase(key) > 0);
        }
    }

    void act() {
        const uint64_t action = pick(100);
        const auto pool = static_cast<core::PoolId>(pick(2));
        if (action < 18) return ask();
        if (action < 30) return release();
        if (action < 83) return finish_a_job();
        if (action < 85) return change_a_guarantee();
        if (action < 90) return driver_.search(pool);
        if (action < 92) return change_a_quota();
        if (action < 93) return driver_.resize(pool, (32 + pick(200)) * kPage);
        if (action < 94) {
            const uint64_t pid = 1 + pick(kProcesses);
            return driver_.books.cancel([&](const auto& r) { return r.caller.connection == pid; });
        }
        driver_.now += core::Milliseconds(pick(400));
    }

    void check_grant(const core::Outcome& outcome, const Claim& claim) {
        EXPECT_TRUE(fits_quotas(claim));
        const core::Lease& lease = *driver_.books.leases().find(outcome.lease);
        uint64_t bytes = 0;
        for (const core::Piece& piece : lease.pieces) {
            EXPECT_TRUE(ever_leased_.insert(piece.extent).second) << "extent " << piece.extent;
            EXPECT_EQ(piece.bytes % kPage, 0U);
            bytes += piece.bytes;
        }
        EXPECT_EQ(bytes, claim.charge ? 0 : claim.bytes);
        const auto [own, others] = unused_guarantees(claim.pid);
        EXPECT_TRUE(bytes <= own || bytes + others <= available(true))
            << "it took guaranteed bytes";
        held_[outcome.lease] = claim;
        ++grants_;
    }

    // With others in the queue, their claims may be the reason.
    void check_refusal(int code, const Claim& claim, bool alone) {
        ++refusals_;
        if (code == ETIMEDOUT) {
            EXPECT_TRUE(claim.patient);
        } else if (code == EDQUOT) {
            EXPECT_FALSE(alone && fits_quotas(claim));
        } else if (code == ENOSPC) {
            EXPECT_FALSE(alone &&
                         claim.bytes + unused_guarantees(claim.pid).second <= available(false));
        } else {
            EXPECT_EQ(code, ECANCELED);
        }
    }

    void check(const std::vector<core::Outcome>& outcomes) {
        const bool alone = waiting_.size() == 1;
        for (const core::Outcome& outcome : outcomes) {
            const auto claim = waiting_.extract(outcome.request.caller.request);
            ASSERT_TRUE(claim) << "answered twice";
            if (outcome.refusal) {
                check_refusal(outcome.refusal->error.code, claim.mapped(), alone);
            } else {
                check_grant(outcome, claim.mapped());
            }
        }
        for (const core::Pool& pool : driver_.pools.all()) {
            ASSERT_EQ(pool.capacity(),
                      pool.ready() + pool.refilling() + pool.leased() + pool.missing());
            ASSERT_TRUE(pool.balanced());
        }
        ASSERT_EQ(total(&core::Pool::leased), held_under({AccountKind::kCgroup, "/jobs"}));
        const auto pid = static_cast<uint32_t>(1 + pick(kProcesses));
        for (const auto& account : owners_.at(pid)->accounts) {
            const core::AccountKey key{account->kind, account->key};
            if (std::ranges::count(keys_of(pid), key) == 0) continue;
            ASSERT_EQ(account->used, held_under(key)) << key.second;
            ASSERT_EQ(account->charged, held_under(key, true)) << key.second;
        }
    }

    // A parked waiter that could be served would show when all are looked at again.
    void check_nobody_is_forgotten() {
        check(driver_.step());
        driver_.accounts.set_total(driver_.accounts.total());
        for (const core::Outcome& outcome : driver_.step()) {
            EXPECT_TRUE(outcome.refusal) << "a waiter was forgotten";
            check({outcome});
        }
        for (const auto& [pid, owner] : owners_) {
            EXPECT_LE(owner->user()->debt, total(&core::Pool::refilling));
        }
    }

    BooksDriver driver_;
    std::mt19937_64 random_{GetParam()};
    std::map<uint32_t, std::shared_ptr<const core::Owner>> owners_;
    std::map<core::AccountKey, uint64_t> limits_;
    std::map<core::AccountKey, uint64_t> guarantees_;
    std::map<uint64_t, Claim> waiting_;
    std::map<core::LeaseId, Claim> held_;
    std::set<core::ExtentId> ever_leased_;
    unsigned grants_ = 0;
    unsigned refusals_ = 0;
};

TEST_P(Model, BooksAgreeWithItAtEveryStep) {
    driver_.accounts.configure({.limits = {.hold_up_ms = 500}});
    driver_.add_pool(256 * kMiB, 0);
    driver_.add_pool(384 * kMiB, 1);
    for (uint32_t pid = 1; pid <= kProcesses; ++pid) {
        owners_[pid] = driver_.owner(pid, uid_of(pid), cgroup_of(pid), tenant_of(pid));
    }
    for (int step = 0; step < kSteps && !HasFailure(); ++step) {
        SCOPED_TRACE(step);
        act();
        check(driver_.step(pick(10) == 0));
        if (pick(20) == 0) check_nobody_is_forgotten();
    }
    EXPECT_GT(grants_, 20U);
    EXPECT_GT(refusals_, 5U);

    // Left alone, everybody is answered, and in the end every byte is ready again.
    driver_.now += std::chrono::seconds(10);
    for (int round = 0; round < 4; ++round) {
        while (!held_.empty()) release();
        driver_.search(0);
        driver_.search(1);
        for (const core::Outcome& outcome : driver_.run()) {
            waiting_.erase(outcome.request.caller.request);
            if (!outcome.refusal) held_[outcome.lease] = {};
        }
    }
    EXPECT_TRUE(waiting_.empty());
    EXPECT_EQ(total(&core::Pool::ready), total(&core::Pool::target));
    EXPECT_EQ(total(&core::Pool::capacity), total(&core::Pool::target));
    for (const auto& [pid, owner] : owners_) {
        EXPECT_EQ(owner->user()->used + owner->user()->charged + owner->user()->debt, 0U);
        EXPECT_EQ(owner->user()->counts, decltype(core::Account::counts){});
    }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Model, testing::Range(1U, 13U));

}  // namespace
}  // namespace pinmem::test
