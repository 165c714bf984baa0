// The directory of named slices, and the requests that wait on a name.
//
// A name is taken from the moment its creation enters the wait queue, which is what makes
// create-or-open atomic. Each user of the main socket has names of its own, and so has each tenant.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "daemon/core/eviction.hpp"
#include "daemon/core/queue.hpp"

namespace pinmem::core {

// Each use of an administrator's power is logged, so it is told apart from any other right.
enum class Access : uint8_t { kDenied, kAllowed, kAsAdmin };

class Names {
public:
    Names(Accounts& accounts, Leases& leases, Queue& queue, Eviction& eviction)
        : accounts_(accounts), leases_(leases), queue_(queue), eviction_(eviction) {}

    Waiters& waiters() { return waiters_; }
    const Waiters& waiters() const { return waiters_; }
    // Answers what can be answered. Returns whether it passed a creation to the queue.
    bool serve(Time now, std::vector<Outcome>& outcomes);
    // These take note of what the queue made of a creation.
    void creation_waits(const Request& request, bool for_others);
    void creation_ended(const Outcome& outcome);
    std::optional<Time> next_deadline() const;

    // Enters the name of a lease from before a restart.
    void adopt(Lease& lease);
    Status publish(const Owner& caller, LeaseId id, const std::string& metadata, Time now);
    // Unlinks a name for its owner or an administrator, and returns its lease.
    Result<LeaseId> remove(const Owner& caller, uint32_t owner, const std::string& name);
    // Does nothing to a lease without a linked name.
    void unlink(Lease& lease);
    // Unlinks the names whose time to live has ended, and returns their leases.
    std::vector<LeaseId> expire(Time now);

    Access may_open(const Identity& who, const Lease& lease, bool write) const;
    // An owner sees its names whatever their modes.
    Access may_list(const Identity& who, const Lease& lease) const;
    static bool owns(const Identity& who, const Lease& lease);

private:
    struct Key {
        std::string tenant;
        uint32_t owner = 0;  // 0 in a tenant, whose names are those of all its uids
        std::string name;
        std::strong_ordering operator<=>(const Key&) const = default;
    };
    struct Entry {
        LeaseId lease = 0;        // 0 while the creation waits for memory
        bool for_others = false;  // and that until other clients release some
    };

    static Key key_of(const Identity& who, uint32_t owner, const std::string& name);
    static Key key_of(const Request& request);
    static Key key_of(const Lease& lease);
    // Each returns nothing if the request goes on waiting.
    std::optional<Outcome> consider_acquire(Waiter& waiter, Time now);
    std::optional<Outcome> consider_open(Waiter& waiter, Time now);
    std::optional<Outcome> hand_over(Waiter& waiter, Lease& lease, bool once_published, Time now);
    std::optional<Outcome> wait_or_refuse(Waiter& waiter, Time now, const Error& error);
    Lease* find_on_host(const Request& request) const;
    void note_change(const std::string& name);

    Accounts& accounts_;
    Leases& leases_;
    Queue& queue_;
    Eviction& eviction_;
    std::map<Key, Entry> entries_;
    std::set<std::pair<Time, LeaseId>> expiries_;
    Waiters waiters_;
    uint64_t accounts_version_ = 0;
    // Since the last pass.
    std::set<std::string> changed_;
    std::set<Key> abandoned_;  // by a creator that never published
};

}  // namespace pinmem::core
