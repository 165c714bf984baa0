// The broker's pools and leases. queue.cpp has its queue.
#include "daemon/core/broker.hpp"

namespace pinmem::core {

PoolId Broker::add_pool(std::string name, int node, uint64_t unit) {
    const auto id = static_cast<PoolId>(pools_.size());
    pools_.emplace_back(id, std::move(name), node, unit);
    claimed_.push_back(0);
    return id;
}

void Broker::set_target(PoolId pool, uint64_t bytes) {
    pools_.at(pool).set_target(bytes);
    total_target_ = 0;
    active_pools_ = 0;
    for (const Pool& each : pools_) {
        total_target_ += each.target();
        active_pools_ += each.target() > 0 ? 1 : 0;
    }
    accounts_.set_total(total_target_);
    for (Waiter& waiter : queue_) waiter.routes.clear();
}

Ladder Broker::ladder() const {
    return {total_target_, std::max<uint64_t>(active_pools_, 1),
            leased_extents_ > Ladder::kCrowdedExtents};
}

Lease* Broker::find(LeaseId id) {
    const auto it = leases_.find(id);
    return it == leases_.end() ? nullptr : &it->second;
}

Lease& Broker::enter(Lease lease) {
    if (lease.id == 0) lease.id = next_lease_;
    skip_lease_ids(lease.id + 1);
    for (const Piece& piece : lease.pieces) lease.bytes += piece.bytes;
    leased_extents_ += lease.pieces.size();
    if (lease.owner) {
        const auto& user = lease.owner->user();
        lease.charge = Charge(lease.owner, lease.bytes, lease.naming.has_value());
        lease.extents = Ticket(user, Resource::kExtents, lease.pieces.size());
        if (lease.naming && lease.naming->persistent && lease.naming->linked) {
            lease.persistence = Ticket(user, Resource::kPersistentBytes, lease.bytes);
        }
    }
    const LeaseId id = lease.id;
    return leases_.emplace_hint(leases_.end(), id, std::move(lease))->second;
}

Lease& Broker::adopt(Lease lease) {
    for (const Piece& piece : lease.pieces) pool(piece.pool).adopt_leased(piece.bytes);
    return enter(std::move(lease));
}

std::vector<Piece> Broker::end(LeaseId id) {
    auto node = leases_.extract(id);
    if (!node) return {};
    std::vector<Piece> pieces = std::move(node.mapped().pieces);
    for (const Piece& piece : pieces) pool(piece.pool).end_lease(piece.bytes);
    leased_extents_ -= pieces.size();
    return pieces;
}

}  // namespace pinmem::core
