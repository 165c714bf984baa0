// The leases that are out. Entering one charges its owner's accounts, and ending it refunds them.
#pragma once

#include <map>
#include <set>

#include "daemon/core/lease.hpp"
#include "daemon/core/pools.hpp"

namespace pinmem::core {

class Leases {
public:
    using IsMapped = std::function<bool(const Lease&)>;

    Leases(Pools& pools, IsMapped is_mapped) : pools_(pools), is_mapped_(std::move(is_mapped)) {}

    Lease* find(LeaseId id);
    const Lease* find(LeaseId id) const;
    const std::map<LeaseId, Lease>& all() const { return leases_; }
    // Each range of a shared file counts once.
    uint64_t charged_bytes() const { return node_->charged; }
    size_t slice_count() const { return leases_.size() - charges_; }
    // The idle evictable ones, the least recently used first.
    const std::set<std::pair<Time, LeaseId>>& evictable() const { return evictable_; }
    // Of the others that persist, among those that `counts` picks. It is for a refusal, so it asks
    // about the largest only.
    Idle idle(const std::function<bool(const Lease&)>& counts) const;

    // Checks no limit. The pieces have already left their pools' stock. An id of 0 gets a new one.
    Lease& enter(Lease lease);
    // The same for a lease from before a restart, whose pieces the pools do not know yet.
    Lease& adopt(Lease lease);
    // Moves an evictable lease out of use, or without a time back into it. Checks no limit.
    void set_idle(Lease& lease, std::optional<Time> since);
    // Returns its pieces, which their pools now count as returning.
    std::vector<Piece> end(LeaseId id);

    LeaseId next_id() const { return next_id_; }
    void skip_ids(LeaseId next) { next_id_ = std::max(next_id_, next); }

private:
    void charge(Lease& lease);
    void leave_evictable(const Lease& lease);

    Pools& pools_;
    IsMapped is_mapped_;
    std::map<LeaseId, Lease> leases_;
    std::set<std::pair<uint64_t, LeaseId>, std::greater<>> persistent_;  // by their bytes
    std::set<std::pair<Time, LeaseId>> evictable_;
    std::shared_ptr<Account> node_ = std::make_shared<Account>();
    size_t charges_ = 0;
    LeaseId next_id_ = 1;
};

}  // namespace pinmem::core
