// The leases, the wait queue and the names, kept in step.
//
// Nothing in daemon/core makes a system call or reads a clock, so the tests drive it against a
// model and the benchmark simulates a 2 TiB machine with it. Callers change the books, then call
// `serve` and act on the outcomes.
#pragma once

#include "daemon/core/names.hpp"

namespace pinmem::core {

class Books {
public:
    Books(Accounts& accounts, Pools& pools, Distance distance, Leases::IsMapped is_mapped)
        : accounts_(accounts),
          leases_(pools, std::move(is_mapped)),
          queue_(accounts, pools, leases_, std::move(distance)),
          eviction_(accounts, pools, leases_),
          names_(accounts, leases_, queue_, eviction_) {}

    Leases& leases() { return leases_; }
    const Leases& leases() const { return leases_; }
    Names& names() { return names_; }
    const Names& names() const { return names_; }

    void submit(Request request);
    // The matching requests that still wait come out of `serve` as ECANCELED.
    void cancel(const std::function<bool(const Request&)>& matches);
    // Refunds a lease and unlinks its name. Its pieces are returning.
    std::vector<Piece> end(LeaseId id);
    // Says whether anybody maps a published evictable slice. Returns whether that is news.
    bool set_idle(LeaseId id, bool idle, Time now);
    // Unlinks an idle evictable slice that is in the way, for the caller to end. After `serve`,
    // call it until there is none, and if there was one, `serve` again.
    std::optional<LeaseId> evict();

    // Answers every request that can be answered now.
    std::vector<Outcome> serve(Time now);
    // When `serve` or `Names::expire` next has something to do unprompted.
    std::optional<Time> next_deadline() const;
    size_t waiter_count() const {
        return queue_.waiters().all().size() + names_.waiters().all().size();
    }
    void for_each_waiter(const std::function<void(const Request&)>& visit) const;

private:
    // Tells the names of the queue's outcomes from `first` on.
    void note_creations(size_t first);

    // It never waits. Its lease gets its piece from the caller.
    Outcome charge(Request request);

    Accounts& accounts_;
    Leases leases_;
    Queue queue_;
    Eviction eviction_;
    Names names_;
    std::vector<Request> charges_;  // until the next `serve`
    std::vector<Outcome> outcomes_;
};

}  // namespace pinmem::core
