// The device plugin's decisions, on a real daemon. tests/system has it with a real kubelet.
#include <filesystem>

#include "common/files.hpp"
#include "tests/integration/kubernetes/node.hpp"

namespace pinmem::test {
namespace {

using namespace kubernetes;
using namespace std::chrono_literals;
using namespace std::string_literals;

TEST(Offers, AreWholeGibibytesOfEachNodeAndThenWhatIsLeftOver) {
    const Supply supply{{{0, 2560 * kMiB}, {3, 1536 * kMiB}}, 0, true};
    EXPECT_EQ(make_offer(supply, {}),
              (Offer{{"node0-0", true}, {"node0-1", true}, {"node3-0", true}, {"any-0", true}}));
    EXPECT_EQ(node_of("node12-3"), 12);
    EXPECT_EQ(node_of("any-0"), std::nullopt);
    EXPECT_EQ(make_offer({{{0, kGiB - 1}}, 0, true}, {}), Offer());
    EXPECT_EQ(make_offer({{{0, kGiB}}, 2 * kGiB, true}, {}), Offer());
}

TEST(Offers, LoseOnlyFreeDevicesAndDoNotChangeWhenOneIsTaken) {
    Supply supply{{{0, 3 * kGiB}, {1, 3 * kGiB}}, kGiB + 1, true};
    const Offer offer = make_offer(supply, {});
    EXPECT_EQ(offer.size(), 4U);
    for (const auto& [device, healthy] : offer) EXPECT_EQ(make_offer(supply, {device}), offer);

    supply = {{{0, kGiB}, {1, kGiB}}, 0, false};
    EXPECT_EQ(make_offer(supply, {"node0-2"}), (Offer{{"node0-2", true}, {"node1-0", false}}));
    EXPECT_EQ(make_offer({}, {"node0-2"}), (Offer{{"node0-2", true}}));
}

TEST(Allocations, OneThatNeverStartedHasLongerToBeRecorded) {
    Allocations allocations;
    allocations.start(allocations.allocate({"a"}));
    allocations.allocate({"b"});
    const Clock::time_point now = Clock::now();
    for (const auto& [later, held] : std::initializer_list<std::pair<Duration, Devices>>{
             {1h, {"a", "b"}}, {1h + 2s, {"b"}}, {1h + 31s, {}}}) {
        allocations.follow({}, now + later, 1s);
        EXPECT_EQ(allocations.held(), held);
    }
}

class DevicePlugin : public KubernetesNode {
protected:
    const Devices one_ = {"node0-0"};
    const Devices other_ = {"node0-1"};
    const Devices both_ = {"node0-0", "node0-1"};

    DevicePlugin() {
        ::setenv("DBUS_SYSTEM_BUS_ADDRESS", bus_.address().c_str(), 1);
        restart_plugin();
    }
    ~DevicePlugin() override { ::unsetenv("DBUS_SYSTEM_BUS_ADDRESS"); }

    void restart_plugin() {
        must(plugin_.emplace(settings_, [this] { return listed_; }).restore());
    }

    // Of containers named "main", by their pods' UIDs.
    void record(const std::map<std::string, Devices>& pods) const {
        std::string entries = R"([{"PodUID":"u","ResourceName":"a.org/gpu","DeviceIDs":["0"]})";
        for (const auto& [uid, devices] : pods) {
            std::string ids;
            for (const std::string& id : devices) ids += concat(ids.empty() ? "" : ",", quote(id));
            entries +=
                concat(R"(,{"PodUID":")", uid, R"(","ContainerName":"main","ResourceName":")",
                       kResource, R"(","DeviceIDs":{"0":[)", ids, "]}}");
        }
        write_checkpoint(entries + "]");
    }

    // The kubelet has these pods, in the namespace "team".
    void set_pods(const std::map<std::string, Devices>& pods) {
        record(pods);
        listed_ = std::vector<Container>();
        for (const auto& [name, devices] : pods)
            listed_->push_back({"team/" + name, "main", devices, true});
    }

    // Beside those that run. Returns its directory.
    std::string run_pod(const std::string& name, const Devices& devices) {
        std::string directory = must(plugin_->allocate(devices));
        pods_[name] = devices;
        set_pods(pods_);
        must(plugin_->start(devices));
        return directory;
    }

    bool eventually(const std::function<bool()>& condition) {
        return wait_until([&] {
            plugin_->follow();
            return condition();
        });
    }
    bool goes(const std::string& directory) {
        return eventually([&] { return !tenant(directory); });
    }
    uint64_t gib(const std::string& directory, const char* key = "GuaranteedBytes") const {
        return tenant(directory).value()[key].number / kGiB;
    }
    Offer offer() {
        uint64_t version = 0;
        return plugin_->await_offer(version).value();
    }

