// Tenants: sockets with an account and names of their own.
#include <sys/stat.h>

#include "tests/integration/clients.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test::tenant_tests {
namespace {

class Tenants : public testing::Test {
protected:
    static constexpr pinmem_acquire_options kKept{.flags = PINMEM_PERSIST, .name = "data"};

    Result<BusValue> add(const std::string& name, const std::string& guarantee = "",
                         bool host_names = false) {
        return bus_.call("AddTenant", {name, "8M", guarantee, host_names});
    }
    Client client_of(std::string_view tenant) const {
        return Client(daemon_.tenant_socket(tenant));
    }
    void reload(const std::string& toml) {
        daemon_.write_config(pool_ + toml);
        must(bus_.call("Reload"));
    }

    const std::string pool_ = pool_toml("32M", "backing = 'shmem'");
    Bus bus_;
    Daemon daemon_{{.config = pool_ + "[tenant.a]\nquota = '8M'\n[quota.default]\nuser = '16M'\n",
                    .bus = &bus_}};
};

TEST_F(Tenants, HaveTheirOwnNamesAndQuotas) {
    EXPECT_EQ(must(add("b")).at(0).text, daemon_.tenant_socket("b"));
    const Client host(daemon_);
    const Client a = client_of("a");
    const Client b = client_of("b");
    for (const auto& [client, mark] : {std::pair(&host, 'h'), {&a, 'a'}, {&b, 'b'}}) {
        must(client->acquire_filled(6 * kMiB, mark, kKept).publish());
    }
    EXPECT_TRUE(is_all(must(a.open("data")).bytes(), 'a'));
    EXPECT_TRUE(is_all(must(host.open("data")).bytes(), 'h'));
    EXPECT_EQ(a.list().size() + host.list().size(), 2U);
    EXPECT_CONTAINS(message_of(a.try_acquire(4 * kMiB)),
                    "tenant a holds 6 MiB of 8 MiB (6 MiB of it in idle named slices)");
    EXPECT_EQ(host.stats().user_bytes, 6 * kMiB);

    // Nor does a guessed id tell it another's name.
    RawClient guesser = must(RawClient::connect(daemon_.tenant_socket("a")));
    for (const Client* other : {&host, &b}) {
        const protocol::Publish guess{other->list().at(0).info.id};
        EXPECT_EQ(error_of(guesser.call<protocol::Done>(guess)), ENOENT);
    }

    // Root there is no administrator, and cannot reach the host's name of the same owner.
    const pinmem_remove_options roots{.flags = PINMEM_OTHER_OWNER, .owner = ::geteuid()};
    must(a.remove("data", roots));
    EXPECT_EQ(error_of(a.remove("data", roots)), ENOENT);
    EXPECT_EQ(error_of(a.open("data", {.flags = PINMEM_OTHER_OWNER, .owner = ::geteuid()})),
              ENOENT);
    EXPECT_TRUE(is_all(must(b.open("data")).bytes(), 'b'));
    EXPECT_EQ(host.list().size(), 1U);
}

TEST_F(Tenants, ShareTheirNamesAmongTheirUidsBehindAClosedDirectory) {
    SKIP_UNLESS_ROOT();
    must(client_of("a").acquire_filled(2 * kMiB, 'a', kKept).publish());
    const std::string socket = daemon_.tenant_socket("a");
    EXPECT_EQ(in_child([&] { EXPECT_EQ(error_of(RawClient::connect(socket)), EACCES); }, kNobody),
              0);
    // Its directory as the working one stands in for a mount.
    EXPECT_EQ(in_child([&] {
                  must_call(
                      ::chdir(socket.substr(0, socket.rfind('/')).c_str()) | ::setuid(kNobody.uid),
                      "setuid");
                  RawClient client = must(RawClient::connect("socket"));
                  client.send(protocol::Open{.name = "data", .flags = protocol::kWritable});
                  EXPECT_EQ(error_of(client.receive_slice()), 0);
                  EXPECT_EQ(client.stats().user_used, 2 * kMiB);
              }),
              0);
}

TEST_F(Tenants, OpenTheHostsPublicNamesOnlyWhereThatIsAllowedAndOnlyForReading) {
    must(add("b", "", true));
    const Client host(daemon_);
    must(
        host.acquire_filled(2 * kMiB, 'm', {.flags = PINMEM_PERSIST, .mode = 0666, .name = "model"})
            .publish());
    must(host.acquire(2 * kMiB, {.flags = PINMEM_PERSIST, .mode = 0640, .name = "private"})
             .publish());
    const pinmem_open_options hosts{.flags = PINMEM_OTHER_OWNER, .owner = ::geteuid()};
    EXPECT_EQ(error_of(client_of("a").open("model", hosts)), ENOENT);

    const Client b = client_of("b");
    EXPECT_TRUE(is_all(must(b.open("model", hosts)).bytes(), 'm'));
    EXPECT_EQ(b.list().at(0).name, "model");
    EXPECT_EQ(b.list().size(), 1U);
    EXPECT_EQ(error_of(b.open("model")), ENOENT);
    EXPECT_EQ(error_of(b.open("private", hosts)), ENOENT);
    EXPECT_EQ(error_of(b.open(
                  "model", {.flags = PINMEM_OTHER_OWNER | PINMEM_WRITABLE, .owner = ::geteuid()})),
              EACCES);
    EXPECT_EQ(error_of(b.remove("model", {.flags = PINMEM_OTHER_OWNER, .owner = ::geteuid()})),
              ENOENT);
}

TEST_F(Tenants, RemovalDropsNamesAndGuaranteeAndHarmsNoHolder) {
    must(add("b", "8M"));
    const Client b = client_of("b");
    must(b.acquire(2 * kMiB, kKept).publish());
    Slice held = b.acquire_filled(4 * kMiB, 'b', {.flags = PINMEM_PERSIST, .name = "held"});
    must(held.publish());
    RawClient waiter = must(RawClient::connect(daemon_.tenant_socket("b")));
    start_waiting(waiter, protocol::Acquire{.bytes = 4 * kMiB, .timeout_ms = kLongWaitMs});

    must(bus_.call("RemoveTenant", {"b"}));
    EXPECT_EQ(reason_for_disconnect(waiter), ECONNREFUSED);
    EXPECT_FALSE(exists(daemon_.tenant_socket("b")));
    EXPECT_TRUE(bus_.list("ListGuarantees").empty());
    daemon_.wait_for_leased(4 * kMiB);
    EXPECT_TRUE(is_all(held.bytes(), 'b'));

    must(add("b"));
    EXPECT_TRUE(client_of("b").list().empty());
    held.release();
    daemon_.wait_until_idle();
}

TEST_F(Tenants, OutlastARestartWithTheirGuaranteesAndDirectories) {
    must(add("b", "6M", true));
    must(bus_.call("SetGuarantee", {"user", "1234", 20 * kMiB}));
    const std::string config = must(bus_.call("GetConfig")).at(0).text;
    const auto directory = [&] {
        struct stat found {};
        const std::string socket = daemon_.tenant_socket("b");
        must_call(::stat(socket.substr(0, socket.rfind('/')).c_str(), &found), "stat");
        return found.st_ino;
    };
    const ino_t mounted = directory();
    const Client b = client_of("b");
    const Slice held = b.acquire(4 * kMiB);
    daemon_.kill();
    daemon_.start();

    EXPECT_EQ(must(bus_.call("GetConfig")).at(0).text, config);
    EXPECT_EQ(directory(), mounted);
    EXPECT_EQ(error_of(b.try_acquire(6 * kMiB)), EDQUOT);
    EXPECT_EQ(bus_.list("ListGuarantees").at(0)["UsedBytes"].number, 4 * kMiB);
    EXPECT_CONTAINS(message_of(Client(daemon_).try_acquire(8 * kMiB)),
                    "22 MiB is guaranteed to others");
}

TEST_F(Tenants, ComeAndGoWithTheFile) {
    must(client_of("a").acquire(2 * kMiB, kKept).publish());
    must(bus_.call("SetQuotaText", {"tenant", "a", "4M"}));
    must(bus_.call("SetGuaranteeText", {"tenant", "a", "30M"}));
    EXPECT_CONTAINS(message_of(bus_.call("RemoveTenant", {"a"})), "in the configuration");
    reload("[tenant.c]\nquota = '25%'\nguarantee = '4M'\n");
    daemon_.wait_until_idle();
    EXPECT_EVENTUALLY(!exists(daemon_.tenant_socket("a")));
    EXPECT_EQ(client_of("c").stats().user_limit, 8 * kMiB);
    EXPECT_FALSE(contains(must(bus_.call("GetConfig")).at(0).text, "tenant.\"a\""));
}

TEST_F(Tenants, ThatWentWhileNoDaemonRanLeaveNoDirectoryForASuccessor) {
    daemon_.stop();
    daemon_.write_config(pool_);
    daemon_.start();
    const std::string socket = daemon_.tenant_socket("a");
    EXPECT_EVENTUALLY(!exists(socket.substr(0, socket.rfind('/'))));
}

TEST_F(Tenants, SparingSharedSlicesSparesUnpublishedOnesToo) {
    const Client a = client_of("a");
    const Slice shared = a.acquire_filled(2 * kMiB, 's', {.name = "shared"});
    const Slice own = a.acquire(2 * kMiB);
    EXPECT_EQ(must(bus_.call("RevokeUnshared", {"tenant", "a"})).at(0).number, 1U);
    EXPECT_TRUE(raises_sigbus(own.bytes().data()));
    EXPECT_FALSE(raises_sigbus(shared.bytes().data()));
}

TEST_F(Tenants, BadRequestsChangeNothing) {
    const std::string config = must(bus_.call("GetConfig")).at(0).text;
    const std::string huge(100'000, 'x');
    for (const char* name : {"a", "", "..", "x/y", "default", ".x", huge.c_str()}) {
        EXPECT_NE(error_of(add(name)), 0) << name;
    }
    EXPECT_CONTAINS(message_of(add("b", "34M")), "would add up to 34 MiB");
    EXPECT_CONTAINS(message_of(bus_.call("SetQuotaText", {"tenant", "b", "1M"})), "no tenant");
    EXPECT_CONTAINS(message_of(bus_.call("SetGuaranteeText", {"user", "default", "1M"})),
                    "one user");
    EXPECT_CONTAINS(message_of(bus_.call("SetGuaranteeText", {"user", "0", "unlimited"})),
                    "NoRoom");
    const std::vector<std::pair<const char*, std::vector<BusArgument>>> calls = {
        {"SetQuotaText", {huge, "a", "1M"}},   {"SetQuotaText", {"user", huge, "1M"}},
        {"SetQuotaText", {"user", "0", huge}}, {"SetPoolSizeText", {huge, "1G"}},
        {"SetPoolSizeText", {"", huge}},       {"Revoke", {huge, "1"}},
        {"Revoke", {"slice", huge}},           {"RemoveTenant", {huge}},
        {"AddTenant", {"b", huge, "", false}}};
    for (const auto& [method, arguments] : calls) {
        const auto reply = bus_.call(method, arguments);
        EXPECT_TRUE(!reply && reply.error().message.size() < 1000) << method;
    }
    EXPECT_EQ(must(bus_.call("GetConfig")).at(0).text, config);
}

TEST_F(Tenants, PoolsCannotShrinkBelowTheGuarantees) {
    must(add("b", "8M"));
    must(bus_.call("SetGuaranteeText", {"cgroup", "/jobs/*", "50%"}));
    EXPECT_CONTAINS(message_of(bus_.call("SetPoolSizeText", {"", "12M"})), "add up to 14 MiB");
    daemon_.write_config(pool_toml("12M", "backing = 'shmem'"));
    EXPECT_CONTAINS(message_of(bus_.call("Reload")), "add up to 14 MiB");
    must(bus_.call("SetPoolSizeText", {"", "16M"}));
}

}  // namespace
}  // namespace pinmem::test::tenant_tests
