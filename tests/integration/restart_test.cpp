// Stops and crashes with no fd store to keep the extents. tests/system has those under systemd.
#include <sys/stat.h>

#include <algorithm>
#include <random>

#include "common/files.hpp"
#include "tests/integration/clients.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test::restart_tests {
namespace {

constexpr size_t kPool = 16 * kMiB;
constexpr size_t kSlice = 6 * kMiB;
constexpr size_t kLedgerMagicBytes = 8;

class Restart : public testing::TestWithParam<bool> {
protected:
    void go_down() { GetParam() ? daemon_.kill() : daemon_.stop(); }
    void bounce() {
        go_down();
        daemon_.start();
    }

    Bus bus_;
    Daemon daemon_{
        {.config = pool_toml("16M") + "[quota.default]\nprocess = '10M'\n", .bus = &bus_}};
    Client client_{daemon_};
};

INSTANTIATE_TEST_SUITE_P(After, Restart, testing::Bool(),
                         [](const auto& crash) { return crash.param ? "Crash" : "Stop"; });

TEST_P(Restart, OnlyNamesThatWouldHaveLastedAreReportedLost) {
    Slice ended = client_.acquire(kMiB, {.name = "ended"});
    must(ended.publish());
    must(client_.acquire(kMiB, {.flags = PINMEM_PERSIST, .name = "kept"}).publish());
    go_down();
    ended.release();
    daemon_.start();
    EXPECT_TRUE(daemon_.wait_for_log("named slices were lost"));
    EXPECT_CONTAINS(daemon_.log(), " 1 named slices were lost");
}

TEST_P(Restart, RunningClientKeepsItsBytesStaysChargedAndGoesOn) {
    Slice slice = client_.acquire_filled(kSlice, 'a');
    go_down();
    EXPECT_TRUE(is_all(slice.bytes(), 'a'));
    daemon_.start();

    EXPECT_EQ(client_.stats().process_bytes, kSlice);
    EXPECT_EQ(client_.stats().user_bytes, kSlice);
    EXPECT_EQ(error_of(client_.try_acquire(kSlice)), EDQUOT);
    const Slice more = client_.acquire_filled(4 * kMiB, 'b');
    EXPECT_GT(more.info().id, slice.info().id);
    EXPECT_TRUE(is_all(slice.bytes(), 'a'));
    EXPECT_EQ(bus_.list("ListSlices").at(0)["State"].text, "detached");

    slice.release();
    EXPECT_EVENTUALLY(client_.stats().process_bytes == 4 * kMiB);
    daemon_.wait_until_filled();
    EXPECT_EQ(daemon_.stats().ready, kPool - 4 * kMiB);
}

TEST_P(Restart, ChargesLastThroughSeveral) {
    std::vector<Slice> slices;
    for (const char mark : {'a', 'b', 'c', 'd'}) {
        slices.push_back(client_.acquire_filled(kHugePage, mark));
        bounce();
        EXPECT_EQ(client_.stats().process_bytes, slices.size() * kHugePage);
    }
    for (size_t i = 0; i < slices.size(); ++i) {
        EXPECT_TRUE(is_all(slices[i].bytes(), static_cast<char>('a' + i)));
    }
    slices.clear();
    daemon_.wait_until_idle();
}

TEST_P(Restart, ClientsThatDieDuringOrAfterItAreRefunded) {
    const auto hold = [&](Link& parent) {
        const Slice slice = client_.acquire(kSlice);
        parent.meet_and_stay();
    };
    Child during(hold);
    Child after(hold);
    during.meet();
    after.meet();
    go_down();
    during.kill();
    daemon_.start();
    daemon_.wait_for_leased(kSlice);
    after.kill();
    daemon_.wait_until_idle();
    EXPECT_EQ(daemon_.stats().user_used, 0U);
}

TEST_P(Restart, SliceThatOnlyAChildStillMapsStaysCharged) {
    Slice slice = client_.acquire(kSlice);
    Child child([](Link& parent) { parent.meet_and_stay(); });
    child.meet();
    slice.release();
    bounce();
    EXPECT_EQ(daemon_.stats().user_used, kSlice);
    child.kill();
    daemon_.wait_until_idle();
}

TEST_P(Restart, CallDuringTheGapWaitsAndSucceeds) {
    go_down();
    Child caller([&](Link& parent) {
        parent.meet();
        EXPECT_TRUE(is_all(client_.acquire(kSlice).bytes(), 0));
    });
    caller.meet();
    daemon_.start();
    EXPECT_EQ(caller.wait(), 0);
}

TEST_P(Restart, WaitingAcquireIsAskedAgain) {
    Child waiter([&](Link& parent) {
        parent.meet();
        EXPECT_EQ(error_of(client_.try_acquire(10 * kMiB, {.timeout_ms = kLongWaitMs})), 0);
    });
    Slice held = client_.acquire(10 * kMiB);
    waiter.meet();
    const auto is_waiting = [&] {
        return std::ranges::any_of(bus_.list("ListClients"), [](const BusValue& row) {
            return row["WaitingRequests"].number > 0;
        });
    };
    ASSERT_TRUE(wait_until(is_waiting));
    bounce();
    ASSERT_TRUE(wait_until(is_waiting));
    held.release();
    EXPECT_EQ(waiter.wait(), 0);
}

TEST_P(Restart, ReleaseDuringTheGapIsNoticedAfterwards) {
    RawClient raw = daemon_.connect();
    RawSlice slice = must(raw.acquire({.bytes = kSlice}));
    go_down();
    slice.fds.clear();
    daemon_.start();
    daemon_.wait_until_idle();
    EXPECT_TRUE(must(daemon_.connect().release(slice)));
}

TEST_P(Restart, NamesAreGoneButTheirHoldersKeepTheBytes) {
    const Slice held =
        client_.acquire_filled(kSlice, 'a', {.flags = PINMEM_PERSIST, .name = "held"});
    must(held.publish());
    must(client_.acquire(kSlice, {.flags = PINMEM_PERSIST, .name = "idle"}).publish());
    bounce();
    EXPECT_TRUE(client_.list().empty());
    EXPECT_EQ(client_.stats().user_bytes, kSlice);
    EXPECT_TRUE(is_all(client_.acquire(kSlice, {.name = "held"}).bytes(), 0));
    EXPECT_TRUE(is_all(held.bytes(), 'a'));
}

TEST_P(Restart, QuotaSetAtRunTimeIsBack) {
    SKIP_UNLESS_ROOT();
    must(bus_.call("SetQuota", {"user", "root", 4 * kMiB}));
    bounce();
    EXPECT_EQ(client_.stats().user_limit, 4 * kMiB);
    EXPECT_EQ(error_of(client_.try_acquire(kSlice)), EDQUOT);
}

TEST_P(Restart, WithAPoolSmallerThanItsLeasesTakesNothingAway) {
    Slice slice = client_.acquire_filled(10 * kMiB, 'a');
    go_down();
    daemon_.write_config(pool_toml("4M"));
    daemon_.start();
    EXPECT_EQ(daemon_.stats().leased, 10 * kMiB);
    EXPECT_EQ(error_of(client_.try_acquire(1)), ENOSPC);
    EXPECT_TRUE(is_all(slice.bytes(), 'a'));
    slice.release();
    daemon_.wait_for([](const protocol::Stats& now) {
        return now.capacity == 4 * kMiB && now.ready == now.capacity;
    });
}

TEST(SecondDaemon, OnTheSameSocketIsRefusedAndDisturbsNothing) {
    const Daemon daemon({.config = pool_toml("16M")});
    const Slice slice = Client(daemon).acquire(kSlice);
    const Output second =
        run({pinmemd_path(), "--config", daemon.config_path(), "--socket", daemon.socket()},
            {.env = daemon.client_env()});
    EXPECT_NE(second.status, 0);
    EXPECT_CONTAINS(second.err, daemon.socket());
    EXPECT_EQ(daemon.stats().user_used, kSlice);
    use_the_rest(daemon, kPool - kSlice);
}

class Ledger : public testing::Test {
protected:
    // Crashes the daemon with a slice out, changes the ledger, and starts it again. Returns whether
    // the new daemon's log speaks of a ledger that it could not use.
    bool survives(const std::function<void(std::string&)>& damage) {
        daemon_.wait_until_idle();
        Slice slice = client_.acquire_filled(kSlice, 'a');
        daemon_.kill();
        std::string ledger = must(read_file(path()));
        damage(ledger);
        must(replace_file(path(), ledger, 0600));
        const size_t old_log = daemon_.log().size();
        daemon_.start();

        const uint64_t charged = daemon_.stats().user_used;
        EXPECT_TRUE(charged == kSlice || charged == 0) << charged;
        use_the_rest(daemon_, kPool - kSlice);
        EXPECT_TRUE(is_all(slice.bytes(), 'a'));
        slice.release();
        // The log is written in the background, and this line follows all that the ledger causes.
        EXPECT_TRUE(wait_until([&] {
            log_ = daemon_.log().substr(old_log);
            return contains(log_, "is serving");
        }));
        return charged == kSlice;
    }
    std::string path() const { return daemon_.ledger(); }

