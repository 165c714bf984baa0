// The pools as the kubelet sees them: one device for each whole GiB.
//
// A device is only a count. "node1-3" is the fourth GiB of NUMA node 1, and "any-0" is made of what
// several nodes have left over.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace pinmem::kubernetes {

inline constexpr const char* kResource = "pinmem.org/memory-gib";

using Devices = std::set<std::string>;

struct Supply {
    std::map<int, uint64_t> bytes;  // by NUMA node
    uint64_t kept = 0;              // guaranteed to others than pods
    bool healthy = false;
};

// Whether each device is healthy.
using Offer = std::map<std::string, bool>;

// Those that are `held` are always in it, and healthy: a kubelet that starts ends the pods whose
// devices are not.
Offer make_offer(const Supply& supply, const Devices& held);

std::optional<int> node_of(const std::string& device);

}  // namespace pinmem::kubernetes
