// Which containers have which devices, by the kubelet's word.
//
// Its list of pods leaves out init containers, and is empty from its start until the API server has
// answered. Its checkpoint has neither gap, but knows pods by their UIDs, and is only written when
// a device is allocated or offered. So a container has gone once it is in neither.
#pragma once

#include "common/result.hpp"
#include "tools/kubernetes/devices.hpp"

namespace pinmem::kubernetes {

struct Container {
    std::string pod;  // "NAMESPACE/NAME", or empty if that is not known
    std::string name;
    Devices devices;
    bool listed = false;  // it or another of its pod's containers
};

// Those in the `checkpoint`, followed by the `listed`. `logs` is the kubelet's directory of pods'
// logs, which names a pod that has devices in init containers alone.
Result<std::vector<Container>> with_checkpoint(const std::vector<Container>& listed,
                                               const std::string& checkpoint,
                                               const std::string& logs);

}  // namespace pinmem::kubernetes
