// daemon/pool, and the settings that it follows.
#include "tests/unit/daemon_parts.hpp"

namespace pinmem::test {
namespace {

class ExtentTable : public DaemonParts {
protected:
    // Leases the head of the pool's largest extent.
    core::Piece lease_head() {
        std::vector<core::Piece> pieces;
        books_[0].compose(kPool, books_.ladder(), pieces);
        core::Piece piece = pieces.front();
        piece.trimmed = std::exchange(piece.bytes, 2 * kMiB) - 2 * kMiB;
        EXPECT_GT(piece.trimmed, 0U);
        books_[0].take(piece);
        extents_.lease({&piece, 1});
        return piece;
    }
};

TEST_F(ExtentTable, TrimmedExtentIsCutBeforeItCanBeSentAndItsTailIsRefilled) {
    const core::Piece piece = lease_head();
    must(await([&](const Done& done) { extents_.when_trimmed({&piece, 1}, done); }));
    EXPECT_EQ(size_of(must(extents_.open_for({&piece, 1}, 1, false)).at(0)), 2 * kMiB);
    run_until_ready(kPool - 2 * kMiB);
}

TEST_F(ExtentTable, ExtentThatIsDiscardedDuringItsTrimReturnsEveryByteOnce) {
    const core::Piece piece = lease_head();
    books_[0].end_lease(piece.bytes);
    must(await([&](const Done& done) { extents_.discard({&piece, 1}, 0, done); }));
    run_until_ready(kPool);
    EXPECT_EQ(books_.bytes().capacity, kPool);
    EXPECT_TRUE(books_[0].balanced());
}

using Refiller = DaemonParts;

TEST_F(Refiller, ZeroesExactlyWhatWasReturned) {
    EXPECT_EQ(books_.zeroed(), kPool);
    leases_.end(grant(4 * kMiB).id);
    run_until_ready(kPool);
    EXPECT_EQ(books_.zeroed(), kPool + 4 * kMiB);
}

TEST_F(Refiller, FindsMissingBytes) {
    books_.set_target(0, kPool + 2 * kMiB);
    pools_.count_missing();
    EXPECT_EQ(books_.bytes().missing, 2 * kMiB);
    run_until_ready(kPool + 2 * kMiB);
}

using PoolSet = DaemonParts;

TEST_F(PoolSet, ExtentOfAnotherPageSizeGoesToALeftoverPool) {
    state::ExtentFile file{.record = recorded().extents.begin()->second};
    EXPECT_EQ(pools_.find_for(file, true), 0U);
    file.record.unit = kGiB;
    const core::PoolId leftover = pools_.find_for(file, false);
    EXPECT_EQ(books_[leftover].name(), "2M-node0-old1");
    EXPECT_EQ(books_[leftover].target(), 0U);
    EXPECT_EQ(pools_.find_for(file, true), leftover);
}

class Resizer : public DaemonParts {
protected:
    Status resize(const std::optional<std::string>& size) {
        return await([&](Done done) { resizer_.set_pool_size("", size, std::move(done)); });
    }
};

TEST_F(Resizer, SizeIsRecordedAndCanGoBackToTheFiles) {
    must(resize("24M"));
    EXPECT_EQ(recorded().overrides.pool_sizes.at(0).bytes, 24 * kMiB);
    run_until_ready(24 * kMiB);
    must(resize(std::nullopt));
    EXPECT_TRUE(recorded().overrides.pool_sizes.empty());
    run_until_ready(kPool);
}

TEST_F(Resizer, ShrinkWaitsForLeases) {
    const core::LeaseId id = grant(8 * kMiB).id;
    must(resize("4M"));
    run_until_ready(0);
    EXPECT_EQ(books_.bytes().capacity, 8 * kMiB);
    leases_.end(id);
    run_until_ready(4 * kMiB);
}

TEST_F(Resizer, RefusalChangesNothing) {
    EXPECT_FALSE(resize("100%"));
    EXPECT_FALSE(await([&](Done done) { resizer_.reload(std::move(done)); }));
    EXPECT_EQ(books_[0].target(), kPool);
    EXPECT_TRUE(settings_.get().pool_sizes.empty());
}

using SettingsStore = DaemonParts;

TEST_F(SettingsStore, RulesAreRecordedAndThoseOfEndedProcessesAreDropped) {
    settings_.set_rule({config::AccountKind::kUser, "7", "seven", {kMiB}});
    settings_.set_rule({config::AccountKind::kProcess, "2000000000:1", "2000000000", {kMiB}});
    EXPECT_EQ(me_->user()->limit, kMiB);
    ASSERT_EQ(recorded().overrides.rules.size(), 1U);
    EXPECT_EQ(settings_.effective().quotas.at(0).name, "seven");
}

TEST_F(SettingsStore, RestoredPoolSizeThatNoLongerFitsIsDropped) {
    settings_.restore({.pool_sizes = {{"2M-node0", 64 * kTiB}}, .cuda_enabled = false});
    EXPECT_EQ(settings_.get().pools().at(0).bytes, kPool);
    EXPECT_FALSE(recorded().overrides.cuda_enabled);
}

}  // namespace
}  // namespace pinmem::test
