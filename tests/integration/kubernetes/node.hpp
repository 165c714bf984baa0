// A daemon on a private bus, and the directories of a kubelet.
#pragma once

#include "tests/support/testing.hpp"
#include "tools/kubernetes/plugin.hpp"

namespace pinmem::test {

class KubernetesNode : public testing::Test {
protected:
    KubernetesNode() { write_checkpoint("null"); }

    void write_checkpoint(const std::string& entries) const {
        put_file(checkpoint_, concat(R"({"Data":{"PodDeviceEntries":)", entries,
                                     R"(,"RegisteredDevices":{}},"Checksum":1})"));
    }

    // Of a directory that the plugin gave out.
    std::optional<BusValue> tenant(const std::string& directory) const {
        for (const BusValue& each : bus_.list("ListTenants")) {
            if (each["Socket"].text == directory + "/socket") return each;
        }
        return std::nullopt;
    }

    Bus bus_;
    // No test waits for that much to be zeroed.
    Daemon daemon_{{.config = pool_toml("2052M", "backing = 'shmem'") + "[daemon]\nworkers = 1\n",
                    .bus = &bus_,
                    .start = DaemonOptions::Start::kServing}};
    TempDir dir_;
    const std::string checkpoint_ = dir_ / "kubelet_internal_checkpoint";
    kubernetes::Settings settings_{.device_plugins = dir_.path(),
                                   .pod_resources = dir_ / "pods.sock",
                                   .pod_logs = dir_.path(),
                                   .state = dir_.path(),
                                   .interval = Duration(10)};
};

}  // namespace pinmem::test
