// The rules of daemon/core, one at a time: stocking, the queue, placement and quotas.
#include "tests/unit/books_fixture.hpp"

namespace pinmem::test {
namespace {

using config::AccountKind;
using core::Milliseconds;

TEST(Ladder, FullExtentGrowsWithThePools) {
    const auto full = [](uint64_t total) {
        return core::Ladder{total}.full_extent(2 * kMiB, total);
    };
    EXPECT_EQ(full(2 * kMiB), 2 * kMiB);
    EXPECT_EQ(full(kGiB), 64 * kMiB);
    EXPECT_EQ(full(64 * kGiB), 256 * kMiB);
    EXPECT_EQ(full(2 * kTiB), kGiB);
    EXPECT_EQ(full(16 * kTiB), 8 * kGiB);
}

TEST_F(Books, AnySizeIsServedFromStockWithUnderAPageOfWaste) {
    fill(kGiB);
    for (const uint64_t bytes : {uint64_t{1}, 2 * kMiB + 1, 62 * kMiB, 333 * kMiB, kGiB}) {
        ask(1, bytes);
        const core::Outcome outcome = only(step());
        EXPECT_FALSE(outcome.request.waited);
        EXPECT_EQ(books.leases().find(outcome.lease)->bytes, round_up(bytes, 2 * kMiB));
        end(outcome.lease);
        run();
        EXPECT_EQ(pool().ready(), kGiB);
    }
}

TEST_F(Books, SizeThatTheLadderAddsUpToIsNotTrimmed) {
    fill(kGiB);
    Sizes sizes;
    for (const core::Piece& piece : books.leases().find(get(1, 166 * kMiB).lease)->pieces) {
        sizes.push_back((piece.bytes + piece.trimmed) / kMiB);
    }
    EXPECT_EQ(sizes, (Sizes{64, 64, 32, 4, 2}));
}

TEST_F(Books, AvoidedGiantsLeaveTheStockOfAPoolOfAnySize) {
    fill(4 * kTiB);
    pools[0].set_giants(core::Giants::kAvoided);
    run();
    EXPECT_EQ(pool().ready(), 4 * kTiB);
    for (const core::Piece& piece : books.leases().find(get(1, 3 * kTiB).lease)->pieces) {
        ASSERT_LT(piece.bytes + piece.trimmed, kGiB);
    }
}

TEST_F(Books, PagesOfAnySizeMakeFewExtents) {
    for (const uint64_t page : {64 * kKiB, 32 * kMiB, 512 * kMiB, 16 * kGiB}) {
        const core::PoolId id = add_pool(64 * kGiB, 0, page);
        run();
        EXPECT_EQ(pools[id].ready(), 64 * kGiB);
        EXPECT_LT(pools[id].stock_extents(), 4000U) << page;
        core::Request asked = request(owner(1), page + 1);
        asked.placement.page_size = page;
        books.submit(asked);
        EXPECT_EQ(books.leases().find(only(run()).lease)->bytes, 2 * page);
    }
}

TEST_F(Books, GiantsServeWholeGigabytesAndAreCutLast) {
    fill(8 * kGiB);
    const auto giants_in = [&](uint64_t bytes) {
        ask(1, bytes);
        const core::LeaseId id = only(step()).lease;
        const auto count = std::ranges::count_if(
            books.leases().find(id)->pieces,
            [](const auto& piece) { return piece.bytes + piece.trimmed == kGiB; });
        end(id);
        run();
        EXPECT_EQ(pool().ready(), 8 * kGiB);
        return count;
    };
    EXPECT_EQ(giants_in(1022 * kMiB), 0);
    EXPECT_EQ(giants_in(kGiB), 1);
    EXPECT_EQ(giants_in(1900 * kMiB), 1);
    EXPECT_EQ(giants_in(8 * kGiB - 2 * kMiB), 2);
    EXPECT_EQ(giants_in(3 * kGiB), 2);

    // They make way as the pool fills, so that what is left serves any size.
    for (int i = 0; i < 31; ++i) EXPECT_FALSE(get(1, 256 * kMiB).request.waited);
    ask(1, 128 * kMiB);
    ask(1, 128 * kMiB);
    EXPECT_EQ(run().size(), 2U);
}

TEST_F(Books, SmallRequestIsZeroedToOrderRatherThanCutFromALargeExtent) {
    const core::PoolId id = pools.add("pool", 0, 2 * kMiB);
    pools[id].adopt_stock(77, 64 * kMiB);
    pools[id].add(4 * kMiB, 0);
    pools.set_target(id, 68 * kMiB);
    ask(1, 2 * kMiB);
    EXPECT_TRUE(books.serve(now).empty());
    const core::Order order = pools.take_orders().at(0);
    EXPECT_EQ(order.bytes, 2 * kMiB);
    finish({Job::Kind::kBuild, id, order.bytes, order.id});
    EXPECT_EQ(code(only(books.serve(now))), 0);
    EXPECT_EQ(pool().ready(), 64 * kMiB);
}

TEST_F(Books, SurplusOfSmallExtentsIsMergedWhenIdle) {
    add_pool(0);
    for (int i = 0; i < 512; ++i) pools[0].adopt_stock(++last_extent, 2 * kMiB);
    pools.set_target(0, kGiB);
    step(false);
    EXPECT_EQ(pool().stock_extents(), 512U);
    run();
    EXPECT_EQ(pool().ready(), kGiB);
    EXPECT_LT(pool().stock_extents(), 64U);
}

TEST_F(Books, RequestWaitsForTheRefillPastItsDeadline) {
    add_pool(64 * kMiB);
    ask(1, 64 * kMiB, 5);
    EXPECT_TRUE(step().empty());
    now += Milliseconds(1000);
    EXPECT_EQ(code(only(run())), 0);
}

TEST_F(Books, LargeWaiterIsNotStarvedBySmallOnes) {
    fill(64 * kMiB);
    const core::LeaseId first = get(1, 32 * kMiB).lease;
    const uint64_t large = ask(2, 64 * kMiB, 1000);
    ask(3, 2 * kMiB, 1000);
    EXPECT_TRUE(run().empty());
    EXPECT_EQ(code(get(4, 2 * kMiB)), ENOSPC);
    end(first);
    EXPECT_EQ(only(run()).request.caller.request, large);
    EXPECT_EQ(books.next_deadline(), now + Milliseconds(1000));
    now += Milliseconds(1000);
    EXPECT_EQ(code(only(run())), ETIMEDOUT);
}

TEST_F(Books, WaitersClaimNoMoreThanTheirQuota) {
    fill(64 * kMiB);
    limit(AccountKind::kUser, "1", 16 * kMiB);
    const core::LeaseId all = get(2, 64 * kMiB).lease;
    for (int i = 0; i < 8; ++i) ask(1, 16 * kMiB, 1000);
    ask(3, 48 * kMiB, 1000);
    EXPECT_TRUE(run().empty());
    end(all);
    EXPECT_EQ(run().size(), 2U);
    EXPECT_EQ(owner(3, 3)->user()->used, 48 * kMiB);
}

TEST_F(Books, WhatCanNeverFitFailsAtOnce) {
    fill(64 * kMiB);
    limit(AccountKind::kUser, "2", 8 * kMiB);
    for (const uint64_t bytes : {66 * kMiB, UINT64_MAX - kMiB, UINT64_MAX}) {
        ask(1, bytes, 1000);
        EXPECT_EQ(code(only(step())), ENOSPC);
    }
    ask(2, 10 * kMiB, 1000);
    EXPECT_EQ(code(only(step())), EDQUOT);
}

TEST_F(Books, MissingBytesGetABoundedGrace) {
    fill(64 * kMiB);
    end(get(1, 64 * kMiB).lease);
    for (const Job& job : std::exchange(jobs, {})) finish(job, false);
    EXPECT_EQ(pool().missing(), 64 * kMiB);

    ask(1, 2 * kMiB);
    EXPECT_TRUE(run().empty());
    now += core::Queue::kGrace;
    EXPECT_NE(only(run()).refusal->error.message.find("64 MiB is missing"), std::string::npos);

    ask(1, 2 * kMiB);
    EXPECT_TRUE(run().empty());
    search(0);
    EXPECT_EQ(code(only(run())), 0);
}

TEST_F(Books, ShrinkingDropsStockAndWaitsForLeases) {
    fill(128 * kMiB);
    const core::LeaseId lease = get(1, 96 * kMiB).lease;
    resize(0, 32 * kMiB);
    run();
    EXPECT_EQ(pool().capacity(), 96 * kMiB);
    EXPECT_EQ(code(get(2, 2 * kMiB)), ENOSPC);
    end(lease);
    run();
    EXPECT_EQ(pool().capacity(), 32 * kMiB);
    EXPECT_EQ(pool().ready(), 32 * kMiB);
}

TEST_F(Books, PreferredNodeSpillsToTheNearestAndStrictDoesNot) {
    for (const int node : {0, 1, 2}) fill(64 * kMiB, node);
    EXPECT_EQ(code(get(1, 66 * kMiB, {.node = 2, .strict = true})), ENOSPC);
    EXPECT_EQ(code(get(1, 2 * kMiB, {.node = 5, .strict = true})), ENODEV);
    EXPECT_FALSE(get(1, 4 * kMiB, {.node = 2}).remote);
    const core::Outcome spilled = get(1, 80 * kMiB, {.node = 2});
    EXPECT_EQ(by_pool(spilled), (Sizes{0, 20, 60}));
    EXPECT_TRUE(spilled.remote);
}

TEST_F(Books, SpreadIsEvenWhereItCanBe) {
    for (const int node : {0, 1}) fill(64 * kMiB, node);
    EXPECT_EQ(by_pool(get(1, 22 * kMiB, {.spread = true})), (Sizes{12, 10}));
    get(1, 50 * kMiB, {.node = 1, .strict = true});
    EXPECT_EQ(code(get(1, 16 * kMiB, {.strict = true, .spread = true})), ENOSPC);
    EXPECT_EQ(by_pool(get(1, 16 * kMiB, {.spread = true})), (Sizes{12, 4}));
}

TEST_F(Books, GigabytePagesServeOnlyWhatTheyFit) {
    fill(2 * kGiB);
    fill(8 * kGiB, 0, kGiB);
    EXPECT_EQ(by_pool(get(1, kGiB)), (Sizes{0, 1024}));
    EXPECT_EQ(by_pool(get(1, 2 * kMiB, {.page_size = kGiB})), (Sizes{0, 1024}));
    EXPECT_EQ(by_pool(get(1, 2500 * kMiB)), (Sizes{0, 3072}));
    EXPECT_EQ(by_pool(get(1, 2 * kGiB, {.page_size = 2 * kMiB})), (Sizes{2048, 0}));
    EXPECT_EQ(code(get(1, 2 * kMiB)), ENOSPC);
    EXPECT_EQ(code(get(1, 2 * kMiB, {.page_size = 4 * kMiB})), ENODEV);
}

TEST_F(Books, OwnNodeCountsForMoreThanLargePages) {
    fill(2 * kGiB, 0);
    fill(2 * kGiB, 1, kGiB);
    EXPECT_EQ(by_pool(get(1, kGiB, {.node = 0})), (Sizes{1024, 0}));
}

TEST_F(Books, PersistentRequestOverItsLimitDoesNotWait) {
    fill(64 * kMiB);
    get(2, 32 * kMiB);
    accounts.configure({.limits = {.persistent = {16 * kMiB}}});
    core::Request asked = request(owner(1), 64 * kMiB);
    asked.naming = {.name = "model", .persistent = true};
    asked.deadline = core::Time::max();
    books.submit(std::move(asked));
    EXPECT_EQ(code(only(run())), EDQUOT);
}

TEST_F(Books, AccountsOfPastCgroupsDoNotPileUp) {
    limit(AccountKind::kCgroup, "/pod*", kGiB);
    for (uint32_t pod = 1; pod <= 3000; ++pod) owner(pod, 1, concat("/pod", pod));
    const auto listed = accounts.listed();
    EXPECT_LT(listed.size(), 400U);
    EXPECT_EQ(std::ranges::count(listed, "/pod3000", &core::Account::key), 1);
}

TEST_F(Books, RefusalGivesTheCauseTheFiguresAndTheRemedy) {
    fill(2 * kGiB);
    accounts.configure({.quotas = {{AccountKind::kUser, "7", "nobody", {kGiB}}}});
    get(7, 896 * kMiB);
    EXPECT_EQ(get(7, 256 * kMiB).refusal->error.message,
              "quota exceeded: user nobody holds 896 MiB of 1 GiB and asked for 256 MiB "
              "(release memory, or raise [quota.user] nobody in pinmem.toml)");
}

TEST_F(Books, ShareFollowsThePools) {
    fill(64 * kMiB);
    accounts.configure({.quotas = {{AccountKind::kUser, "default", "default", {250'000, true}}}});
    EXPECT_EQ(owner(1)->user()->limit, 16 * kMiB);
    resize(0, 128 * kMiB);
    EXPECT_EQ(owner(1)->user()->limit, 32 * kMiB);
}

TEST(Rulebook, RunTimeAndCloserCgroupRulesWin) {
    const auto rule = [](const std::string& key, uint64_t bytes) {
        return config::QuotaRule{AccountKind::kCgroup, key, key, {bytes}};
    };
    core::Rulebook rules;
    rules.set_file_rules({rule("/*", 1), rule("/node1.scope/*", 2), rule("/node1.scope/job_*", 3),
                          rule("/a\\x2db", 4)});
    rules.set(rule("/*/job_7", 5));
    const auto limit = [&](const std::string& path) {
        const config::QuotaRule* found = rules.find({AccountKind::kCgroup, path}, 0).rule;
        return found != nullptr ? found->limit.value : 0;
    };
    EXPECT_EQ(limit("/"), 0U);
    EXPECT_EQ(limit("/node1.scope"), 1U);
    EXPECT_EQ(limit("/node1.scope/system"), 2U);
    EXPECT_EQ(limit("/node1.scope/job_70"), 3U);
    EXPECT_EQ(limit("/a\\x2db"), 4U);
    EXPECT_EQ(limit("/node1.scope/job_7"), 5U);
    EXPECT_EQ(limit("/node1.scope/job_7/step"), 0U);
    rules.set(rule("/a*", 6));
    EXPECT_EQ(std::ranges::count(rules.effective(), "/a\\x2db", &config::QuotaRule::key), 0);
    EXPECT_EQ(core::cgroup_lineage("/a/bc/d"),
              (std::vector<std::string>{"/", "/a", "/a/bc", "/a/bc/d"}));
}

TEST_F(Books, CreationsOfOneNameThatWaitForTheRefillShareOneLease) {
    add_pool(64 * kMiB);
    for (uint32_t pid = 1; pid <= 8; ++pid) {
        core::Request asked = request(owner(pid), 32 * kMiB);
        asked.naming = {.name = "model"};
        asked.name_owner = 1000;
        books.submit(std::move(asked));
    }
    const std::vector<core::Outcome> outcomes = run();
    EXPECT_EQ(std::ranges::count(outcomes, outcomes.at(0).lease, &core::Outcome::lease), 8);
    EXPECT_EQ(std::ranges::count(outcomes, true, &core::Outcome::created), 1);
    EXPECT_EQ(owner(1)->user()->used, 32 * kMiB);
    EXPECT_EQ(owner(1)->process()->used, 0U);
}

}  // namespace
}  // namespace pinmem::test
