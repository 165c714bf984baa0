// What is left for a waiter at its place in one pass of the queue: the pools' bytes, less the
// guarantees of others and the claims of those before it.
#pragma once

#include "daemon/core/leases.hpp"
#include "daemon/core/waiters.hpp"

namespace pinmem::core {

// The last kind of bytes that a plan counts on.
enum class Reach : uint8_t { kReady, kRefilling, kEvictable, kMissing };

class Claims {
public:
    Claims(const Pools& pools, const Guarantees& guarantees)
        : pools_(pools), guarantees_(guarantees) {}

    // Call it before a pass, and after it too, since claims show in the accounts.
    void clear();
    // A paced request claims bytes of the pools, but leaves the ready ones to those behind it.
    void add(const Request& request, const Route& route, const Plan& plan, bool paced);
    // How many of a pool's bytes are claimed, and how many of its ready ones.
    uint64_t on_pool(PoolId pool) const { return on_pool_[pool]; }
    uint64_t on_ready(PoolId pool) const { return on_ready_[pool]; }

    Allowance allowance(const Guarantee* guarantee, Reach reach) const;
    Plan plan(const Request& request, const Route& route, Reach reach) const;
    // For a route that only Reach::kEvictable completes. It counts on every pool's free bytes, and
    // then on idle slices, the least recently used first, until they are enough.
    Plan plan_eviction(const Request& request, const Route& route, const Leases& leases) const;
    // The most that a waiter behind this gate could get.
    uint64_t width(const Gate& gate) const;
    // Says where the route's bytes are. `ever`: it could not be served even if they were all free.
    Refusal no_space(const Owner& owner, const Route& route, bool ever, const Leases& leases) const;

private:
    uint64_t room(PoolId pool, Reach reach) const;

    const Pools& pools_;
    const Guarantees& guarantees_;
    std::vector<uint64_t> on_pool_;
    std::vector<uint64_t> on_ready_;
    std::vector<std::shared_ptr<const Owner>> claimants_;
};

}  // namespace pinmem::core
