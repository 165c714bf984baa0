#include "daemon/core/claims.hpp"

#include <cerrno>

namespace pinmem::core {

void Claims::clear() {
    on_pool_.assign(pools_.all().size(), 0);
    on_ready_.assign(pools_.all().size(), 0);
    for (const auto& owner : claimants_) {
        for (const auto& account : owner->accounts) account->claimed = 0;
        if (owner->guarantee) owner->guarantee->claimed = 0;
    }
    claimants_.clear();
}

void Claims::add(const Request& request, const Route& route, const Plan& plan, bool paced) {
    const Owner& owner = *claimants_.emplace_back(request.owner);
    for (const Share& share : plan.shares) {
        on_pool_[share.pool] += share.bytes;
        if (!paced) on_ready_[share.pool] += share.bytes;
        if (owner.guarantee) owner.guarantee->claimed += share.bytes;
    }
    for (const auto& account : owner.charged(request.naming.has_value())) {
        account->claimed += route.bytes;
    }
}

uint64_t Claims::room(PoolId pool, Reach reach) const {
    const uint64_t left =
        excess_over(reach < Reach::kEvictable ? pools_[pool].available_without_eviction()
                                              : pools_[pool].available(reach == Reach::kMissing),
                    on_pool_[pool]);
    if (reach != Reach::kReady) return left;
    return std::min(left, excess_over(pools_[pool].ready(), on_ready_[pool]));
}

// Guarantees keep bytes available, and do not say which are the ready ones.
Allowance Claims::allowance(const Guarantee* guarantee, Reach reach) const {
    if (guarantees_.all().empty()) return {0, kUnlimited};
    uint64_t free_bytes = 0;
    for (const Pool& pool : pools_.all()) {
        free_bytes += room(pool.id(), std::max(reach, Reach::kEvictable));
    }
    return guarantees_.allowance(guarantee, free_bytes);
}

Plan Claims::plan(const Request& request, const Route& route, Reach reach) const {
    const auto room_in = [this, reach](PoolId pool) { return room(pool, reach); };
    const uint64_t most = allowance(request.owner->guarantee.get(), reach).most;
    if (most >= route.bytes) return make_plan(pools_.all(), route, request.placement, room_in);
    const Route part{round_down(most, route.unit), route.unit, route.pools};
    return {make_plan(pools_.all(), part, request.placement, room_in).shares};
}

Plan Claims::plan_eviction(const Request& request, const Route& route, const Leases& leases) const {
    std::vector<uint64_t> evicted(pools_.all().size());
    const auto room_in = [&](PoolId pool) {
        return excess_over(pools_[pool].available_after_evicting(evicted[pool]), on_pool_[pool]);
    };
    Plan planned;
    for (const auto& [since, id] : leases.evictable()) {
        for (const Piece& piece : leases.find(id)->pieces) evicted[piece.pool] += piece.bytes;
        planned = make_plan(pools_.all(), route, request.placement, room_in);
        if (planned.complete) break;
    }
    return planned;
}

uint64_t Claims::width(const Gate& gate) const {
    if (gate.account != nullptr) return gate.account->room();
    if (gate.pools.empty()) return kUnlimited;
    uint64_t unclaimed = 0;
    uint64_t available = 0;
    for (const PoolId pool : gate.pools) {
        unclaimed += room(pool, Reach::kMissing);
        available += pools_[pool].available(true);
    }
    // A request that has come within its guarantee will go before those who claim.
    const auto [guaranteed, most] = allowance(gate.guarantee, Reach::kMissing);
    return std::max(std::min(unclaimed, most), std::min(available, guaranteed));
}

Refusal Claims::no_space(const Owner& owner, const Route& route, bool ever,
                         const Leases& leases) const {
    uint64_t size = 0;
    uint64_t leased = 0;
    uint64_t missing = 0;
    uint64_t claimed = 0;
    std::string names;
    for (const PoolId id : route.pools) {
        size += pools_[id].target();
        leased += pools_[id].leased() - pools_[id].evictable();
        missing += pools_[id].missing();
        claimed += std::min(on_pool_[id], pools_[id].available(false));
        names += concat(names.empty() ? "" : ", ", pools_[id].name());
    }
    const Figures figures{route.bytes, leased, size};
    const bool one = route.pools.size() == 1;
    std::string message =
        concat("out of pinned memory: asked for ", format_size(route.bytes), ", and ",
               one ? "pool " : "pools ", names, one ? " has " : " have ", format_size(size));
    if (ever) {
        return {fail(ENOSPC, figures, message,
                     size < route.bytes ? " in all" : ", but not spread evenly",
                     " (ask for less, or enlarge the pool with pinmemctl pool resize)")};
    }

    const Idle idle = leases.idle([&](const Lease& lease) {
        return std::ranges::count(route.pools, lease.pieces.front().pool) > 0;
    });
    const uint64_t kept = guarantees_.kept_for_others(owner.guarantee.get());
    message += concat(", of which ", format_size(leased), " is leased", idle.aside());
    if (kept > 0) message += concat(", ", format_size(kept), " is guaranteed to others");
    if (missing > 0) message += concat(", ", format_size(missing), " is missing");
    if (claimed > 0) message += concat(", ", format_size(claimed), " is for earlier waiters");

    // The remedy is for the largest part.
    const std::array<std::pair<uint64_t, std::string_view>, 4> parts = {{
        {leased - std::min(leased, idle.bytes) + claimed,
         "release memory, wait with a timeout, or see pinmemctl list clients"},
        {idle.bytes,
         "see pinmemctl list slices, and remove idle names with pinmemctl rm or revoke"},
        {kept, "see pinmemctl guarantee, or wait with a timeout"},
        {missing, "see pinmemctl doctor, or wait with a timeout"},
    }};
    const auto* largest = std::ranges::max_element(parts, {}, [](auto part) { return part.first; });
    return {fail(ENOSPC, figures, message, " (", largest->second, ")")};
}

}  // namespace pinmem::core
