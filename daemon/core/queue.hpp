// The wait queue, which every request for new memory passes: who is served, waits or is refused.
//
// The queue holds no promises. Each pass goes through it in order, and a waiter that cannot be
// served yet claims what it could use, so that nobody behind it takes that. A waiter claims nothing
// while its own quota is full, nor once it has held up others for long enough. Whatever changes (a
// release, a refill, a new limit, lost bytes), the next pass is right without any undoing.
#pragma once

#include "daemon/core/claims.hpp"
#include "daemon/core/debts.hpp"

namespace pinmem::core {

class Queue {
public:
    // How long a request waits for missing bytes. A killed client's pins take tens of milliseconds.
    static constexpr Milliseconds kGrace{500};

    Queue(Accounts& accounts, Pools& pools, Leases& leases, Distance distance)
        : accounts_(accounts),
          pools_(pools),
          leases_(leases),
          distance_(std::move(distance)),
          claims_(pools, accounts.guarantees()) {}

    void submit(Request request);
    Waiters& waiters() { return waiters_; }
    const Waiters& waiters() const { return waiters_; }
    // The lease is about to end, or only to stop counting against its accounts.
    void note_end(const Lease& lease);
    void note_refund(const Lease& lease);
    // Serves the queue. Call it after any change, and at the waiters' next deadline.
    void serve(Time now, std::vector<Outcome>& outcomes);
    // The creations of names that the last `serve` left waiting, each with whether that is for
    // other clients to release, and not just for a refill.
    const std::vector<std::pair<const Request*, bool>>& creations() const { return creations_; }

private:
    // Each returns nothing if the request goes on waiting.
    std::optional<Outcome> consider(Waiter& waiter, Time now);
    std::optional<Outcome> serve_over_quota(Waiter& waiter, const std::shared_ptr<Account>& full,
                                            Time now);
    std::optional<Outcome> serve_within_quota(Waiter& waiter, Time now);
    std::optional<Outcome> serve_planned(Waiter& waiter, const Route& route, const Plan& plan,
                                         Time now);
    std::optional<Outcome> serve_unplanned(Waiter& waiter, Time now);

    // Returns whether that changed its rank.
    bool rank(Waiter& waiter) const;
    // The best route that has room for all of the request, and its plan. Null if none has.
    std::pair<const Route*, Plan> choose(const Waiter& waiter, Reach reach) const;
    bool is_paced(Waiter& waiter, const Route& route, Time now);
    void promise(const Request& request, const Route& route, const Plan& plan, bool paced);
    bool may_hold_up(Waiter& waiter, Time now) const;
    Outcome grant(Waiter& waiter, const Route& route, const Plan& plan, Time now);

    Accounts& accounts_;
    Pools& pools_;
    Leases& leases_;
    Distance distance_;

    Waiters waiters_;
    uint64_t accounts_version_ = 0;  // that the waiters were parked under
    Debts debts_;

    // Of one pass.
    Claims claims_;
    std::map<const Account*, uint64_t> repaid_goals_;  // of each user's last paced waiter
    std::vector<std::pair<const Request*, bool>> creations_;
};

}  // namespace pinmem::core
