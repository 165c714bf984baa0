// The kubelet's two APIs: that for device plugins, and its list of pods.
#pragma once

#include "tools/kubernetes/plugin.hpp"

namespace pinmem::kubernetes {

// Those that have the resource.
Result<std::vector<Container>> list_containers(const std::string& socket);

// Answers the kubelet's calls, calls `ready`, and registers with each kubelet that starts. It
// returns only if it cannot go on.
Error serve_kubelet(const Settings& settings, Plugin& plugin, const std::function<void()>& ready);

}  // namespace pinmem::kubernetes
