#include "daemon/core/leases.hpp"

namespace pinmem::core {

Lease* Leases::find(LeaseId id) {
    const auto it = leases_.find(id);
    return it == leases_.end() ? nullptr : &it->second;
}

const Lease* Leases::find(LeaseId id) const {
    const auto it = leases_.find(id);
    return it == leases_.end() ? nullptr : &it->second;
}

Idle Leases::idle(const std::function<bool(const Lease&)>& counts) const {
    constexpr unsigned kMostAsked = 128;
    Idle idle;
    unsigned asked = 0;
    for (const auto& [bytes, id] : persistent_) {
        const Lease& lease = leases_.at(id);
        if (!lease.naming || !lease.naming->kept() || !counts(lease)) continue;
        if (++asked > kMostAsked) return {idle.bytes, false};
        if (!is_mapped_(lease)) idle.bytes += bytes;
    }
    return idle;
}

void Leases::charge(Lease& lease) {
    const auto& user = lease.owner->user();
    lease.while_idle.clear();
    if (!lease.idle_since) {
        lease.charge = Charge(lease.owner, lease.bytes, lease.naming.has_value());
        lease.extents = Ticket(user, Resource::kExtents, lease.is_charge ? 1 : lease.pieces.size());
        return;
    }
    lease.charge = {};
    lease.extents = {};
    lease.while_idle.emplace_back(user, Resource::kEvictableExtents, lease.pieces.size());
    for (const auto& account : lease.owner->charged(true)) {
        lease.while_idle.emplace_back(account, Resource::kEvictableBytes, lease.bytes);
    }
    for (const Piece& piece : lease.pieces) pools_[piece.pool].add_evictable(piece.bytes);
    evictable_.emplace(*lease.idle_since, lease.id);
}

void Leases::leave_evictable(const Lease& lease) {
    if (!lease.idle_since) return;
    evictable_.erase({*lease.idle_since, lease.id});
    for (const Piece& piece : lease.pieces) pools_[piece.pool].remove_evictable(piece.bytes);
}

void Leases::set_idle(Lease& lease, std::optional<Time> since) {
    leave_evictable(lease);
    lease.idle_since = since;
    charge(lease);
}

Lease& Leases::enter(Lease lease) {
    if (lease.id == 0) lease.id = next_id_;
    skip_ids(lease.id + 1);
    for (const Piece& piece : lease.pieces) lease.bytes += piece.bytes;
    if (lease.owner) {
        charge(lease);
        if (lease.is_charge) {
            auto accounts = lease.owner->accounts;
            accounts.push_back(node_);
            lease.outside = std::make_unique<OutsideCharge>(accounts, lease.requested, lease.range);
        }
        if (lease.naming && lease.naming->is_capped()) {
            lease.persistence =
                Ticket(lease.owner->user(), Resource::kPersistentBytes, lease.bytes);
            persistent_.emplace(lease.bytes, lease.id);
        }
    }
    charges_ += lease.is_charge ? 1 : 0;
    const LeaseId id = lease.id;
    return leases_.emplace_hint(leases_.end(), id, std::move(lease))->second;
}

Lease& Leases::adopt(Lease lease) {
    if (lease.is_charge) return enter(std::move(lease));
    for (const Piece& piece : lease.pieces) pools_[piece.pool].adopt_leased(piece.bytes);
    return enter(std::move(lease));
}

std::vector<Piece> Leases::end(LeaseId id) {
    auto node = leases_.extract(id);
    if (!node) return {};
    persistent_.erase({node.mapped().bytes, id});
    leave_evictable(node.mapped());
    std::vector<Piece> pieces = std::move(node.mapped().pieces);
    if (node.mapped().is_charge) {
        --charges_;
        return pieces;
    }
    for (const Piece& piece : pieces) pools_[piece.pool].end_lease(piece.bytes);
    return pieces;
}

}  // namespace pinmem::core