    Daemon daemon_{{.config = pool_toml("16M")}};
    Client client_{daemon_};
    std::string log_;
};

TEST_F(Ledger, IsPrivate) {
    struct stat file {};
    ASSERT_EQ(::stat(path().c_str(), &file), 0);
    EXPECT_EQ(file.st_mode & 0077U, 0U);
}

TEST_F(Ledger, ThatIsTruncatedHarmsNobody) {
    for (const size_t size : {0, 5, 11}) {
        EXPECT_FALSE(survives([&](std::string& ledger) { ledger.resize(size); })) << size;
        EXPECT_CONTAINS(log_, "damaged");
    }
    for (const size_t cut : {1, 9, 40}) {
        survives(
            [&](std::string& ledger) { ledger.resize(ledger.find_last_not_of('\0') + 1 - cut); });
        EXPECT_CONTAINS(log_, "ledger");
    }
}

TEST_F(Ledger, WithAFlippedBitIsNeverTrusted) {
    std::mt19937 random(3);
    for (int round = 0; round < 12; ++round) {
        survives([&](std::string& ledger) {
            char& byte = ledger[random() % (ledger.find_last_not_of('\0') + 1)];
            byte = static_cast<char>(byte ^ (1 << (random() % 8)));
        });
        EXPECT_TRUE(contains(log_, "damaged") || contains(log_, "newer")) << round << ": " << log_;
    }
}

TEST_F(Ledger, FromANewerVersionIsNeverTrusted) {
    EXPECT_FALSE(survives(
        [](std::string& ledger) { protocol::Writer(ledger).patch(kLedgerMagicBytes, 9999); }));
    EXPECT_CONTAINS(log_, "9999");
}

TEST_F(Ledger, WorksAgainAfterItWasDamaged) {
    EXPECT_FALSE(survives([](std::string& ledger) { ledger.assign(4096, 'x'); }));
    EXPECT_TRUE(survives([](std::string&) {}));
    EXPECT_FALSE(contains(log_, "damaged")) << log_;
}

}  // namespace
}  // namespace pinmem::test::restart_tests
