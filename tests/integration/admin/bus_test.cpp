// The bus interface: what it shows, who may use it, its signals, and life without it.
#include <systemd/sd-bus.h>
#include <unistd.h>

#include <algorithm>

#include "daemon/admin/bus/signals.hpp"
#include "daemon/event/loop.hpp"
#include "tests/integration/admin/node.hpp"
#include "tests/integration/injector.hpp"

namespace pinmem::test {
namespace {

const std::string kRoot = kManagerPath;
constexpr const char* kProperties = "org.freedesktop.DBus.Properties";
constexpr const char* kObjectManager = "org.freedesktop.DBus.ObjectManager";

// Collects the signals of one name, on a connection of its own.
class Watcher {
public:
    Watcher(const Bus& bus, const char* member, std::function<void(sd_bus_message*)> seen)
        : connection_(bus.connect()), seen_(std::move(seen)) {
        const auto on_signal = [](sd_bus_message* signal, void* self, sd_bus_error*) {
            static_cast<Watcher*>(self)->seen_(signal);
            return 0;
        };
        if (sd_bus_match_signal(get(), nullptr, nullptr, nullptr, nullptr, member, on_signal,
                                this) < 0) {
            give_up("cannot watch ", member);
        }
    }

    sd_bus* get() const { return connection_.get(); }
    [[nodiscard]] bool until(const std::function<bool()>& condition) const {
        return wait_until([&] {
            while (sd_bus_process(get(), nullptr) > 0) continue;
            return condition();
        });
    }

private:
    BusConnection connection_;
    std::function<void(sd_bus_message*)> seen_;
};

void expect_commands_refused(const Node& node, const std::string& refusal) {
    using namespace std::string_literals;
    const std::pair<std::string, std::vector<BusArgument>> commands[] = {
        {"SetQuota", {"user"s, "root"s, uint64_t{0}}},
        {"SetQuotaText", {"user"s, "root"s, "0"s}},
        {"UnsetQuota", {"user"s, "root"s}},
        {"SetPoolSize", {""s, 2 * kMiB}},
        {"SetPoolSizeText", {""s, "2M"s}},
        {"ResetPoolSize", {""s}},
        {"SetCuda", {false}},
        {"Revoke", {"user"s, "root"s}},
        {"RevokeUnshared", {"user"s, "root"s}},
        {"SetGuarantee", {"user"s, "root"s, kMiB}},
        {"SetGuaranteeText", {"user"s, "root"s, "1M"s}},
        {"UnsetGuarantee", {"user"s, "root"s}},
        {"AddTenant", {"web"s, "1M"s, ""s, false}},
        {"SetTenantPod", {"web"s, "team/train/main"s}},
        {"RemoveTenant", {"web"s}},
        {"Reload", {}},
    };
    const std::vector<std::string> readers = {"ListPools",  "ListQuotas",     "ListClients",
                                              "ListSlices", "ListGuarantees", "ListTenants",
                                              "GetConfig"};
    const std::string before = must(node.bus.call("GetConfig")).at(0).text;
    const auto as_nobody = [&] {
        for (const auto& [method, arguments] : commands) {
            const std::string error = error_of(node.bus.call(method, arguments));
            EXPECT_CONTAINS(error, SD_BUS_ERROR_ACCESS_DENIED) << method;
            EXPECT_CONTAINS(error, refusal) << method;
        }
        for (const std::string& method : readers) EXPECT_EQ(error_of(node.bus.call(method)), "");
        EXPECT_EQ(node.bus.property("CapacityBytes").number, 32 * kMiB);
        EXPECT_EQ(error_of(node.bus.call("GetManagedObjects", {}, kRoot, kObjectManager)), "");
    };
    EXPECT_EQ(in_child(as_nobody, kNobody), 0);
    EXPECT_EQ(must(node.bus.call("GetConfig")).at(0).text, before);
    for (const auto& [method, arguments] : commands) {
        EXPECT_EQ(error_of(node.bus.call(method, arguments)), "") << method;
    }

    // A method that is added later must be added to one of the lists.
    const std::string xml =
        must(node.bus.call("Introspect", {}, kRoot, "org.freedesktop.DBus.Introspectable"))
            .at(0)
            .text;
    size_t methods = 0;
    for (size_t at = xml.find(kManagerInterface); (at = xml.find("<method ", at)) != xml.npos;
         ++at) {
        ++methods;
    }
    EXPECT_EQ(methods, std::size(commands) + readers.size());
}

TEST(BusView, PropertiesAndListsFollowAGrant) {
    const Node node(small_pool() + "[quota.default]\nprocess = '8M'\n");
    RawClient client = node.daemon.connect();
    const RawSlice slice = must(client.acquire({.bytes = 6 * kMiB}));
    ASSERT_EQ(client.acquire({.bytes = 4 * kMiB}).error().code, EDQUOT);
    node.daemon.wait_until_filled();

    const std::pair<const char*, uint64_t> figures[] = {
        {"CapacityBytes", 32 * kMiB}, {"ReadyBytes", 26 * kMiB},
        {"RefillingBytes", 0},        {"LeasedBytes", 6 * kMiB},
        {"MissingBytes", 0},          {"Grants", 1},
        {"QuotaRefusals", 1},         {"Slices", 1}};
    for (const auto& [name, value] : figures)
        EXPECT_EQ(node.bus.property(name).number, value) << name;
    EXPECT_EQ(node.bus.property("SocketPath").text, node.daemon.socket());
    EXPECT_EQ(node.bus.property("HandOutCounts").items.size(),
              node.bus.property("HandOutBoundsUSec").items.size() + 1);

    const BusValue pool = node.entry("ListPools", "2M-node0");
    EXPECT_EQ(pool["Backing"].text, "shmem");
    EXPECT_EQ(pool["LeasedBytes"].number, 6 * kMiB);
    const BusValue process = node.bus.list("ListClients").at(0);
    EXPECT_EQ(process["Pid"].number, ::getpid());
    EXPECT_EQ(process["LimitBytes"].number, 8 * kMiB);
    EXPECT_EQ(process["PeakBytes"].number, 6 * kMiB);
    EXPECT_EQ(process["Refusals"].number, 1U);
    const BusValue lease = node.bus.list("ListSlices").at(0);
    EXPECT_EQ(lease["Id"].number, slice.grant.lease);
    EXPECT_EQ(lease["Bytes"].number, 6 * kMiB);
    EXPECT_EQ(lease["State"].text, "held");
}

TEST(BusView, ObjectsHaveTheSameKeysAsTheLists) {
    const Node node(small_pool() + "[quota.cgroup]\n'/a.slice/job_*' = '2M'\n");
    const RawClient client = node.daemon.connect();
    const std::array<std::string, 3> kinds[] = {
        {"ListPools", "/pool/2M_node0", "org.pinmem.Pinmem1.Pool"},
        {"ListQuotas", "/account/cgroup/a_2eslice/job_5f_2a", "org.pinmem.Pinmem1.Account"},
        {"ListClients", concat("/client/", ::getpid()), "org.pinmem.Pinmem1.Client"}};
    const BusValue managed =
        must(node.bus.call("GetManagedObjects", {}, kRoot, kObjectManager)).at(0);
    for (const auto& [method, path, interface] : kinds) {
        const BusValue all =
            must(node.bus.call("GetAll", {interface}, kRoot + path, kProperties)).at(0);
        EXPECT_EQ(all.keys, node.bus.list(method).at(0).keys);
        EXPECT_EQ(all.keys, managed[kRoot + path][interface].keys);
    }
    EXPECT_CONTAINS(
        error_of(node.bus.call("GetAll", {kinds[2][2]}, kRoot + "/client/0", kProperties)),
        SD_BUS_ERROR_UNKNOWN_OBJECT);
}

TEST(BusView, BusctlShowsTheTreeAndAnAccount) {
    const Node node(small_pool() + "[quota.user]\nnobody = '2M'\n[quota.cgroup]\n'/' = '4M'\n");
    const RawClient client = node.daemon.connect();
    const ProgramOptions options{.env = node.daemon.client_env()};
    const Output tree = run({"busctl", "--list", "tree", kBusName}, options);
    for (const std::string& path : {std::string("/pool/2M_node0"), concat("/account/user/nobody"),
                                    concat("/account/cgroup/_"), concat("/client/", ::getpid())}) {
        EXPECT_CONTAINS(tree.out, concat(kRoot, path, "\n")) << tree.err;
    }
    const Output account =
        run({"busctl", "introspect", kBusName, kRoot + "/account/user/nobody"}, options);
    for (const char* part : {".LimitBytes", "2097152", ".UsedBytes", ".PeakBytes", ".Refusals"}) {
        EXPECT_CONTAINS(account.out, part) << account.err;
    }
    const Output xml = run({"busctl", "introspect", "--xml-interface", kBusName, kRoot}, options);
    EXPECT_CONTAINS(xml.out, R"(<arg type="t" name="bytes" direction="in"/>)");
}

TEST(BusAccess, ThePolicyKeepsCommandsFromOtherUsers) {
    SKIP_UNLESS_ROOT();
    expect_commands_refused(Node(small_pool(), {}, Bus::Policy::kShipped), "Rejected send message");
}

TEST(BusAccess, TheDaemonRefusesThemWithoutThePolicy) {
    SKIP_UNLESS_ROOT();
    expect_commands_refused(Node(), "only root may call");
}

TEST(BusAccess, APrivateDaemonObeysItsOwnUserAndNoOther) {
    SKIP_UNLESS_ROOT();
    const Node node(small_pool("4M"), {.user = kGames});
    const auto reload = [&] { return error_of(node.bus.call("Reload")); };
    EXPECT_EQ(in_child([&] { EXPECT_EQ(reload(), ""); }, kGames), 0);
    EXPECT_EQ(in_child([&] { EXPECT_CONTAINS(reload(), "only root"); }, kNobody), 0);
}

TEST(BusSignals, AFloodOfRefusalsIsSummedUp) {
    constexpr uint64_t kRefusals = 300;
    const Node node(small_pool() + "[quota.default]\nprocess = 0\n");
    uint64_t signals = 0;
    uint64_t counted = 0;
    const Watcher watcher(node.bus, "Refused", [&](sd_bus_message* signal) {
        const char* kind = nullptr;
        uint32_t pid = 0;
        uint64_t requested = 0;
        uint64_t suppressed = 0;
        ASSERT_GT(sd_bus_message_read(signal, "ssuutst", &kind, nullptr, &pid, nullptr, &requested,
                                      nullptr, &suppressed),
                  0);
        EXPECT_STREQ(kind, "process");
        EXPECT_EQ(pid, ::getpid());
        EXPECT_EQ(requested, 2 * kMiB);
        ++signals;
        counted += 1 + suppressed;
    });
    RawClient client = node.daemon.connect();
    const auto start = std::chrono::steady_clock::now();
    for (uint64_t i = 0; i < kRefusals; ++i) ASSERT_FALSE(client.acquire({.bytes = 2 * kMiB}));
    ASSERT_TRUE(watcher.until([&] { return counted == kRefusals; })) << counted;
    const auto seconds = (std::chrono::steady_clock::now() - start) / std::chrono::seconds(1);
    EXPECT_LE(signals, 10 * (seconds + 1));
}

TEST(BusSignals, APoolSaysWhenItLosesBytesAndWhenItHasThemBack) {
    SKIP_UNLESS(Injector::is_available(), "needs seccomp's user notification");
    Injector injector;
    const Node node(small_pool("2M"), {.before_exec = injector.hook()});
    std::string last;
    const Watcher watcher(node.bus, "MissingChanged", [&](sd_bus_message* signal) {
        const char* pool = nullptr;
        uint64_t bytes = 0;
        ASSERT_GT(sd_bus_message_read(signal, "st", &pool, &bytes), 0);
        if (bytes > 0 || !last.empty()) last = concat(pool, "=", bytes);
    });
    RawClient client = node.daemon.connect();
    RawSlice slice = must(client.acquire({.bytes = 2 * kMiB}));
    injector.arm(at_every_fallocate(ENOSPC));
    must(client.release(slice));
    EXPECT_TRUE(watcher.until([&] { return last == concat("2M-node0=", 2 * kMiB); })) << last;
    injector.disarm();
    EXPECT_TRUE(watcher.until([&] { return last == "2M-node0=0"; })) << last;
}

// A daemon's values cannot be made to change this fast, so this drives the sender itself.
TEST(BusSignals, MissingBytesGiveTheFirstValueAndTheLastForEachPool) {
    const Bus bus;
    Child sender([&](Link& parent) {
        parent.meet();
        ::setenv("DBUS_SYSTEM_BUS_ADDRESS", bus.address().c_str(), 1);
        const auto loop = must(event::Loop::create(LoopKind::kEpoll));
        bus::Link link(*loop, {bus::Signals::attach, [] {}});
        bus::Signals signals(*loop, link);
        bool sent = false;
        loop->run([&] {
            if (link.outlet() == nullptr || std::exchange(sent, true)) return;
            for (uint64_t bytes = 100; bytes-- > 0;) signals.missing_changed("a", bytes);
            signals.missing_changed("b", 7);
        });
    });
    std::vector<std::string> heard;
    const Watcher watcher(bus, "MissingChanged", [&](sd_bus_message* signal) {
        const char* pool = nullptr;
        uint64_t bytes = 0;
        ASSERT_GT(sd_bus_message_read(signal, "st", &pool, &bytes), 0);
        heard.push_back(concat(pool, "=", bytes));
    });
    sender.meet();
    ASSERT_TRUE(watcher.until([&] { return heard.size() >= 3; }));
    EXPECT_EQ(heard, (std::vector<std::string>{"a=99", "b=7", "a=0"}));
}

TEST(BusSignals, AFollowerOfTheObjectsHearsOfClients) {
    const Node node;
    std::vector<std::string> events;
    const Watcher watcher(node.bus, nullptr, [&](sd_bus_message* signal) {
        const char* path = nullptr;
        if (sd_bus_message_read(signal, "o", &path) <= 0) return;
        events.push_back(concat(sd_bus_message_get_member(signal), " ", path));
    });
    ASSERT_GE(sd_bus_call_method(watcher.get(), kBusName, kManagerPath, kObjectManager,
                                 "GetManagedObjects", nullptr, nullptr, ""),
              0);
    Child child([&](Link& parent) {
        const RawClient client = node.daemon.connect();
        parent.meet_and_stay();
    });
    child.meet();
    const auto heard = [&](const char* member) {
        const std::string event = concat(member, " ", kRoot, "/client/", child.pid());
        return watcher.until([&] { return std::ranges::count(events, event) == 1; });
    };
    ASSERT_TRUE(heard("InterfacesAdded"));
    child.kill();
    EXPECT_TRUE(heard("InterfacesRemoved"));
}

TEST(BusOutage, ClientsAreServedAndTheDaemonJoinsAgain) {
    Node node;
    node.ok({"quota", "set", "process", "default", "4M"});
    node.bus.stop();
    ASSERT_TRUE(node.daemon.wait_for_log("lost the system bus"));
    RawClient client = node.daemon.connect();
    const RawSlice slice = must(client.acquire({.bytes = 4 * kMiB}));
    EXPECT_EQ(client.acquire({.bytes = 2 * kMiB}).error().code, EDQUOT);

    node.bus.start();
    node.bus.wait_for_service();
    EXPECT_EQ(node.bus.property("LeasedBytes").number, 4 * kMiB);
    EXPECT_EQ(error_of(node.bus.call("Reload")), "");
}

TEST(BusOutage, ABusThatStartsLaterIsJoined) {
    Node node(small_pool(), {.start = DaemonOptions::Start::kLater});
    node.bus.stop();
    node.daemon.launch();
    ASSERT_TRUE(node.daemon.wait_for_log("cannot reach the system bus"));
    node.bus.start();
    node.bus.wait_for_service();
    EXPECT_EQ(node.bus.property("CapacityBytes").number, 32 * kMiB);
}

TEST(BusOutage, TheNameIsTakenOnceItIsFree) {
    Node node(small_pool(), {.start = DaemonOptions::Start::kLater});
    const BusConnection other = node.bus.connect();
    ASSERT_GT(sd_bus_request_name(other.get(), kBusName, 0), 0);
    node.daemon.start();
    ASSERT_TRUE(node.daemon.wait_for_log("another program owns"));
    ASSERT_GE(sd_bus_release_name(other.get(), kBusName), 0);
    node.bus.wait_for_service();
    EXPECT_EQ(node.bus.property("CapacityBytes").number, 32 * kMiB);
}

TEST(BusOutage, ADaemonThatMayNotOwnTheNameSaysSoAndServes) {
    SKIP_UNLESS_ROOT();
    Node node(small_pool("4M"), {.user = kNobody, .start = DaemonOptions::Start::kLater},
              Bus::Policy::kShipped);
    node.daemon.launch();
    ASSERT_TRUE(node.daemon.wait_for_log("is its policy file installed?"));
    EXPECT_TRUE(node.daemon.connect().acquire({.bytes = 2 * kMiB}));
}

}  // namespace
}  // namespace pinmem::test
