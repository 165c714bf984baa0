// Which pools a request draws on. A slice has one page size, and may span nodes.
#pragma once

#include <functional>
#include <vector>

#include "common/result.hpp"
#include "daemon/core/pool.hpp"

namespace pinmem::core {

struct Placement {
    uint64_t page_size = 0;  // 0: any
    int node = -1;           // -1: any
    bool strict = false;
    bool spread = false;
};

struct Share {
    PoolId pool = 0;
    uint64_t bytes = 0;
};

// One way to serve a request: the pools of one page size, the preferred first.
struct Route {
    uint64_t bytes = 0;  // rounded up to `unit`
    uint64_t unit = 0;
    std::vector<PoolId> pools;
};

struct Plan {
    std::vector<Share> shares;
    bool complete = false;  // else the shares are what there is room for
    bool remote = false;    // not as preferred
};

using Distance = std::function<int(int from_node, int to_node)>;
using Room = std::function<uint64_t(PoolId)>;

// The best first: the largest pages that waste nothing, then by rising waste. Pages that waste over
// an eighth more than smaller ones count only if those could never serve the request. Routes that
// could never serve it are left out, unless all are: then the first remains, to explain the
// refusal. Fails with ENODEV if no pool has the page size or the strict node.
Result<std::vector<Route>> find_routes(const std::vector<Pool>& pools, uint64_t bytes,
                                       const Placement& placement, const Distance& distance);

Plan make_plan(const std::vector<Pool>& pools, const Route& route, const Placement& placement,
               const Room& room);

// Whether the route could serve its request once every other lease has ended.
bool could_ever_fit(const std::vector<Pool>& pools, const Route& route, const Placement& placement);

}  // namespace pinmem::core
