#include "daemon/core/placement.hpp"

#include <cerrno>

namespace pinmem::core {
namespace {

// No machine has this much, and rounding anything smaller cannot overflow.
constexpr uint64_t kAbsurdBytes = uint64_t{1} << 62U;

bool suits(const Pool& pool, const Placement& placement) {
    const bool one_node = placement.strict && !placement.spread && placement.node >= 0;
    return pool.target() > 0 && (placement.page_size == 0 || placement.page_size == pool.unit()) &&
           (!one_node || pool.node() == placement.node);
}

Error no_such_pool(const std::vector<Pool>& pools, const Placement& placement) {
    std::string offered;
    for (const Pool& pool : pools) {
        if (pool.target() == 0) continue;
        offered += concat(offered.empty() ? "" : ", ", format_size(pool.unit()), " pages on node ",
                          pool.node());
    }
    if (offered.empty()) {
        return fail(ENOSPC, "out of pinned memory: every pool has size 0 (see pinmemctl status)");
    }
    const bool one_node = placement.strict && !placement.spread && placement.node >= 0;
    return fail(
        ENODEV, "there is no pool",
        placement.page_size != 0 ? concat(" of ", format_size(placement.page_size), " pages") : "",
        one_node ? concat(" on node ", placement.node) : "", " (there are ", offered, ")");
}

}  // namespace

Result<std::vector<Route>> find_routes(const std::vector<Pool>& pools, uint64_t bytes,
                                       const Placement& placement, const Distance& distance) {
    std::vector<Route> routes;
    for (const Pool& pool : pools) {
        if (!suits(pool, placement)) continue;
        auto route = std::ranges::find(routes, pool.unit(), &Route::unit);
        if (route == routes.end()) {
            const uint64_t rounded =
                bytes > kAbsurdBytes ? bytes : round_up(std::max<uint64_t>(bytes, 1), pool.unit());
            route = routes.insert(route, {rounded, pool.unit(), {}});
        }
        route->pools.push_back(pool.id());
    }
    if (routes.empty()) return no_such_pool(pools, placement);

    for (Route& route : routes) {
        if (placement.node < 0 || route.pools.size() == 1) continue;
        std::ranges::stable_sort(route.pools, {}, [&](PoolId id) {
            const int node = pools[id].node();
            return node == placement.node ? 0 : distance(placement.node, node);
        });
    }
    if (routes.size() == 1) return routes;

    std::ranges::sort(routes, [](const Route& a, const Route& b) {
        return a.bytes != b.bytes ? a.bytes < b.bytes : a.unit > b.unit;
    });
    std::vector<Route> usable;
    for (const Route& route : routes) {
        const bool wasteful = !usable.empty() && route.bytes - usable[0].bytes > route.bytes / 8;
        if (!wasteful && could_ever_fit(pools, route, placement)) usable.push_back(route);
    }
    if (usable.empty()) usable.push_back(routes.front());
    return usable;
}

Plan make_plan(const std::vector<Pool>& pools, const Route& route, const Placement& placement,
               const Room& room) {
    Plan plan;
    plan.shares.reserve(route.pools.size());
    for (const PoolId pool : route.pools) plan.shares.push_back({pool, 0});
    uint64_t left = route.bytes;
    const auto draw = [&](Share& share, uint64_t most) {
        const uint64_t drawn =
            std::min({left, most, round_down(room(share.pool), route.unit) - share.bytes});
        share.bytes += drawn;
        left -= drawn;
        return drawn;
    };

    if (placement.spread) {
        // Two pools on one node share that node's part.
        std::vector<int> nodes;
        for (const PoolId pool : route.pools) {
            const int node = pools[pool].node();
            if (std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(node);
        }
        const uint64_t pages = route.bytes / route.unit;
        for (size_t i = 0; i < nodes.size(); ++i) {
            uint64_t part =
                (pages / nodes.size() + (i < pages % nodes.size() ? 1 : 0)) * route.unit;
            for (Share& share : plan.shares) {
                if (pools[share.pool].node() == nodes[i]) part -= draw(share, part);
            }
        }
        plan.remote = left > 0;
    }
    if (!placement.spread || !placement.strict) {
        for (Share& share : plan.shares) {
            const bool elsewhere =
                placement.node >= 0 && pools[share.pool].node() != placement.node;
            if (draw(share, left) > 0 && elsewhere) plan.remote = true;
        }
    }
    std::erase_if(plan.shares, [](const Share& share) { return share.bytes == 0; });
    plan.complete = left == 0;
    return plan;
}

bool could_ever_fit(const std::vector<Pool>& pools, const Route& route,
                    const Placement& placement) {
    return make_plan(pools, route, placement, [&](PoolId id) { return pools[id].target(); })
        .complete;
}

}  // namespace pinmem::core
