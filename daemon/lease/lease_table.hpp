// The one place where leases change. Each call that changes one writes it to the ledger, and tells
// the extent table, before it returns. Everybody else sees leases as const.
#pragma once

#include "daemon/core/books.hpp"
#include "daemon/pool/extent_table.hpp"

namespace pinmem::lease {

class LeaseTable {
public:
    LeaseTable(core::Accounts& accounts, core::Pools& pools, pool::ExtentTable& extents,
               state::Ledger& ledger);

    const core::Lease* find(core::LeaseId id) const { return books_.leases().find(id); }
    const std::map<core::LeaseId, core::Lease>& all() const { return books_.leases().all(); }
    // For the waiting requests, and the next deadline.
    const core::Books& books() const { return books_; }
    const core::Names& names() const { return books_.names(); }
    // These ask the kernel. A named slice's holders are those that it was sent to and that still
    // have it, or else one for whoever inherited it. Any other slice counts as having one.
    bool is_mapped(const core::Lease& lease) const;
    bool is_current(const core::Lease& lease, const core::Holding& holding) const;
    uint32_t count_holders(const core::Lease& lease) const;
    uint64_t revocations() const { return revocations_; }
    uint64_t evictions() const { return evictions_; }

    // Enters the leases from before a restart, whatever the limits now say. New ones get ids from
    // `next_id` on.
    void adopt(std::vector<state::RecoveredLease> leases, core::LeaseId next_id);

    // A request changes nothing until `serve` answers it.
    void submit(core::Request request) { books_.submit(std::move(request)); }
    void cancel(const std::function<bool(const core::Request&)>& matches) {
        books_.cancel(matches);
    }
    // Answers every request that can be answered now.
    std::vector<core::Outcome> serve(Clock::time_point now);

    // Notes that a slice has been sent, and that `caller` has let go of it.
    void note_holding(core::LeaseId id, core::Holding holding);
    void note_release(const core::Owner& caller, core::LeaseId id);
    Status publish(const core::Owner& caller, core::LeaseId id, const std::string& metadata);
    // These take the name off a lease, which may then have ended: the reaper has to look.
    Result<core::LeaseId> remove_name(const core::Owner& caller, uint32_t owner,
                                      const std::string& name);
    void unlink(core::LeaseId id);
    std::vector<core::LeaseId> expire_names(Clock::time_point now);
    std::optional<core::LeaseId> evict();

    // For the reaper. Returns whether that made an evictable slice idle.
    bool note_use(core::LeaseId id, bool in_use);
    // Refunds a lease that nobody holds, and discards its extents.
    void end(core::LeaseId id) { end(id, false, {}); }
    // The same whoever holds it. `done` runs once its pages are gone.
    void revoke(core::LeaseId id, Done done) { end(id, true, std::move(done)); }

private:
    void save(core::LeaseId id) { ledger_.put_lease(*find(id)); }
    void complete_charge(core::Outcome& outcome);
    void end(core::LeaseId id, bool revoked, Done done);

    core::Books books_;
    pool::ExtentTable& extents_;
    state::Ledger& ledger_;
    uint64_t revocations_ = 0;
    uint64_t evictions_ = 0;
};

}  // namespace pinmem::lease
