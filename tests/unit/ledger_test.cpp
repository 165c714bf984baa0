// The ledger's file. golden/ledger-v1 is released: every later pinmemd must read it whole.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <random>
#include <thread>

#include "common/files.hpp"
#include "daemon/state/records.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::state {
namespace {

using test::must;

std::string golden(std::string_view name = "ledger-v1") {
    return must(read_file(concat(std::getenv("PINMEM_TEST_GOLDEN"), "/", name)));
}

template <typename Record>
void put(Journal& journal, uint64_t id, const Record& record) {
    std::string value;
    protocol::Writer write(value);
    Record::fields(record, write);
    journal.put({Record::kKind, id}, value);
}

ExtentRecord extent(uint64_t inode, bool revoked = false) {
    return {"2M-node1", 1, Backing::kThp, Backing::kShmem, 2 * kMiB, 8 * kMiB, 15, inode, revoked};
}

class LedgerFile : public testing::Test {
protected:
    // Up to the end of the log.
    std::string written() const {
        const std::string file = must(read_file(path_));
        uint32_t length = 0;
        protocol::Reader(std::string_view(file).substr(16))(length);
        return file.substr(0, 24 + length);
    }

    test::TempDir dir_;
    std::string path_ = dir_ / "ledger";
    Journal journal_{path_};
};

TEST_F(LedgerFile, IsWrittenAsTheGoldenOne) {
    put(journal_, 0, HeadRecord{"boot", 1000});
    for (const uint64_t id : {1, 2, 3}) put(journal_, id, extent(100 + id));
    ASSERT_TRUE(journal_.commit());
    ASSERT_TRUE(journal_.rewrite());
    put(journal_, 4, extent(104, true));
    journal_.erase({ExtentRecord::kKind, 3});
    put(journal_, 7,
        LeaseRecord{{{42, 99, 1000, 100, {100, 44}, "/job", "train", "user", "web"}},
                    {{"weights", 0640, true, 60'000, true, true, 5, "meta", true, 9}},
                    {{2, 6 * kMiB}},
                    5 * kMiB,
                    3,
                    true,
                    {{77, 43}}});
    put(journal_, 5, ExtentRecord{"", 0, Backing::kShmem, Backing::kShmem, 2 * kMiB, 0, 1, 105});
    put(journal_, 8,
        LeaseRecord{.pieces = {{5, 0}}, .requested = kGiB, .is_charge = true, .range = "1:2:0:3"});
    put(journal_, 0,
        OverridesRecord{{{config::AccountKind::kCgroup, "/job", "/job", 250'000, true}},
                        {{"2M-node1", kGiB}},
                        false,
                        {{config::AccountKind::kTenant, "web", "web", kGiB, false}},
                        {{"web", true, "a/b/c"}}});
    ASSERT_TRUE(journal_.commit());
    EXPECT_EQ(written(), golden("ledger-v1-pods"));
}

TEST(GoldenLedger, OpensWhole) {
    const Snapshot ledger = must(parse_ledger(golden()));
    EXPECT_EQ(std::tie(ledger.head.boot, ledger.head.next_lease), std::tuple("boot", 1000U));
    ASSERT_EQ(ledger.extents.size(), 3U);
    const ExtentRecord& e = ledger.extents.at(4);
    EXPECT_EQ(std::tie(e.pool, e.node, e.pool_backing, e.backing, e.unit, e.bytes, e.device,
                       e.inode, e.revoked),
              std::tuple("2M-node1", 1, Backing::kThp, Backing::kShmem, 2 * kMiB, 8 * kMiB, 15U,
                         104U, true));

    const LeaseRecord& l = ledger.leases.at(7);
    EXPECT_EQ(
        std::tie(l.pieces.at(0).extent, l.pieces.at(0).bytes, l.requested, l.created, l.released),
        std::tuple(2U, 6 * kMiB, 5 * kMiB, 3, true));
    const OwnerRecord& o = l.owner.at(0);
    EXPECT_EQ(
        std::tie(o.pid, o.start_time, o.uid, o.gid, o.groups, o.cgroup, o.command, o.user),
        std::tuple(42U, 99U, 1000U, 100U, std::vector<uint32_t>{100, 44}, "/job", "train", "user"));
    const NamingRecord& n = l.naming.at(0);
    EXPECT_EQ(std::tie(n.name, n.mode, n.persistent, n.ttl_ms, n.linked, n.published,
                       n.published_at, n.metadata),
              std::tuple("weights", 0640U, true, 60'000U, true, true, 5, "meta"));

    const RuleRecord& r = ledger.overrides.rules.at(0);
    EXPECT_EQ(std::tie(r.kind, r.key, r.name, r.value, r.share),
              std::tuple(config::AccountKind::kCgroup, "/job", "/job", 250'000U, true));
    EXPECT_EQ(ledger.overrides.pool_sizes.at(0).bytes, kGiB);
    EXPECT_FALSE(ledger.overrides.cuda_enabled);
}

TEST(GoldenLedger, OpensWholeWithTenantsGuaranteesAndCharges) {
    const Snapshot ledger = must(parse_ledger(golden("ledger-v1-tenants")));
    const LeaseRecord& named = ledger.leases.at(7);
    EXPECT_EQ(
        std::tie(named.owner.at(0).tenant, named.holdings.at(0).holder, named.holdings.at(0).pid),
        std::tuple("web", 77, 43U));
    const LeaseRecord& charge = ledger.leases.at(8);
    EXPECT_EQ(std::tie(charge.is_charge, charge.requested, charge.range),
              std::tuple(true, kGiB, "1:2:0:3"));
    EXPECT_EQ(ledger.overrides.guarantees.at(0).value, kGiB);
    EXPECT_TRUE(ledger.overrides.tenants.at(0).host_names);
}

TEST(GoldenLedger, OpensWholeWithPodsAndEvictableSlices) {
    const Snapshot ledger = must(parse_ledger(golden("ledger-v1-pods")));
    const NamingRecord& naming = ledger.leases.at(7).naming.at(0);
    EXPECT_EQ(std::tie(naming.evictable, naming.idle_since), std::tuple(true, 9));
    EXPECT_EQ(ledger.overrides.tenants.at(0).pod, "a/b/c");
}

TEST(GoldenLedger, EveryFlippedBitAndEveryCutIsNoticed) {
    const std::string good = golden();
    for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
        std::string bad = good;
        bad[bit / 8] = static_cast<char>(bad[bit / 8] ^ (1 << bit % 8));
        ASSERT_FALSE(parse_ledger(bad)) << "bit " << bit;
    }
    for (size_t size = 0; size < good.size(); ++size) {
        ASSERT_FALSE(parse_ledger(good.substr(0, size))) << "size " << size;
    }
}

TEST(GoldenLedger, NewerFormatIsToldFromDamage) {
    std::string newer = golden();
    newer[8] = Journal::kVersion + 1;
    EXPECT_EQ(parse_ledger(newer).error().code, ENOTSUP);
}

TEST(GoldenLedger, WriteThatWasNeverCommittedIsIgnored) {
    EXPECT_EQ(must(parse_journal(golden() + "\x01\x02half an entry")),
              must(parse_journal(golden())));
}

TEST_F(LedgerFile, RecordsMayBeShorterOrLongerThanThisVersionsOwn) {
    std::string boot_only;
    protocol::Writer{boot_only}(std::string("boot"));
    journal_.put({HeadRecord::kKind, 0}, boot_only);
    std::string longer;
    protocol::Writer{longer}(uint32_t{0}, uint32_t{0}, false, uint32_t{0}, uint32_t{0},
                             std::string("a later field"));
    journal_.put({OverridesRecord::kKind, 0}, longer);
    ASSERT_TRUE(journal_.commit());
    ASSERT_TRUE(journal_.rewrite());
    const Snapshot ledger = must(parse_ledger(written()));
    EXPECT_EQ(std::tie(ledger.head.boot, ledger.head.next_lease), std::tuple("boot", 1U));
    EXPECT_FALSE(ledger.overrides.cuda_enabled);
}

TEST_F(LedgerFile, ExtentInTwoLeasesIsDamage) {
    put(journal_, 0, HeadRecord{"boot"});
    put(journal_, 1, extent(101));
    put(journal_, 1, LeaseRecord{.pieces = {{1, 2 * kMiB}}});
    ASSERT_TRUE(journal_.commit());
    ASSERT_TRUE(journal_.rewrite());
    EXPECT_TRUE(parse_ledger(written()));
    put(journal_, 2, LeaseRecord{.pieces = {{1, 2 * kMiB}}});
    ASSERT_TRUE(journal_.commit());
    EXPECT_FALSE(parse_ledger(written()));
}

TEST_F(LedgerFile, HoldsEveryCommitThroughItsCompactions) {
    ASSERT_TRUE(journal_.rewrite());
    std::mt19937 random(1);
    Table expected;
    for (int step = 1; step <= 3000; ++step) {
        const RecordKey key{1, random() % 40};
        if (random() % 3 == 0) {
            journal_.erase(key);
            expected.erase(key);
        } else {
            journal_.put(key,
                         expected[key] = std::string(random() % 4000, static_cast<char>(step)));
        }
        ASSERT_TRUE(journal_.commit());
        if (step % 100 != 0) continue;
        ASSERT_EQ(must(parse_journal(written())), expected);
    }
    EXPECT_LE(must(read_file(path_)).size(), kMiB);
}

TEST_F(LedgerFile, HoldsEveryCommitWhileAnotherThreadRewritesIt) {
    ASSERT_TRUE(journal_.rewrite());
    std::atomic<int> rewrites = 0;
    const std::jthread worker([&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++rewrites) EXPECT_TRUE(journal_.rewrite());
    });
    Table expected;
    for (uint64_t step = 0; step < 200 || rewrites < 50; ++step) {
        journal_.put({1, step % 7}, expected[{1, step % 7}] = concat(step));
        ASSERT_TRUE(journal_.commit());
        ASSERT_EQ(must(parse_journal(written())), expected);
    }
}

TEST_F(LedgerFile, AsksForARewriteWhileCommitsStillNeedNone) {
    ASSERT_TRUE(journal_.rewrite());
    // So that every rewrite fails.
    ASSERT_EQ(mkdir((path_ + ".new").c_str(), 0700), 0);
    const auto commit_one = [&] {
        journal_.put({1, 1}, std::string(200, 'x'));
        return journal_.commit();
    };
    while (!journal_.needs_rewrite()) ASSERT_TRUE(commit_one());
    EXPECT_FALSE(journal_.rewrite());
    for (int more = 0; more < 1000; ++more) ASSERT_TRUE(commit_one());
    EXPECT_EQ(must(parse_journal(written())).size(), 1U);
}

TEST_F(LedgerFile, ThatCannotBeKeptUpIsVoidedRatherThanLeftStale) {
    ASSERT_TRUE(journal_.rewrite());
    const std::string link = dir_ / "link";
    const std::string draft = path_ + ".new";
    ASSERT_EQ(::link(path_.c_str(), link.c_str()), 0);
    ASSERT_EQ(mkdir(draft.c_str(), 0700), 0);
    journal_.put({1, 1}, std::string(kMiB, 'x'));
    EXPECT_FALSE(journal_.commit());
    EXPECT_FALSE(read_file(path_));
    EXPECT_FALSE(parse_journal(must(read_file(link))));

    ASSERT_EQ(rmdir(draft.c_str()), 0);
    ASSERT_TRUE(journal_.rewrite());
    EXPECT_EQ(must(parse_journal(written())).at({1, 1}).size(), kMiB);
}

}  // namespace
}  // namespace pinmem::state
