// What the plugin does about the kubelet's calls, and between them. Any thread may call it.
//
// Every change is stored before pinmemd or the kubelet hears of it, so the process may end at any
// moment.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "tools/kubernetes/allocations.hpp"

namespace pinmem::kubernetes {

// For an answer from pinmemd or the kubelet.
inline constexpr std::chrono::seconds kTimeout{10};

struct Settings {
    std::string device_plugins = "/var/lib/kubelet/device-plugins";
    std::string pod_resources = "/var/lib/kubelet/pod-resources/kubelet.sock";
    std::string pod_logs = "/var/log/pods";
    std::string state = "/var/lib/pinmem-device-plugin";
    std::string preload;  // the library, or empty
    bool host_names = false;
    std::chrono::milliseconds interval{2000};

    // How long pinmemd or the kubelet may be away before that is more than a restart.
    Clock::duration patience() const { return 10 * interval; }
};

class Tenants;

class Plugin {
public:
    using ListContainers = std::function<Result<std::vector<Container>>()>;

    Plugin(Settings settings, ListContainers list);
    ~Plugin();

    // Remakes the stored allocations' tenants, and makes the first offer.
    Status restore();
    // Catches up with pinmemd and the kubelet.
    void follow();

    // Returns the directory of the tenant's socket. The kubelet fails the pod for good if this
    // fails, so it waits out a restart of pinmemd, and leaves a refused guarantee to `start`.
    Result<std::string> allocate(const Devices& devices);
    // Before each start of a container. If this fails, the kubelet tries again.
    Status start(const Devices& devices);

    // The offer, if it is newer than `version`, or becomes so within the interval. Start with 0.
    std::optional<Offer> await_offer(uint64_t& version);

private:
    Status ask_kubelet();
    Status apply();
    void publish(bool even_if_same);

    const Settings settings_;
    const ListContainers list_;

    std::mutex mutex_;  // is held while pinmemd or the kubelet is asked
    Allocations allocations_;
    std::unique_ptr<Tenants> tenants_;
    Supply supply_;
    Clock::time_point answered_;  // by pinmemd
    bool all_known_ = false;      // each of the kubelet's containers has an allocation
    bool in_doubt_ = false;       // the checkpoint has a pod that the list does not
    std::string daemon_fault_;
    std::string kubelet_fault_;

    // Apart, so that a kubelet that has just started gets it at once.
    std::mutex offer_mutex_;
    std::condition_variable offer_changed_;
    Offer offer_;
    uint64_t offer_version_ = 1;
};

}  // namespace pinmem::kubernetes