    void leave_a_name(const std::string& directory) const {
        RawClient client = must(RawClient::connect(directory + "/socket"));
        RawSlice slice = must(client.acquire(
            {.bytes = 2 * kMiB, .flags = protocol::kPersist, .name = "left", .mode = 0600}));
        must(client.call<protocol::Done>(protocol::Publish{slice.grant.lease}));
    }

    std::map<std::string, Devices> pods_;
    Result<std::vector<Container>> listed_ = std::vector<Container>();
    std::optional<Plugin> plugin_;
};

TEST_F(DevicePlugin, APodHasATenantForAsLongAsItLasts) {
    const std::string directory = run_pod("train", both_);
    EXPECT_EQ(gib(directory, "LimitBytes"), 2U);
    EXPECT_EQ(gib(directory), 2U);
    EXPECT_EQ(tenant(directory).value()["Pod"].text, "team/train/main");
    EXPECT_EQ(tenant(directory).value()["HostNames"].number, 0U);
    leave_a_name(directory);

    must(plugin_->start(both_));
    EXPECT_EQ(tenant(directory).value()["PersistentBytes"].number, 2 * kMiB);

    set_pods({});
    ASSERT_TRUE(goes(directory));
    daemon_.wait_for_leased(0);
    EXPECT_EQ(bus_.property("GuaranteedBytes").number, 0U);
    plugin_->follow();
    EXPECT_CONTAINS(must(read_file(dir_ / "allocations.json")), R"("allocations": [])");
}

TEST_F(DevicePlugin, TheNextPodOnADeviceGetsItsGuaranteeAndNoneOfItsNames) {
    const std::string first = run_pod("first", both_);
    leave_a_name(first);
    pods_.clear();
    const std::string second = run_pod("second", both_);
    EXPECT_NE(first, second);
    EXPECT_EQ(gib(second), 2U);
    EXPECT_TRUE(goes(first));
    daemon_.wait_for_leased(0);
    EXPECT_EQ(tenant(second).value()["Pod"].text, "team/second/main");
}

TEST_F(DevicePlugin, AnInitContainerOfTheSameSizeSharesItsTenant) {
    const std::string init = must(plugin_->allocate(both_));
    restart_plugin();
    EXPECT_EQ(run_pod("train", both_), init);
    EXPECT_EQ(gib(init), 2U);
}

TEST_F(DevicePlugin, TheGuaranteeGoesToTheContainerThatStarts) {
    const std::string init = must(plugin_->allocate(both_));
    const std::string main = must(plugin_->allocate(one_));
    record({{"init", both_}, {"main", one_}});
    must(plugin_->start(both_));
    EXPECT_EQ(std::pair(gib(init), gib(main)), std::pair(2UL, 0UL));
    leave_a_name(init);
    ASSERT_EVENTUALLY(tenant(init).value()["Connections"].number == 0);

    must(plugin_->start(one_));
    EXPECT_EQ(std::pair(gib(init), gib(main)), std::pair(1UL, 1UL));
    daemon_.wait_for_leased(0);
}

TEST_F(DevicePlugin, APodStaysWhileTheCheckpointOrTheListHasIt) {
    for (const bool in_checkpoint : {true, false}) {
        pods_.clear();
        const std::string stays = run_pod("stays", one_);
        const std::string ends = run_pod("ends", other_);
        set_pods({{"stays", one_}});
        in_checkpoint ? listed_->clear() : record({});
        ASSERT_TRUE(goes(ends));
        EXPECT_EQ(gib(stays), 1U);
    }
}

TEST_F(DevicePlugin, NothingIsRemovedOnTheWordOfAKubeletThatCannotBeRead) {
    const std::string directory = run_pod("train", one_);
    const auto outlasts_the_grace = [&] {
        const Clock::time_point end = Clock::now() + 3 * settings_.interval;
        return eventually([&] { return Clock::now() > end; }) && tenant(directory);
    };
    set_pods({});
    listed_ = fail(EIO, "no kubelet");
    EXPECT_TRUE(outlasts_the_grace());
    set_pods({});
    put_file(checkpoint_, R"({"Version": 2})");
    EXPECT_TRUE(outlasts_the_grace());
    set_pods({});
    EXPECT_TRUE(goes(directory));
}

TEST_F(DevicePlugin, AForgottenContainerKeepsItsTenantWhileItIsConnected) {
    const std::string directory = run_pod("train", one_);
    RawClient client = must(RawClient::connect(directory + "/socket"));
    set_pods({});
    ASSERT_TRUE(eventually([&] { return gib(directory) == 0; }));
    must(client.acquire({.bytes = 2 * kMiB}));
    client.close();
    EXPECT_TRUE(goes(directory));
}

