// pinmemctl on a shared node: guarantees, tenants, the limit that binds, and who holds what.
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/integration/admin/node.hpp"
#include "tests/integration/clients.hpp"

namespace pinmem::test {
namespace {

// The details of a check's findings, which must leave the exit status 0.
std::string doctor_says(const Node& node, const std::string& check) {
    return jq(concat(R"([.checks[] | select(.check == ")", check, R"(").detail] | join("; "))"),
              node.ok({"doctor", "--json"}));
}

void expect_metrics(const Node& node, const std::vector<std::string>& lines) {
    const std::string text = node.ok({"metrics"});
    for (const std::string& line : lines) EXPECT_CONTAINS(text, concat("\npinmem_", line, "\n"));
}

TEST(GuaranteeCommands, AShortfallShowsEverywhereUntilItIsMet) {
    const Node node;
    EXPECT_EQ(node.ok({"guarantee"}), "No guarantees are set.\n");
    RawClient client = node.daemon.connect();
    RawSlice slice = must(client.acquire({.bytes = 20 * kMiB}));
    EXPECT_CONTAINS(node.ok({"guarantee", "set", "user", "games", "50%"}), "is now 50%.");

    const std::string lack = "user games lacks 4 MiB of its guaranteed 16 MiB";
    EXPECT_CONTAINS(node.ok({"guarantee"}), "user         16M     0         4M  runtime  games\n");
    EXPECT_CONTAINS(node.ok({"status"}), lack);
    EXPECT_EQ(doctor_says(node, "guarantees"), lack);
    expect_metrics(node,
                   {"guaranteed_bytes 16777216", "guarantee_shortfall_bytes 4194304",
                    R"(account_guarantee_bytes{kind="user",name="games"} 16777216)",
                    R"(account_guarantee_shortfall_bytes{kind="user",name="games"} 4194304)"});

    must(client.release(slice));
    node.daemon.wait_until_idle();
    EXPECT_EQ(jq(".[].shortfall_bytes", node.ok({"guarantee", "--json"})), "0");
    EXPECT_EQ(doctor_says(node, "guarantees"), "");
    EXPECT_EQ(node.ctl({"guarantee", "set", "user", "nobody", "18M"}).status, 1);
    node.ok({"guarantee", "unset", "user", "games"});
    EXPECT_FALSE(contains(node.ok({"status"}), "GUARANTEED"));
}

TEST(GuaranteeCommands, AQuotaThatCanDefeatOneIsNamed) {
    const Node node(small_pool() + "[quota.user]\ngames = '4M'\n[guarantee.user]\ngames = '8M'\n");
    const std::string said = doctor_says(node, "guarantees");
    EXPECT_CONTAINS(said, "user games may not get its guaranteed 8 MiB: ");
    EXPECT_CONTAINS(said, "4 MiB");
    EXPECT_CONTAINS(node.ok({"guarantee"}), said);
    expect_metrics(node, {R"(account_guarantee_obstructed{kind="user",name="games"} 1)"});
}

TEST(Listings, ShowChargesAndTheGuaranteeThatTheyCanDefeat) {
    const Node node(small_pool() + "[quota.cgroup]\n'/' = '1G'\n[guarantee.user]\ngames = '8M'\n");
    RawClient client = node.daemon.connect();
    client.send(protocol::Charge{500 * kMiB});
    const RawSlice charge = must(client.receive_slice());
    EXPECT_CONTAINS(node.ok({"status"}), "500 MiB pinned elsewhere");
    EXPECT_CONTAINS(node.ok({"quota"}), " 500M ");
    EXPECT_CONTAINS(node.ok({"list", "clients"}), " 500M ");
    EXPECT_CONTAINS(doctor_says(node, "guarantees"), "the quota of cgroup /");
    expect_metrics(node, {"charged_bytes 524288000",
                          R"(account_charged_bytes{kind="cgroup",name="/"} 524288000)"});
}

TEST(TenantCommands, ATenantIsAddedShownAndRemoved) {
    const Node node;
    const std::string socket =
        jq(".socket",
           node.ok({"tenant", "add", "web", "--quota", "8M", "--guarantee", "4M", "--json"}));
    RawClient client = must(RawClient::connect(socket));
    const RawSlice slice = must(client.acquire({.bytes = 2 * kMiB}));
    EXPECT_EQ(jq(".[] | [.limit_bytes, .guaranteed_bytes, .used_bytes, .host_names]",
                 node.ok({"tenant", "list", "--json"})),
              "[8388608,4194304,2097152,false]");
    EXPECT_CONTAINS(node.ok({"tenant"}), socket + "\n");
    for (const std::string& text :
         {node.ok({"list"}), node.ok({"list", "clients"}), node.ok({"top", "--count", "1"})}) {
        EXPECT_CONTAINS(text, "  tenant web\n");
    }
    EXPECT_CONTAINS(node.ok({"status"}), "Tenants     1\n");
    expect_metrics(node, {"tenants 1", R"(tenant_connections{name="web"} 1)",
                          R"(account_used_bytes{kind="tenant",name="web"} 2097152)",
                          R"(account_guarantee_used_bytes{kind="tenant",name="web"} 2097152)"});

    EXPECT_EQ(node.ctl({"tenant", "add", "web", "--quota", "2M"}).status, 1);
    EXPECT_EQ(node.ctl({"tenant", "add", "db"}).status, 2);
    node.ok({"tenant", "remove", "web"});
    EXPECT_EQ(node.ok({"tenant", "list"}), "No tenants.\n");
}

TEST(TenantCommands, APodIsNamedWhereverItsTenantShowsAndAfterARestart) {
    Node node(small_pool() + "[tenant.web]\nquota = '2M'\n");
    const auto set_pod = [&](const std::string& tenant, const std::string& pod) {
        return error_of(node.bus.call("SetTenantPod", {tenant, pod}));
    };
    node.ok({"tenant", "add", "k8s-1", "--quota", "8M", "--guarantee", "4M"});
    EXPECT_CONTAINS(set_pod("k8s-2", "a/b/c"), "there is no tenant");
    EXPECT_CONTAINS(set_pod("web", "a/b/c"), "is in the configuration");
    EXPECT_CONTAINS(set_pod("k8s-1", "a/b"), "is not NAMESPACE/POD/CONTAINER");
    EXPECT_EQ(set_pod("k8s-1", "team/train.0/main"), "");
    node.daemon.restart();

    RawClient client = must(RawClient::connect(node.daemon.tenant_socket("k8s-1")));
    const RawSlice slice = must(client.acquire({.bytes = 2 * kMiB}));
    EXPECT_CONTAINS(client.acquire({.bytes = 8 * kMiB}).error().message,
                    "raise the limit of pinmem.org/memory-gib for team/train.0/main");
    for (const std::string& text :
         {node.ok({"list"}), node.ok({"top", "--count", "1"}), node.ok({"quota"}),
          node.ok({"guarantee"}), node.ok({"tenant"})}) {
        EXPECT_CONTAINS(text, " team/train.0/main");
    }
    EXPECT_EQ(jq("map(.pod // empty)", node.ok({"list", "clients", "--json"})),
              R"(["team/train.0/main"])");
    const std::string labels = R"(name="k8s-1",namespace="team",pod="train.0",container="main"})";
    expect_metrics(node,
                   {"tenant_connections{" + labels + " 1", R"(tenant_connections{name="web"} 0)",
                    R"(account_used_bytes{kind="tenant",)" + labels + " 2097152"});
}

TEST(TenantCommands, AddingSaysWhatToMount) {
    const Node node;
    const std::string said = node.ok({"tenant", "add", "web", "--quota", "25%", "--host-names"});
    const BusValue tenant = node.entry("ListTenants", "web");
    const std::string socket = tenant["Socket"].text;
    ASSERT_TRUE(socket.ends_with("/socket")) << "a container's library looks for that name";
    EXPECT_CONTAINS(said,
                    concat("--volume ", socket.substr(0, socket.rfind('/')), ":/run/pinmem:ro"));
    EXPECT_EQ(tenant["HostNames"].number, 1U);
}

TEST(Holders, AClientShowsTheLimitThatBindsAndItsNamedSlices) {
    const std::string gid = concat(::getegid());
    const Node node(small_pool() +
                    concat("[quota.default]\nprocess = '16M'\n[quota.group]\n", gid, " = '10M'\n"));
    const Client client(node.daemon);
    const Slice plain = client.acquire(2 * kMiB);
    const Slice named = client.acquire(4 * kMiB, {.name = "model"});
    const std::string text = node.ok({"list", "clients"});
    EXPECT_CONTAINS(text, "USED  NAMED  CHARGED  PEAK  LIMIT  ROOM  SLICES");
    EXPECT_CONTAINS(text, "  6M     4M        0    6M    10M    4M       2");
    EXPECT_CONTAINS(text, "  group ");
}

TEST(Holders, DoctorNamesTheClientsThatCouldTakeEverything) {
    const Node node(small_pool() + "[quota.default]\nuser = '100%'\n");
    EXPECT_EQ(doctor_says(node, "coverage"), "");
    const Client client(node.daemon);
    const std::string pid = concat(::getpid());
    EXPECT_CONTAINS(doctor_says(node, "coverage"), concat("all 32 MiB: ", pid, " (admin_test of "));

    // The user's 100% is then the limit with the least room, though the smaller one covers it too.
    const Slice named = client.acquire(16 * kMiB, {.name = "model"});
    node.ok({"quota", "set", "process", pid, "24M"});
    EXPECT_EQ(doctor_says(node, "coverage"), "");
}

TEST(Holders, AnInheritedSliceShowsWhoMapsItToThoseWhoMaySee) {
    SKIP_UNLESS_ROOT();
    const Node node;
    RawClient client = node.daemon.connect();
    RawSlice slice = must(client.acquire({.bytes = 2 * kMiB}));
    Child heir([&](Link& parent) {
        ::prctl(PR_SET_NAME, kHostileName);
        parent.meet();
        parent.meet();
        const Mapping mapping(slice);
        parent.meet_and_stay();
    });
    heir.meet();
    ASSERT_FALSE(must(client.release(slice)));
    EXPECT_EQ(jq(".[0].mapped_by", node.ok({"list", "--json"})), "[]");

    heir.meet();
    heir.meet();
    EXPECT_CONTAINS(node.ok({"list"}),
                    concat("is mapped by ", heir.pid(), " (", kHostileNameAsText, ")"));
    EXPECT_EQ(jq("[.[0].mapped_by[].pid]", node.ok({"list", "--json"})),
              concat('[', heir.pid(), ']'));
    EXPECT_CONTAINS(node.ctl({"list"}, {.user = kNobody}).out, "no process that you may see");
}

TEST(Holders, RevokingCanSpareWhatIsShared) {
    const Node node;
    const Client client(node.daemon);
    const Slice own = client.acquire(2 * kMiB);
    const Slice shared =
        client.acquire_filled(4 * kMiB, 'x', {.flags = PINMEM_PERSIST, .name = "model"});
    must(shared.publish());
    node.ok({"revoke", "--spare-shared", "user", concat(::geteuid())});
    node.daemon.wait_for_leased(4 * kMiB);
    EXPECT_TRUE(client.list().empty());
    EXPECT_TRUE(is_all(shared.bytes(), 'x'));
}

}  // namespace
}  // namespace pinmem::test
