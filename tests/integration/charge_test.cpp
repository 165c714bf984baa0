// Charges: memory that a program pins elsewhere, counted against its quotas.
#include <pinmem/pinmem.hpp>

#include "tests/integration/clients.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test::charge_tests {
namespace {

class Charges : public testing::Test {
protected:
    pinmem::Client connect() const { return pinmem::Client({.socket_path = socket_.c_str()}); }
    uint64_t charged() const { return bus_.property("ChargedBytes").number; }
    // Empty if it is granted.
    std::string refusal(size_t bytes, int code = EDQUOT) const {
        try {
            const Charge charge(client_, bytes);
            return "";
        } catch (const Exception& error) {
            EXPECT_EQ(error.code().value(), code);
            return error.what();
        }
    }

    Bus bus_;
    Daemon daemon_{
        {.config = pool_toml("8M", "backing = 'shmem'") +
                   "[quota.default]\nuser = '100%'\nprocess = '1G'\n[limits]\nextents = 4\n",
         .bus = &bus_}};
    std::string socket_ = daemon_.socket();
    pinmem::Client client_ = connect();
};

TEST_F(Charges, ShareAQuotaInBytesWithSlicesAndAreOutsideThePools) {
    const pinmem::Slice slice = client_.acquire(4 * kMiB);
    Charge charge(client_, kGiB - 5 * kMiB);
    EXPECT_EQ(charged(), kGiB - 5 * kMiB);
    EXPECT_EQ(daemon_.stats().leased, 4 * kMiB);
    EXPECT_EQ(bus_.list("ListSlices").size(), 1U);
    EXPECT_EQ(bus_.list("ListClients").at(0)["ChargedBytes"].number, kGiB - 5 * kMiB);
    EXPECT_EQ(refusal(kMiB), "");
    EXPECT_CONTAINS(refusal(kMiB + 1), "holds 1023 MiB of 1 GiB (1019 MiB of it pinned elsewhere)");
    EXPECT_EQ(error_of(Client(daemon_).try_acquire(2 * kMiB)), EDQUOT);
    EXPECT_THROW(Charge(client_, kGiB, {.flags = PINMEM_TENTATIVE}), Exception);
    EXPECT_EQ(bus_.property("QuotaRefusals").number, 2U);
    charge.uncharge();
    EXPECT_EQ(charged(), 0U);
    EXPECT_EQ(error_of(Client(daemon_).try_acquire(4 * kMiB)), 0);
}

TEST_F(Charges, AreRefundedOnKillThoughAChildLivesOn) {
    Child holder([&](Link& parent) {
        const Charge charge(connect(), 100 * kMiB);
        if (::fork() == 0) {
            parent.receive();
            ::_exit(0);
        }
        parent.send();
        for (;;) ::pause();
    });
    holder.receive();
    EXPECT_EQ(charged(), 100 * kMiB);
    holder.kill();
    EXPECT_EVENTUALLY(charged() == 0);
    holder.send();
}

TEST_F(Charges, OutlastARestart) {
    Charge charge(client_, 1000 * kMiB, {.inode = 7});
    for (int round = 0; round < 2; ++round) {
        daemon_.kill();
        daemon_.start();
        EXPECT_EQ(charged(), 1000 * kMiB);
    }
    EXPECT_NE(refusal(25 * kMiB), "");
    charge.uncharge();
    EXPECT_EQ(charged(), 0U);
}

TEST_F(Charges, ForOneRangeOfASharedFileCountOnce) {
    Charge first(client_, 600 * kMiB, {.device = 1, .inode = 7});
    Charge second(connect(), 600 * kMiB, {.device = 1, .inode = 7});
    const Charge other(client_, 2 * kMiB, {.device = 1, .inode = 7, .offset = kGiB});
    EXPECT_EQ(charged(), 602 * kMiB);
    first.uncharge();
    EXPECT_EQ(charged(), 602 * kMiB);
    second.uncharge();
    EXPECT_EQ(charged(), 2 * kMiB);
}

TEST_F(Charges, OverALimitOnCountsOrOfAnAbsurdSizeAreNotOverAQuota) {
    EXPECT_CONTAINS(refusal(SIZE_MAX, EINVAL), "64 TiB");
    std::vector<Charge> held;
    for (int i = 0; i < 4; ++i) held.emplace_back(client_, kMiB);
    EXPECT_CONTAINS(refusal(1, ENOBUFS), "4 of 4 extents");
}

TEST_F(Charges, CountNothingWithoutADaemonIfThereIsAFallback) {
    const std::string absent = daemon_.dir() / "absent";
    const pinmem::Client alone(
        {.socket_path = absent.c_str(), .fallback = PINMEM_FALLBACK_PAGEABLE, .reconnect_ms = 1});
    const Charge charge(alone, 2 * kGiB);
    EXPECT_EQ(charged(), 0U);
}

}  // namespace
}  // namespace pinmem::test::charge_tests