TEST_F(DevicePlugin, APodThatTheListLacksIsNamedByItsLogsAndMakesItOfferAgain) {
    const std::string directory = must(plugin_->allocate(one_));
    std::filesystem::create_directory(dir_ / "team_fetch-1_0a-1b");
    record({{"0a-1b", one_}});
    uint64_t version = 0;
    ASSERT_TRUE(plugin_->await_offer(version));
    plugin_->follow();
    EXPECT_EQ(tenant(directory).value()["Pod"].text, "team/fetch-1/main");
    EXPECT_TRUE(plugin_->await_offer(version));

    set_pods({{"train", one_}});
    plugin_->follow();
    EXPECT_FALSE(plugin_->await_offer(version));
}

TEST_F(DevicePlugin, TenantsAreRemadeAfterARebootBeforeTheKubeletIsUp) {
    const std::string directory = run_pod("train", both_);
    daemon_.stop();
    std::filesystem::remove_all(daemon_.dir().path() + ".state");
    daemon_.start();
    ASSERT_FALSE(tenant(directory));

    listed_ = fail(EIO, "no kubelet");
    // It has nothing to store, so a disk that takes no write does not stop it.
    std::filesystem::create_directory(dir_ / "allocations.json.new");
    restart_plugin();
    EXPECT_EQ(gib(directory), 2U);
    EXPECT_EQ(tenant(directory).value()["Pod"].text, "team/train/main");
}

TEST_F(DevicePlugin, TheOfferFollowsResizesOthersGuaranteesAndTheDaemonsHealth) {
    run_pod("train", other_);
    const Offer whole = {{"node0-0", true}, {"node0-1", true}};
    EXPECT_EQ(offer(), whole);
    must(bus_.call("SetGuarantee", {"user"s, "root"s, 6 * kMiB}));
    plugin_->follow();
    EXPECT_EQ(offer(), (Offer{{"node0-1", true}}));
    must(bus_.call("SetPoolSize", {""s, 2 * kGiB + 6 * kMiB}));
    plugin_->follow();
    EXPECT_EQ(offer(), whole);

    daemon_.stop();
    EXPECT_TRUE(eventually([&] {
        return offer() == Offer{{"node0-0", false}, {"node0-1", true}};
    }));
    EXPECT_CONTAINS(plugin_->allocate(one_).error().message, "systemctl start pinmemd");
    daemon_.start();
    plugin_->follow();
    EXPECT_EQ(offer(), whole);
}

TEST_F(DevicePlugin, ARefusedGuaranteeDelaysAContainerAndDoesNotFailItsPod) {
    must(bus_.call("SetGuarantee", {"user"s, "root"s, kGiB}));
    const std::string directory = must(plugin_->allocate(both_));
    set_pods({{"train", both_}});
    EXPECT_CONTAINS(plugin_->start(both_).error().message, "of team/train/main: the guarantees");
    must(bus_.call("UnsetGuarantee", {"user"s, "root"s}));
    must(plugin_->start(both_));
    EXPECT_EQ(gib(directory), 2U);
}

TEST_F(DevicePlugin, TenantsWhoseRecordIsLostGoAfterTheirPodsAndOthersStay) {
    const std::string directory = run_pod("train", one_);
    must(bus_.call("AddTenant", {"web"s, "2M"s, ""s, false}));
    put_file(dir_ / "allocations.json", R"({"format": 1, "alloc)");
    EXPECT_CONTAINS(Plugin(settings_, {}).restore().error().message, "allocations.json is damaged");
    put_file(dir_ / "allocations.json", R"({"format": 2})");
    EXPECT_CONTAINS(Plugin(settings_, {}).restore().error().message, "install the newer plugin");

    std::filesystem::remove(dir_ / "allocations.json");
    restart_plugin();
    EXPECT_EQ(gib(directory), 1U);
    EXPECT_CONTAINS(plugin_->start(one_).error().message, "replace the pod");
    set_pods({});
    EXPECT_TRUE(goes(directory));
    EXPECT_EQ(bus_.list("ListTenants").at(0)["Name"].text, "web");
}

TEST_F(DevicePlugin, TheFirstFormatOfItsFileStillOpens) {
    put_file(dir_ / "allocations.json", R"({"format": 1, "allocations": [
        {"tenant": "k8s-1", "devices": ["node0-0", "node0-1"], "pod": "a/b/init", "turn": 1,
         "started": true},
        {"tenant": "k8s-2", "devices": ["node0-0"], "pod": "a/b/c", "turn": 2, "started": false}]})");
    record({{"init", both_}, {"main", one_}});
    restart_plugin();
    const std::string directory = must(plugin_->allocate(one_));
    EXPECT_EQ(directory + "/socket", daemon_.tenant_socket("k8s-2"));
    EXPECT_EQ(tenant(directory).value()["Pod"].text, "a/b/c");
    EXPECT_EQ(bus_.property("GuaranteedBytes").number, 2 * kGiB);
}

}  // namespace
}  // namespace pinmem::test
