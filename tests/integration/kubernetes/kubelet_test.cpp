// pinmem-device-plugin itself, and a stand-in for the kubelet. The messages are spelt out by their
// field numbers in Kubernetes' APIs, so that they check kubelet.proto.
#include <mutex>

#include "tests/integration/kubernetes/node.hpp"
#include "tools/kubernetes/rpc.hpp"

namespace pinmem::test {
namespace {

namespace rpc = kubernetes::rpc;

// A string or a message in protobuf's encoding.
std::string field(int number, const std::string& content) {
    std::string bytes(1, static_cast<char>(number << 3 | 2));
    size_t size = content.size();
    for (; size >= 128; size >>= 7) bytes += static_cast<char>(size | 128);
    return bytes + static_cast<char>(size) + content;
}

std::string truth(int number) {
    return {static_cast<char>(number << 3), 1};
}

class Kubelet : public KubernetesNode {
protected:
    std::vector<std::string> command(const std::vector<std::string>& options) const {
        std::vector<std::string> words = {
            locate("PINMEM_TEST_DEVICE_PLUGIN", "tools/kubernetes/pinmem-device-plugin"),
            "--device-plugins=" + dir_.path(), "--pod-resources=" + settings_.pod_resources,
            "--state=" + dir_.path()};
        words.insert(words.end(), options.begin(), options.end());
        return words;
    }

    // Returns what the plugin registers.
    std::string start_kubelet() {
        registrar_.reset();
        set(registration_, "");
        const auto take = [this](const std::string& request) {
            set(registration_, request);
            return std::string();
        };
        registrar_ =
            must(rpc::serve(dir_ / "kubelet.sock", {{{"/v1beta1.Registration/Register", take}}}));
        EXPECT_EVENTUALLY(!get(registration_).empty());
        return get(registration_);
    }

    Result<std::string> call(const std::string& method, const std::string& request) const {
        return rpc::call(socket_, ("/v1beta1.DevicePlugin/" + method).c_str(), request, kPatience);
    }

    void set(std::string& shared, const std::string& value) {
        const std::lock_guard lock(mutex_);
        shared = value;
    }
    std::string get(const std::string& shared) {
        const std::lock_guard lock(mutex_);
        return shared;
    }

    const std::string socket_ = dir_ / ".pinmem/socket";
    std::mutex mutex_;
    std::string registration_;
    std::string pods_;
    rpc::Server registrar_;
    rpc::Server lister_ = must(rpc::serve(
        settings_.pod_resources,
        {{{"/v1.PodResourcesLister/List", [this](const std::string&) { return get(pods_); }}}}));
};

TEST_F(Kubelet, IsServedFromRegistrationToThePodsEnd) {
    const std::string library = dir_ / "preload.so";
    put_file(library, "");
    Program plugin(
        command({"--interval=50", "--host-names", "--preload", "--preload-library=" + library}),
        {.env = daemon_.client_env()});
    const std::string resource = "pinmem.org/memory-gib";
    for (int starts = 0; starts < 2; ++starts) {
        ASSERT_EQ(start_kubelet(), field(1, "v1beta1") + field(2, ".pinmem/socket") +
                                       field(3, resource) + field(4, truth(1)))
            << plugin.err();
    }
    EXPECT_EQ(must(call("GetDevicePluginOptions", "")), truth(1));

    const auto device = [](const char* id) {
        return field(1, field(1, id) + field(2, "Healthy") + field(3, field(1, "")));
    };
    std::vector<std::string> offers;
    must(rpc::watch(socket_, "/v1beta1.DevicePlugin/ListAndWatch", [&](const std::string& offer) {
        offers.push_back(offer);
        must(bus_.call("SetPoolSize", {std::string(), kGiB}));
        return offers.size() < 2;
    }));
    EXPECT_EQ(offers, (std::vector{device("node0-0") + device("node0-1"), device("node0-0")}));

    const std::string devices = field(1, "node0-0");
    const std::string grants = must(call("Allocate", field(1, devices)));
    const std::string socket = bus_.list("ListTenants").at(0)["Socket"].text;
    const std::string directory = socket.substr(0, socket.rfind('/'));
    const std::string inside = "/run/pinmem-preload/libpinmem-preload.so";
    EXPECT_EQ(grants,
              field(1, field(1, field(1, "LD_PRELOAD") + field(2, inside)) +
                           field(2, field(1, "/run/pinmem") + field(2, directory) + truth(3)) +
                           field(2, field(1, inside) + field(2, library) + truth(3))));

    const std::string container = field(1, "main") +
                                  field(2, field(1, "a.org/gpu") + field(2, "gpu0")) +
                                  field(2, field(1, resource) + field(2, "node0-0"));
    set(pods_, field(1, field(1, "train") + field(2, "team") + field(3, container)));
    must(call("PreStartContainer", devices));
    EXPECT_EQ(tenant(directory).value()["Pod"].text, "team/train/main");
    EXPECT_EQ(tenant(directory).value()["HostNames"].number, 1U);
    EXPECT_CONTAINS(call("PreStartContainer", field(1, "any-7")).error().message, "no tenant");
    EXPECT_CONTAINS(call("Allocate", "\xff").error().message, "cannot understand");

    set(pods_, "");
    EXPECT_EVENTUALLY(!tenant(directory));
    EXPECT_CONTAINS(run(command({})).err, "another pinmem-device-plugin");
    EXPECT_CONTAINS(run(command({"--preload", "--preload-library=/none.so"})).err, "/none.so");

    ::unlink(socket_.c_str());
    EXPECT_EQ(plugin.wait(), 1);
    EXPECT_CONTAINS(plugin.err(), "was removed");
}

}  // namespace
}  // namespace pinmem::test
