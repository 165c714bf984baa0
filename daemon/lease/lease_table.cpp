#include "daemon/lease/lease_table.hpp"

#include "daemon/base/process.hpp"
#include "daemon/memory/numa.hpp"

namespace pinmem::lease {

LeaseTable::LeaseTable(core::Accounts& accounts, core::Pools& pools, pool::ExtentTable& extents,
                       state::Ledger& ledger)
    : books_(accounts, pools, memory::node_distance,
             [this](const core::Lease& lease) { return is_mapped(lease); }),
      extents_(extents),
      ledger_(ledger) {}

bool LeaseTable::is_mapped(const core::Lease& lease) const {
    return std::ranges::any_of(lease.pieces, [&](const core::Piece& piece) {
        const auto& extent = extents_.file(piece.extent).extent;
        return extent && memory::is_held(extent->fd());
    });
}

// Any holder can lock any bytes, so a lock alone proves nobody's presence.
bool LeaseTable::is_current(const core::Lease& lease, const core::Holding& holding) const {
    const auto& extent = extents_.file(lease.pieces.front().extent).extent;
    return process_exists(holding.pid) &&
           (!extent || memory::is_held_by(extent->fd(), holding.holder));
}

uint32_t LeaseTable::count_holders(const core::Lease& lease) const {
    if (lease.detached || !lease.naming) return 1;
    const auto count = std::ranges::count_if(
        lease.holdings, [&](const core::Holding& each) { return is_current(lease, each); });
    return count > 0 ? static_cast<uint32_t>(count) : static_cast<uint32_t>(is_mapped(lease));
}

void LeaseTable::adopt(std::vector<state::RecoveredLease> leases, core::LeaseId next_id) {
    books_.leases().skip_ids(next_id);
    for (auto& [lease, parts] : leases) {
        for (auto& [file, bytes] : parts) {
            lease.pieces.push_back(extents_.adopt_leased(std::move(file), bytes));
        }
        core::Lease& entered = books_.leases().adopt(std::move(lease));
        books_.names().adopt(entered);
        save(entered.id);
    }
}

void LeaseTable::complete_charge(core::Outcome& outcome) {
    const auto piece = extents_.add_empty();
    if (!piece) {
        books_.end(outcome.lease);
        outcome = {std::move(outcome.request),
                   core::Refusal{fail(code_for_callers(piece.error().code),
                                      "pinmemd cannot make a charge: ", piece.error().message)}};
        return;
    }
    books_.leases().find(outcome.lease)->pieces = {*piece};
    save(outcome.lease);
}

std::vector<core::Outcome> LeaseTable::serve(Clock::time_point now) {
    std::vector<core::Outcome> outcomes = books_.serve(now);
    for (core::Outcome& outcome : outcomes) {
        if (outcome.refusal) continue;
        if (!outcome.created) {
            // It may have been idle, and another's.
            if (find(outcome.lease)->naming.value().evictable) save(outcome.lease);
            continue;
        }
        if (find(outcome.lease)->is_charge) {
            complete_charge(outcome);
            continue;
        }
        // Before any fd goes out, or a restart could take the extents for stock.
        save(outcome.lease);
        const core::Lease& lease = *find(outcome.lease);
        extents_.lease(lease.pieces);
        log::debug("lease {}: {} in {} extents for pid {}", lease.id, lease.bytes,
                   lease.pieces.size(), lease.owner->identity.pid);
    }
    return outcomes;
}

void LeaseTable::note_holding(core::LeaseId id, core::Holding holding) {
    constexpr size_t kMostHoldings = 1024;
    core::Lease* lease = books_.leases().find(id);
    if (lease == nullptr || !lease->naming) return;
    // Those that left without a word are looked for whenever the list has doubled.
    std::vector<core::Holding>& holdings = lease->holdings;
    if (std::has_single_bit(holdings.size())) {
        std::erase_if(holdings, [&](const auto& each) { return !is_current(*lease, each); });
    }
    if (holdings.size() == kMostHoldings) return;
    holdings.push_back(holding);
    save(id);
}

void LeaseTable::note_release(const core::Owner& caller, core::LeaseId id) {
    core::Lease* lease = books_.leases().find(id);
    if (lease == nullptr || !lease->owner) return;
    if (lease->naming) {
        // Of the caller's holdings, one that has ended if there is one.
        auto& holdings = lease->holdings;
        auto chosen = holdings.end();
        for (auto it = holdings.begin(); it != holdings.end(); ++it) {
            if (it->pid != caller.identity.pid) continue;
            if (chosen == holdings.end() || !is_current(*lease, *it)) chosen = it;
        }
        if (chosen == holdings.end()) return;
        holdings.erase(chosen);
    } else if (lease->owner->process() != caller.process() ||
               std::exchange(lease->released, true)) {
        return;
    }
    save(id);
}

Status LeaseTable::publish(const core::Owner& caller, core::LeaseId id,
                           const std::string& metadata) {
    Status status = books_.names().publish(caller, id, metadata, Clock::now());
    if (status) save(id);
    return status;
}

Result<core::LeaseId> LeaseTable::remove_name(const core::Owner& caller, uint32_t owner,
                                              const std::string& name) {
    Result<core::LeaseId> id = books_.names().remove(caller, owner, name);
    if (id) save(*id);
    return id;
}

void LeaseTable::unlink(core::LeaseId id) {
    books_.names().unlink(*books_.leases().find(id));
    save(id);
}

std::vector<core::LeaseId> LeaseTable::expire_names(Clock::time_point now) {
    std::vector<core::LeaseId> expired = books_.names().expire(now);
    for (const core::LeaseId id : expired) save(id);
    return expired;
}

std::optional<core::LeaseId> LeaseTable::evict() {
    const std::optional<core::LeaseId> id = books_.evict();
    if (!id) return id;
    save(*id);
    ++evictions_;
    const core::Lease& lease = *find(*id);
    log::info("evicting {} of {}, {}", quote(lease.naming.value().name), lease.owner->user()->name,
              format_size(lease.bytes));
    return id;
}

bool LeaseTable::note_use(core::LeaseId id, bool in_use) {
    if (!books_.set_idle(id, !in_use, Clock::now())) return false;
    save(id);
    return !in_use;
}

void LeaseTable::end(core::LeaseId id, bool revoked, Done done) {
    const auto& owner = find(id)->owner;
    const Lane::Party user = owner ? owner->user()->id : 0;
    const std::vector<core::Piece> pieces = books_.end(id);
    std::map<core::ExtentId, state::ExtentRecord> records;
    if (revoked) {
        ++revocations_;
        for (const core::Piece& piece : pieces) {
            (records[piece.extent] = extents_.file(piece.extent).record).revoked = true;
        }
    }
    ledger_.erase_lease(id, pieces, records);
    extents_.discard(pieces, user, std::move(done));
    log::debug("lease {} {}", id, revoked ? "revoked" : "ended");
}

}  // namespace pinmem::lease
