// Plays the daemon's part for daemon/core, with no memory behind it: it starts the work that the
// pools ask for, and the test decides when and how each job ends.
#pragma once

#include <deque>

#include "daemon/core/books.hpp"

namespace pinmem::test {

class BooksDriver {
public:
    struct Job {
        enum class Kind : uint8_t { kBuild, kReturn, kSearch };
        Kind kind = Kind::kBuild;
        core::PoolId pool = 0;
        uint64_t bytes = 0;
        core::OrderId order = 0;
    };

    core::PoolId add_pool(uint64_t bytes, int node = 0, uint64_t unit = 2 * kMiB) {
        const core::PoolId id = pools.add(concat("pool", builds_.size()), node, unit);
        pools[id].set_giants(unit == 2 * kMiB ? core::Giants::kKept : core::Giants::kUseless);
        builds_.push_back(0);
        resize(id, bytes);
        return id;
    }

    void resize(core::PoolId id, uint64_t bytes) {
        core::Pool& pool = pools[id];
        pool.add(excess_over(bytes, pool.capacity()), 0);
        pools.set_target(id, bytes);
    }

    std::shared_ptr<const core::Owner> owner(uint32_t pid, uint32_t uid = 1000,
                                             const std::string& cgroup = "/",
                                             const std::string& tenant = "") {
        return accounts.owner({.pid = pid,
                               .uid = uid,
                               .gid = uid,
                               .groups = {uid},
                               .cgroup = cgroup,
                               .tenant = tenant});
    }

    core::Request request(std::shared_ptr<const core::Owner> owner, uint64_t bytes) {
        return {.caller = {owner->identity.pid, ++last_request},
                .owner = std::move(owner),
                .bytes = bytes,
                .arrived = now};
    }

    void end(core::LeaseId id) {
        for (const core::Piece& piece : books.end(id)) give_back(piece.pool, piece.bytes);
    }

    // Serves the queue, and starts what is then due.
    std::vector<core::Outcome> step(bool idle = false) {
        std::vector<core::Outcome> outcomes = books.serve(now);
        while (evict()) std::ranges::move(books.serve(now), std::back_inserter(outcomes));
        for (const core::Outcome& outcome : outcomes) {
            if (!outcome.created) continue;
            for (const core::Piece& piece : books.leases().find(outcome.lease)->pieces) {
                if (piece.trimmed > 0) give_back(piece.pool, piece.trimmed);
            }
        }
        for (const core::Order& order : pools.take_orders()) {
            jobs.push_back({Job::Kind::kBuild, order.pool, order.bytes, order.id});
        }
        for (core::PoolId id = 0; id < builds_.size(); ++id) start_work(id, idle);
        return outcomes;
    }

    void search(core::PoolId id) {
        const uint64_t bytes = pools[id].begin_search();
        if (bytes > 0) jobs.push_back({Job::Kind::kSearch, id, bytes});
    }

    void finish(const Job& job, bool success = true) {
        core::Pool& pool = pools[job.pool];
        const uint64_t got = success ? job.bytes : 0;
        if (job.kind == Job::Kind::kReturn) return pool.returned(job.bytes, got);
        if (job.kind == Job::Kind::kSearch) return pool.found(got);
        if (job.order != 0) {
            pools.close_order(job.order);
        } else {
            --builds_[job.pool];
        }
        if (success) return pool.built(++last_extent, job.bytes);
        pool.build_failed(job.bytes);
    }

    // Lets every job succeed until none is left, and returns all outcomes on the way.
    std::vector<core::Outcome> run() {
        std::vector<core::Outcome> all;
        for (;;) {
            for (core::Outcome& outcome : step(true)) all.push_back(std::move(outcome));
            if (jobs.empty()) return all;
            for (const Job& job : std::exchange(jobs, {})) finish(job);
        }
    }

    core::Accounts accounts{"pinmem.toml"};
    core::Pools pools{accounts};
    core::Books books{accounts, pools, [](int from, int to) { return 10 + std::abs(from - to); },
                      [this](const core::Lease& lease) { return !unmapped.contains(lease.id); }};
    std::set<core::LeaseId> unmapped;
    std::vector<core::LeaseId> evicted;
    core::Time now{std::chrono::hours(1)};
    std::deque<Job> jobs;
    unsigned builds_at_once = 2;  // for each pool
    uint64_t last_request = 0;
    core::ExtentId last_extent = 0;

private:
    bool evict() {
        const size_t before = evicted.size();
        while (const auto id = books.evict()) end(evicted.emplace_back(*id));
        return evicted.size() > before;
    }

    void give_back(core::PoolId pool, uint64_t bytes) {
        jobs.push_back({Job::Kind::kReturn, pool, bytes});
    }

    void start_work(core::PoolId id, bool idle) {
        const core::Ladder ladder = pools.ladder();
        core::Pool& pool = pools[id];
        for (const core::Piece& piece : pool.take_surplus(ladder, idle)) give_back(id, piece.bytes);
        pool.take_shed();
        while (builds_[id] < builds_at_once) {
            const auto bytes = pool.next_build(ladder, idle);
            if (!bytes) break;
            pool.begin_build(*bytes);
            ++builds_[id];
            jobs.push_back({Job::Kind::kBuild, id, *bytes});
        }
    }

    std::vector<unsigned> builds_;
};

}  // namespace pinmem::test
