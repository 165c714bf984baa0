// Process, user, group and cgroup quotas, and the limits on what else a user may hold.
#include <unistd.h>

#include <algorithm>

#include "common/files.hpp"
#include "tests/integration/clients.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test {
namespace {

DaemonOptions with(std::string_view toml) {
    return {.config = concat(pool_toml("32M"), toml, '\n')};
}

// Holds a slice in another process until it is destroyed.
class Holder : public Child {
public:
    Holder(const Daemon& daemon, size_t bytes, const std::optional<User>& user = {})
        : Child(user, [&](Link& parent) {
              const Slice slice = Client(daemon).acquire(bytes);
              parent.meet_and_stay();
          }) {
        meet();
    }
};

// The errno that a new process gets for `bytes`.
int error_for(const Daemon& daemon, size_t bytes, const std::optional<User>& user = {}) {
    Child child(user, [&](Link& parent) {
        const int error = error_of(Client(daemon).try_acquire(bytes));
        parent.send_number(error);
    });
    return static_cast<int>(child.receive_number());
}

// Empty without cgroup v2.
std::string own_cgroup() {
    const std::string lines = "\n" + must(read_file("/proc/self/cgroup"));
    const size_t at = lines.find("\n0::");
    if (at == std::string::npos) return "";
    return lines.substr(at + 4, lines.find('\n', at + 1) - at - 4);
}

TEST(ProcessQuota, HoldsAcrossTheConnectionsOfAProcess) {
    const Daemon daemon(with("[quota.default]\nprocess = '8M'"));
    const Client first(daemon);
    const Client second(daemon);
    Slice held = first.acquire(6 * kMiB);
    EXPECT_EQ(error_of(second.try_acquire(4 * kMiB)), EDQUOT);
    EXPECT_EQ(error_of(second.try_acquire(2 * kMiB)), 0);
    EXPECT_EQ(error_for(daemon, 8 * kMiB), 0);
    held.release();
    EXPECT_EQ(error_of(second.try_acquire(8 * kMiB)), 0);
}

TEST(Refusals, OfOneCallCountOnceHoweverOftenItAsks) {
    const Bus bus;
    const Daemon daemon({.config = with("[quota.default]\nprocess = '8M'").config, .bus = &bus});
    const Client client(daemon);
    const auto counts = [&] {
        return std::pair(bus.property("QuotaRefusals").number, bus.property("Timeouts").number);
    };
    const Slice held = client.acquire(4 * kMiB);
    for (const uint32_t timeout_ms : {0, 1}) {
        const pinmem_acquire_options acquire{.struct_size = sizeof(acquire),
                                             .timeout_ms = timeout_ms};
        const pinmem_heap_options options{.struct_size = sizeof(options), .acquire = &acquire};
        pinmem_heap* heap = nullptr;
        ASSERT_EQ(pinmem_heap_create(client.get(), &options, &heap), 0);
        EXPECT_EQ(pinmem_heap_alloc(heap, 6 * kMiB), nullptr);
        EXPECT_NE(pinmem_heap_alloc(heap, 3 * kMiB), nullptr);
        pinmem_heap_destroy(heap);
        EXPECT_EQ(counts(), std::pair(uint64_t{1}, uint64_t{timeout_ms}));
    }
    EXPECT_EQ(error_of(client.try_acquire(6 * kMiB, {.flags = PINMEM_TENTATIVE})), EDQUOT);
    EXPECT_EQ(counts().first, 1U);
}

TEST(ProcessQuota, IsNotResetByReconnecting) {
    const Daemon daemon(with("[quota.default]\nprocess = '8M'"));
    RawClient client = daemon.connect();
    const RawSlice held = must(client.acquire({.bytes = 8 * kMiB}));
    client.close();
    EXPECT_EQ(error_of(daemon.connect().acquire({.bytes = 1})), EDQUOT);
}

TEST(ProcessQuota, CountsWholePages) {
    const Daemon daemon(with("[quota.default]\nprocess = '5M'"));
    const Client client(daemon);
    EXPECT_EQ(error_of(client.try_acquire(4 * kMiB + 1)), EDQUOT);
    const Slice one = client.acquire(1);
    const Slice two = client.acquire(1);
    EXPECT_EQ(client.stats().process_bytes, 4 * kMiB);
    EXPECT_EQ(error_of(client.try_acquire(1)), EDQUOT);
}

TEST(ProcessQuota, CannotBeOutrunByPipelinedRequests) {
    const Daemon daemon(with("[quota.default]\nprocess = '8M'"));
    RawClient client = daemon.connect();
    for (int i = 0; i < 10; ++i) client.send(protocol::Acquire{.bytes = 2 * kMiB});
    std::vector<RawSlice> granted;
    for (int i = 0; i < 10; ++i) {
        Result<RawSlice> slice = client.receive_slice();
        if (slice) {
            granted.push_back(std::move(*slice));
        } else {
            EXPECT_EQ(error_of(slice), EDQUOT);
        }
    }
    EXPECT_EQ(granted.size(), 4U);
}

TEST(UserQuota, HoldsAcrossTheProcessesOfAUser) {
    const Daemon daemon(with("[quota.default]\nuser = '50%'"));
    Holder first(daemon, 8 * kMiB);
    const Holder second(daemon, 6 * kMiB);
    EXPECT_EQ(daemon.stats().user_limit, 16 * kMiB);
    EXPECT_EQ(error_for(daemon, 4 * kMiB), EDQUOT);
    EXPECT_EQ(error_for(daemon, 2 * kMiB), 0);
    first.kill();
    daemon.wait_for_leased(6 * kMiB);
    EXPECT_EQ(error_for(daemon, 10 * kMiB), 0);
}

TEST(UserQuota, EachUserHasItsOwnAccountAndANamedRuleReplacesTheDefault) {
    SKIP_UNLESS_ROOT();
    const Daemon daemon(with("[quota.default]\nuser = '4M'\n[quota.user]\nnobody = '8M'"));
    const Holder nobody(daemon, 8 * kMiB, kNobody);
    const Holder games(daemon, 4 * kMiB, kGames);
    EXPECT_EQ(error_for(daemon, 1, kNobody), EDQUOT);
    EXPECT_EQ(error_for(daemon, 1, kGames), EDQUOT);
    EXPECT_EQ(error_for(daemon, 4 * kMiB, User{.uid = 54321, .gid = 54321}), 0);
}

TEST(UserQuota, ZeroAllowsNothing) {
    const Daemon daemon(with(concat("[quota.user]\n", ::getuid(), " = 0")));
    EXPECT_EQ(error_for(daemon, 1), EDQUOT);
}

TEST(Refusal, ChargesNothingToAnyAccountAndTakesNoStock) {
    const Daemon daemon(with(concat("[quota.default]\nprocess = '1G'\nuser = '1G'\n",
                                    "[quota.group]\n", ::getgid(), " = '8M'")));
    const Client client(daemon);
    const Slice held = client.acquire(6 * kMiB);
    daemon.wait_until_filled();
    for (int round = 0; round < 20; ++round) {
        ASSERT_EQ(error_of(client.try_acquire(4 * kMiB)), EDQUOT);
    }
    const pinmem_stats stats = client.stats();
    EXPECT_EQ(stats.process_bytes, 6 * kMiB);
    EXPECT_EQ(stats.user_bytes, 6 * kMiB);
    EXPECT_EQ(stats.leased_bytes, 6 * kMiB);
    EXPECT_EQ(stats.headroom_bytes, 2 * kMiB);
    EXPECT_EQ(error_of(client.try_acquire(2 * kMiB)), 0);
}

TEST(Refusal, ByAFullPoolChargesNothing) {
    const Daemon daemon(with(""));
    const Client client(daemon);
    const Slice held = client.acquire(30 * kMiB);
    EXPECT_EQ(error_of(client.try_acquire(4 * kMiB)), ENOSPC);
    EXPECT_EQ(client.stats().process_bytes, 30 * kMiB);
    EXPECT_EQ(error_of(client.try_acquire(2 * kMiB)), 0);
}

TEST(Refusal, GivesTheCauseTheFiguresAndTheRemedy) {
    const Daemon daemon(with("[quota.default]\nuser = '10M'"));
    const Client client(daemon);
    const Slice held = client.acquire(8 * kMiB);
    const std::string message = message_of(client.try_acquire(4 * kMiB));
    for (const char* part : {"quota", "user", "8 MiB", "10 MiB", "4 MiB", "release"}) {
        EXPECT_CONTAINS(message, part);
    }
    pinmem_error_info figures{.struct_size = sizeof(figures)};
    ASSERT_EQ(pinmem_last_error_info(&figures), 0);
    EXPECT_EQ(figures.requested, 4 * kMiB);
    EXPECT_EQ(figures.used, 8 * kMiB);
    EXPECT_EQ(figures.limit, 10 * kMiB);
}

TEST(Refusal, IsNotLoggedEachTime) {
    const Daemon daemon(with("[quota.default]\nuser = '2M'"));
    const Client client(daemon);
    for (int round = 0; round < 500; ++round) {
        ASSERT_EQ(error_of(client.try_acquire(4 * kMiB)), EDQUOT);
    }
    EXPECT_TRUE(daemon.wait_for_log("quota exceeded"));
    EXPECT_LT(std::ranges::count(daemon.log(), '\n'), 50);
}

TEST(GroupQuota, IsSharedByPrimaryAndSupplementaryMembers) {
    SKIP_UNLESS_ROOT();
    const Daemon daemon(with("[quota.group]\ngames = '8M'"));
    const User member{.uid = kNobody.uid, .gid = kNobody.gid, .groups = {7, kGames.gid}};
    const Holder primary(daemon, 6 * kMiB, kGames);
    EXPECT_EQ(error_for(daemon, 4 * kMiB, member), EDQUOT);
    EXPECT_EQ(error_for(daemon, 2 * kMiB, member), 0);
    EXPECT_EQ(error_for(daemon, 16 * kMiB, kNobody), 0);
}

TEST(GroupQuota, ChargesOnceWhenTheGroupIsPrimaryAndSupplementary) {
    SKIP_UNLESS_ROOT();
    const Daemon daemon(with("[quota.group]\ngames = '8M'"));
    const User twice{.uid = kGames.uid, .gid = kGames.gid, .groups = {kGames.gid}};
    const Holder holder(daemon, 4 * kMiB, twice);
    EXPECT_EQ(error_for(daemon, 4 * kMiB, twice), 0);
}

TEST(GroupQuota, IsFoundAmongHundredsOfGroups) {
    SKIP_UNLESS_ROOT();
    const Daemon daemon(with("[quota.group]\n40700 = '4M'"));
    User member = kNobody;
    for (gid_t group = 40000; group <= 40700; ++group) member.groups.push_back(group);
    EXPECT_EQ(error_for(daemon, 6 * kMiB, member), EDQUOT);
    EXPECT_EQ(error_for(daemon, 4 * kMiB, member), 0);
}

TEST(CgroupQuota, IsSharedByTheProcessesInIt) {
    const std::string cgroup = own_cgroup();
    SKIP_UNLESS(!cgroup.empty(), "needs cgroup v2");
    const Daemon daemon(with(concat("[quota.cgroup]\n'", cgroup, "' = '8M'")));
    const Holder holder(daemon, 6 * kMiB);
    const Result<Slice> refused = Client(daemon).try_acquire(4 * kMiB);
    EXPECT_EQ(error_of(refused), EDQUOT);
    EXPECT_CONTAINS(message_of(refused), "cgroup " + cgroup);
    EXPECT_EQ(error_for(daemon, 2 * kMiB), 0);
}

TEST(CgroupQuota, OnTheRootCoversEverybodyAndOnAnotherSubtreeNobodyHere) {
    SKIP_UNLESS(!own_cgroup().empty(), "needs cgroup v2");
    const Daemon daemon(
        with("[quota.cgroup]\n'/' = '8M'\n'/not-yet.slice' = 0\n'/not-yet.slice/job_*' = 0"));
    EXPECT_EQ(error_for(daemon, 8 * kMiB), 0);
    EXPECT_EQ(error_for(daemon, 10 * kMiB), EDQUOT);
}

TEST(LoweredQuota, TakesNothingAwayAndRefusesNewRequests) {
    const Daemon daemon(with("[quota.default]\nuser = '16M'"));
    const Client client(daemon);
    Slice held = client.acquire_filled(12 * kMiB, 'a');
    daemon.write_config(with("[quota.default]\nuser = '4M'").config);
    daemon.process().signal(SIGHUP);
    ASSERT_EVENTUALLY(client.stats().user_limit == 4 * kMiB);
    EXPECT_EQ(client.stats().headroom_bytes, 0U);
    EXPECT_EQ(error_of(client.try_acquire(1)), EDQUOT);
    EXPECT_TRUE(is_all(held.bytes(), 'a'));
    held.release();
    EXPECT_EQ(error_of(client.try_acquire(4 * kMiB)), 0);
}

TEST(NewQuota, CountsWhatItsMembersHoldAlready) {
    const Daemon daemon(with(""));
    const Client client(daemon);
    const Slice held = client.acquire(6 * kMiB);
    daemon.write_config(with(concat("[quota.group]\n", ::getgid(), " = '8M'")).config);
    daemon.process().signal(SIGHUP);
    ASSERT_EVENTUALLY(client.stats().headroom_bytes != kUnlimited);
    EXPECT_EQ(client.stats().headroom_bytes, 2 * kMiB);
}

TEST(UserLimit, OnConnectionsRefusesOneMoreUntilOneCloses) {
    const Daemon daemon(with("[limits]\nconnections = 4"));
    std::vector<RawClient> clients;
    // The harness's own connections may not have been seen to close yet.
    ASSERT_TRUE(wait_until([&] {
        if (auto client = RawClient::connect(daemon.socket()))
            clients.push_back(std::move(*client));
        return clients.size() == 4;
    }));
    const Result<RawClient> refused = RawClient::connect(daemon.socket());
    EXPECT_EQ(error_of(refused), EDQUOT);
    EXPECT_CONTAINS(message_of(refused), "connections");
    if (is_root()) {
        EXPECT_EQ(error_for(daemon, 1, kNobody), 0);
    }
    clients.pop_back();
    EXPECT_EVENTUALLY(RawClient::connect(daemon.socket()));
}

TEST(UserLimit, OnExtentsRefusesOneMoreUntilOneIsReleased) {
    const Daemon daemon(with("[limits]\nextents = 3"));
    const Client client(daemon);
    std::vector<Slice> slices;
    while (slices.size() < 3) slices.push_back(client.acquire(1));
    const Result<Slice> refused = client.try_acquire(1);
    EXPECT_EQ(error_of(refused), EDQUOT);
    EXPECT_CONTAINS(message_of(refused), "extents");
    EXPECT_EQ(client.stats().user_bytes, 3 * kHugePage);
    if (is_root()) {
        EXPECT_EQ(error_for(daemon, 1, kNobody), 0);
    }
    slices.pop_back();
    EXPECT_EQ(error_of(client.try_acquire(1)), 0);
}

TEST(UserLimit, OnWaitingRequestsRefusesOneMoreUntilOneEnds) {
    const Daemon daemon(with("[limits]\nwaiting_requests = 2"));
    const Slice all = Client(daemon).acquire(32 * kMiB);
    RawClient client = daemon.connect();
    const protocol::Acquire request{.bytes = 1, .timeout_ms = kLongWaitMs};
    const uint64_t first = start_waiting(client, request);
    start_waiting(client, request);
    const Result<RawSlice> refused = client.acquire(request);
    EXPECT_EQ(error_of(refused), EDQUOT);
    EXPECT_CONTAINS(message_of(refused), "waiting");
    EXPECT_EQ(error_of(client.call<protocol::Grant>(
                  protocol::Open{.name = "absent", .timeout_ms = kLongWaitMs})),
              EDQUOT);

    client.send_bytes(protocol::encode(first, protocol::Cancel{}));
    EXPECT_EQ(error_of(client.receive_slice()), ECANCELED);
    EXPECT_NO_THROW(start_waiting(client, request));
}

TEST(UserLimit, OnUnreadFdsRefusesAUserWhoDoesNotRead) {
    constexpr size_t kLimit = 32;
    const Daemon daemon(with(concat("[limits]\nunread_fds = ", kLimit)));
    const Slice shared = Client(daemon).acquire(1, {.name = "shared"});
    must(shared.publish());
    const protocol::Open request{.name = "shared"};
    std::vector<RawClient> stalled;
    while (stalled.size() < kLimit) {
        stalled.push_back(daemon.connect());
        stalled.back().send(request);
        ASSERT_TRUE(stalled.back().has_input(kPatience));
    }
    const auto refused = daemon.connect().call<protocol::Grant>(request);
    EXPECT_EQ(error_of(refused), EDQUOT);
    EXPECT_CONTAINS(message_of(refused), "unread");
    if (is_root()) {
        EXPECT_EQ(error_for(daemon, 1, kNobody), 0);
    }
    stalled.clear();
    EXPECT_EVENTUALLY(daemon.connect().call<protocol::Grant>(request));
}

}  // namespace
}  // namespace pinmem::test
