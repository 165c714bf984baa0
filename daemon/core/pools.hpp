// The books of all pools, and what the waiting requests want of the refiller.
#pragma once

#include <set>

#include "daemon/core/accounts.hpp"
#include "daemon/core/pool.hpp"

namespace pinmem::core {

using OrderId = uint64_t;  // never 0

// An extent to zero for one waiter. Its bytes already count as building.
struct Order {
    OrderId id = 0;
    PoolId pool = 0;
    uint64_t bytes = 0;
};

class Pools {
public:
    // `accounts` is told the pools' total size, since a quota can be a share of it.
    explicit Pools(Accounts& accounts) : accounts_(accounts) {}

    // References to pools do not survive this. Pools are never removed.
    PoolId add(std::string name, int node, uint64_t unit);
    void set_target(PoolId pool, uint64_t bytes);
    // Changes whenever a target is set.
    uint64_t version() const { return version_; }

    Pool& operator[](PoolId id) { return pools_.at(id); }
    const Pool& operator[](PoolId id) const { return pools_.at(id); }
    const std::vector<Pool>& all() const { return pools_; }
    Bytes bytes() const;
    uint64_t available(bool with_missing) const;
    uint64_t zeroed() const;
    Ladder ladder() const;

    OrderId place_order(PoolId pool, uint64_t bytes);
    std::vector<Order> take_orders() { return std::exchange(new_orders_, {}); }
    void close_order(OrderId order) { open_orders_.erase(order); }
    bool is_open(OrderId order) const { return open_orders_.contains(order); }

    // Whether the refill should hurry: a request waits for it, and is not paced for others' sake.
    bool in_demand() const { return hurry_ || std::ranges::any_of(pools_, &Pool::in_demand); }
    void hurry() { hurry_ = true; }
    // Whether a request waits for missing bytes.
    bool missing_in_demand() const { return missing_in_demand_; }
    void demand_missing() { missing_in_demand_ = true; }
    void clear_demand();

private:
    Accounts& accounts_;
    std::vector<Pool> pools_;
    uint64_t version_ = 0;
    std::vector<Order> new_orders_;
    std::set<OrderId> open_orders_;
    OrderId last_order_ = 0;
    bool hurry_ = false;
    bool missing_in_demand_ = false;
};

}  // namespace pinmem::core
