// Turns requests into leases: the pools, the queue, and the leases that are out.
//
// The queue holds no promises. Each pass walks it in order, and a waiter that cannot be served yet
// claims what it could use, so that nobody behind it takes that. A waiter whose own quota is full
// claims nothing. Whatever changes (a release, a refill, a new limit, lost bytes), the next pass is
// right without any undoing.
#pragma once

#include <list>
#include <map>
#include <set>
#include <vector>

#include "daemon/core/lease.hpp"

namespace pinmem::core {

// An extent to zero for one waiter. Its bytes are already building.
struct Order {
    PoolId pool = 0;
    uint64_t bytes = 0;
    Caller caller;
};

class Broker {
public:
    // How long a request waits for missing bytes. A killed client's pins take tens of milliseconds.
    static constexpr Milliseconds kGrace{500};

    Broker(Accounts& accounts, Distance distance)
        : accounts_(accounts), distance_(std::move(distance)) {}

    // References to pools do not survive add_pool. Pools are never removed.
    PoolId add_pool(std::string name, int node, uint64_t unit);
    void set_target(PoolId pool, uint64_t bytes);
    Pool& pool(PoolId id) { return pools_.at(id); }
    const std::vector<Pool>& pools() const { return pools_; }
    Ladder ladder() const;

    void submit(Request request);
    // Refuses the matching waiters with ECANCELED.
    void cancel(const std::function<bool(const Request&)>& matches, std::vector<Outcome>& outcomes);
    // Serves the queue. Call it after any change, and at `next_deadline`.
    void serve(Time now, std::vector<Outcome>& outcomes);
    std::optional<Time> next_deadline() const { return next_deadline_; }
    bool needs_missing_bytes() const { return needs_missing_; }
    std::vector<Order> take_orders() { return std::exchange(orders_, {}); }
    void order_done(const Caller& caller);
    // Whether the creation of this name waits for other clients to release, not just for a refill.
    bool waits_for_others(uint32_t owner, const std::string& name) const {
        return blocked_names_.contains({owner, name});
    }
    void for_each_waiter(const std::function<void(const Request&)>& visit) const;

    Lease* find(LeaseId id);
    const std::map<LeaseId, Lease>& leases() const { return leases_; }
    // Enters a lease from before a restart, whatever the limits now say.
    Lease& adopt(Lease lease);
    // Refunds it. Its pieces are returning.
    std::vector<Piece> end(LeaseId id);
    LeaseId next_lease_id() const { return next_lease_; }
    void skip_lease_ids(LeaseId next) { next_lease_ = std::max(next_lease_, next); }

private:
    // The last kind of bytes that a plan counts on.
    enum class Reach : uint8_t { kReady, kRefilling, kMissing };
    struct Waiter {
        Request request;
        std::vector<Route> routes;  // found again when the pools change
        Ticket ticket;
        std::optional<Time> grace_end;
        bool has_ordered = false;
        bool order_pending = false;
    };

    // Each returns nothing if the request goes on waiting.
    std::optional<Outcome> consider(Waiter& waiter, Time now);
    std::optional<Outcome> serve_planned(Waiter& waiter, const Route& route, const Plan& plan,
                                         Time now);
    std::optional<Outcome> serve_unplanned(Waiter& waiter, Time now);
    std::optional<Outcome> wait_or_refuse(Waiter& waiter, Time now,
                                          const std::function<Refusal()>& explain);
    std::optional<Outcome> wait(Waiter& waiter);

    Outcome grant(Waiter& waiter, const Route& route, const Plan& plan, Time now);
    Lease& enter(Lease lease);
    Plan plan(const Waiter& waiter, const Route& route, Reach reach) const;
    void claim(const Waiter& waiter, const Route& route, const Plan& plan);
    void wake_at(Time when);
    Refusal no_space(const Route& route, bool ever) const;

    Accounts& accounts_;
    Distance distance_;
    std::vector<Pool> pools_;
    uint64_t total_target_ = 0;
    uint64_t active_pools_ = 0;

    std::list<Waiter> queue_;
    std::vector<uint64_t> claimed_;  // by pool, during a pass
    std::vector<Order> orders_;
    std::optional<Time> next_deadline_;
    bool needs_missing_ = false;
    std::set<std::pair<uint32_t, std::string>> blocked_names_;

    std::map<LeaseId, Lease> leases_;
    uint64_t leased_extents_ = 0;
    LeaseId next_lease_ = 1;
};

}  // namespace pinmem::core
