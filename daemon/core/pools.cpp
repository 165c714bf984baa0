#include "daemon/core/pools.hpp"

namespace pinmem::core {

PoolId Pools::add(std::string name, int node, uint64_t unit) {
    return pools_.emplace_back(static_cast<PoolId>(pools_.size()), std::move(name), node, unit)
        .id();
}

void Pools::set_target(PoolId pool, uint64_t bytes) {
    pools_.at(pool).set_target(bytes);
    accounts_.set_total(ladder().total_bytes);
    ++version_;
}

Bytes Pools::bytes() const {
    Bytes total;
    for (const Pool& pool : pools_) {
        total.capacity += pool.capacity();
        total.ready += pool.ready();
        total.refilling += pool.refilling();
        total.leased += pool.leased();
        total.missing += pool.missing();
        total.evictable += pool.evictable();
    }
    return total;
}

uint64_t Pools::available(bool with_missing) const {
    uint64_t total = 0;
    for (const Pool& pool : pools_) total += pool.available(with_missing);
    return total;
}

uint64_t Pools::zeroed() const {
    uint64_t total = 0;
    for (const Pool& pool : pools_) total += pool.zeroed();
    return total;
}

Ladder Pools::ladder() const {
    uint64_t total = 0;
    uint64_t active = 0;
    uint64_t leased_extents = 0;
    for (const Pool& pool : pools_) {
        total += pool.target();
        active += pool.target() > 0 ? 1 : 0;
        leased_extents += pool.leased_extents();
    }
    return {total, std::max<uint64_t>(active, 1), leased_extents > Ladder::kCrowdedExtents};
}

OrderId Pools::place_order(PoolId pool, uint64_t bytes) {
    pools_.at(pool).begin_build(bytes);
    new_orders_.push_back({++last_order_, pool, bytes});
    open_orders_.insert(last_order_);
    return last_order_;
}

void Pools::clear_demand() {
    hurry_ = missing_in_demand_ = false;
    for (Pool& pool : pools_) {
        pool.set_demand(0);
        pool.set_paced(0);
        pool.set_promised(0);
    }
}

}  // namespace pinmem::core
