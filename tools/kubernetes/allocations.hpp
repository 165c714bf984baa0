// Which tenant stands for which devices. The kubelet names no pod in its calls, so a container is
// known by its set of devices, and a set means its newest allocation.
//
// A pod's containers are all allocated before any starts, and they reuse the devices of its init
// containers. So a device's guarantee belongs to the allocation that was made or started last.
#pragma once

#include <chrono>

#include "tools/kubernetes/containers.hpp"

namespace pinmem::kubernetes {

using Clock = std::chrono::steady_clock;

inline constexpr std::string_view kTenantPrefix = "k8s-";

struct Allocation {
    std::string tenant;
    Devices devices;       // none once its container has gone
    std::string pod;       // "NAMESPACE/POD/CONTAINER", or empty until that is known
    uint64_t turn = 0;     // when it was made or last started
    bool started = false;  // ever

    // These are not stored.
    std::optional<Clock::time_point> missed_since;
    std::string directory;  // of its socket, while pinmemd has the tenant
    std::string fault;      // why pinmemd does not have it as it should
};

class Allocations {
public:
    // Oldest first.
    std::vector<Allocation>& all() { return all_; }
    Allocation* find(const Devices& devices);
    Devices held() const;
    // How many of its devices no other has taken since.
    size_t guaranteed(const Allocation& allocation) const;

    // An init container and a later one with the very same devices get one allocation, since
    // nothing would tell which of them starts.
    Allocation& allocate(const Devices& devices);
    void start(Allocation& allocation);
    // Names the allocations, and ends those that the kubelet has not known for `grace`. Returns
    // whether every container has one.
    bool follow(const std::vector<Container>& containers, Clock::time_point now,
                Clock::duration grace);

    // No file means no allocations.
    Status load(const std::string& path);
    // If they have changed. The file outlasts a power cut.
    Status save(const std::string& path);

private:
    uint64_t next_turn() const;

    std::vector<Allocation> all_;
    std::string saved_;
};

}  // namespace pinmem::kubernetes
