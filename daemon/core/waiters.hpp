// Waiting requests, filed so that a pass looks only at those that could move.
//
// A waiter that claims nothing is parked in a line behind a gate, with the number of bytes that it
// needs of that gate. A pass visits the waiters in their order, but leaves out a whole line as soon
// as its gate has less than any of them needs. So thousands that wait for one quota, one name or
// the same pools cost a pass one comparison.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "daemon/core/lease.hpp"
#include "daemon/core/pools.hpp"

namespace pinmem::core {

// Those within their guarantee come first, and then each by its arrival.
struct Rank {
    bool ordinary = true;
    uint64_t arrival = 0;
    auto operator<=>(const Rank&) const = default;
};

// One of: room in an account; room in some pools, for the leases of one guarantee or of none; a
// change to a name. The empty gate is always open.
struct Gate {
    const Account* account = nullptr;
    const Guarantee* guarantee = nullptr;
    std::vector<PoolId> pools;
    std::string name;
    std::strong_ordering operator<=>(const Gate&) const = default;
};

// Until what a waiter can be left alone. By default it is looked at in every pass.
struct Rest {
    Gate gate;
    uint64_t need = 0;
    Time until = Time::max();
};

struct Waiter {
    Request request;
    std::vector<Route> routes;
    uint64_t pools_version = 0;  // that the routes were found for
    Ticket ticket;
    std::optional<Time> grace_end;
    std::optional<Time> hold_end;         // of the time in which it may hold up others
    std::optional<uint64_t> repaid_goal;  // while paced: its user's `repaid` that ends that
    OrderId order = 0;                    // a waiter has at most one extent zeroed to order
    bool began_hold = false;
    bool for_others = false;  // it waits for other clients, and not just for a refill
    Rank rank;
    Rest rest;

    void wake_at(Time when) { rest.until = std::min(rest.until, when); }
    Outcome refuse(Refusal refusal) { return {std::move(request), std::move(refusal)}; }
    // Counts it among its user's waiters, or refuses it if there are too many.
    std::optional<Outcome> wait(const Accounts& accounts);
    // Waits if it has time left. If not, refuses it with what `explain` says.
    std::optional<Outcome> wait_or_refuse(const Accounts& accounts, Time now,
                                          const std::function<Refusal()>& explain);
};

class Waiters {
public:
    // The most bytes that a gate lets through at this point of a pass. It never grows in a pass.
    using Width = std::function<uint64_t(const Gate&)>;
    // Returns nothing if it goes on waiting, with the rank and the rest that it now has.
    using Visit = std::function<std::optional<Outcome>(Waiter&)>;

    // `ahead`: it is likely within its guarantee.
    void add(Request request, bool ahead = false);
    void pass(Time now, const Width& width, const Visit& visit, std::vector<Outcome>& outcomes);
    // Refuses the matching waiters with ECANCELED.
    void cancel(const std::function<bool(const Request&)>& matches, std::vector<Outcome>& outcomes);
    const std::map<uint64_t, Waiter>& all() const { return waiters_; }  // by arrival

    // A line behind an account or a name is not even compared, until this says that it has changed.
    void stir(const Gate& gate);
    // Has the next pass look at everybody, since the gates no longer mean what they did.
    void wake_all();
    std::optional<Time> next_deadline() const;

private:
    struct Line {
        std::set<Rank> members;
        std::multiset<uint64_t> needs;
    };

    void file(const Waiter& waiter);
    void unfile(Waiter& waiter);
    void look_at(Waiter& waiter, const Visit& visit, std::vector<Outcome>& outcomes);

    std::map<uint64_t, Waiter> waiters_;
    // A newcomer that is the only waiter is in no line. Most requests end in their first pass, and
    // filing them would be a fifth of the daemon's work for a grant.
    Waiter* lone_ = nullptr;
    uint64_t arrivals_ = 0;
    std::map<Gate, Line> lines_;
    std::set<Gate> stirred_;                      // the lines that a pass compares
    std::set<std::pair<Time, uint64_t>> alarms_;  // with the waiter's arrival
};

}  // namespace pinmem::core
