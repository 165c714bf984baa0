// The daemon's lists as tables, for the commands that share them. Whatever can be long is in the
// last columns, so that a narrow terminal keeps the figures.
#pragma once

#include <string>
#include <vector>

#include "tools/pinmemctl/json.hpp"

namespace pinmem::ctl {

// With a line under it for each pool that is refilling, shrinking or short of something.
std::string pools_view(const Json& pools);
std::string quotas_view(const Json& accounts);
// With a line under it for each shortfall, and for each quota that can defeat a guarantee.
std::string guarantees_view(const Json& guarantees);
std::string tenants_view(const Json& tenants);
std::string clients_view(const Json& clients);
// With a line under it for each slice that add_mappers() has looked for.
std::string slices_view(const Json& slices);
// Connections, grants and refusals.
std::string activity_view(const Json& summary);

// Of a named slice: "unpublished", "published", "persistent" or "ends in 2h10m".
std::string name_state(const Json& slice);
// Of an account or a guarantee: "user alice".
std::string account_name(const Json& account);
// Of a client or a slice: "pod team/train-0/main", "tenant web", or else its cgroup.
std::string tenant_or_cgroup(const Json& entry);
// What is wrong with a guarantee, as a sentence. Empty if nothing is.
std::string shortfall_note(const Json& guarantee);
std::string obstacle_note(const Json& guarantee);
std::vector<Json> largest_first(const Json& clients);

}  // namespace pinmem::ctl
