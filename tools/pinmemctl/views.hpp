// The daemon's lists as tables, for the commands that share them. Each fits 80 columns but for its
// last column, which holds whatever can be long.
#pragma once

#include <string>

#include "tools/pinmemctl/value.hpp"

namespace pinmem::ctl {

// With a line under it for each pool that is refilling, shrinking or short of something.
std::string pools_view(const Value& pools);
std::string quotas_view(const std::vector<Value>& accounts);
// The largest first.
std::string clients_view(const Value& clients);
std::string slices_view(const Value& slices);
// Connections, grants and refusals.
std::string activity_view(const Value& summary);

// Of a named slice: "unpublished", "published", "persistent" or "ends in 2h10m".
std::string name_state(const Value& slice);

}  // namespace pinmem::ctl
