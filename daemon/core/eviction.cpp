#include "daemon/core/eviction.hpp"

#include <cerrno>

namespace pinmem::core {

std::optional<Refusal> Eviction::reopen(Lease& lease, const std::shared_ptr<const Owner>& opener) {
    // The name and the meaning of its mode come from these three.
    const auto ids = [](const Identity& who) { return std::tie(who.tenant, who.uid, who.gid); };
    const auto payer = ids(opener->identity) == ids(lease.owner->identity) ? opener : lease.owner;
    if (auto refusal = accounts_.check_cgroup_known(*payer)) return refusal;
    if (const auto full = Accounts::obstacle(*payer, lease.bytes, true, false)) {
        return accounts_.refuse(full, lease.bytes, {});
    }
    const uint64_t most =
        accounts_.guarantees().allowance(payer->guarantee.get(), pools_.available(false)).most;
    if (most < lease.bytes) {
        const Bytes all = pools_.bytes();
        return Refusal{fail(
            ENOSPC, Figures{lease.bytes, all.leased - all.evictable, all.capacity},
            "out of pinned memory: the idle slice \"", lease.naming.value().name, "\" has ",
            format_size(lease.bytes), ", and all but ", format_size(most),
            " of the free bytes are guaranteed to others (see pinmemctl guarantee, or wait with a "
            "timeout)")};
    }
    lease.owner = payer;
    leases_.set_idle(lease, std::nullopt);
    return std::nullopt;
}

// Idle slices stay within the limits too, or a small quota could turn the whole stock into them.
bool Eviction::is_over_limit(const Owner& owner) const {
    const auto overflows = [](const auto& account) {
        return account->count(Resource::kEvictableBytes) > account->room();
    };
    const Account& user = *owner.user();
    return std::ranges::any_of(owner.charged(true), overflows) ||
           user.count(Resource::kEvictableExtents) >
               excess_over(accounts_.limit(Resource::kExtents), user.count(Resource::kExtents));
}

Lease* Eviction::next() {
    over_limit_ |= std::exchange(accounts_version_, accounts_.version()) != accounts_.version();
    if (!over_limit_ && std::ranges::none_of(pools_.all(), &Pool::must_evict)) return nullptr;
    for (const auto& [since, id] : leases_.evictable()) {
        Lease& lease = *leases_.find(id);
        const auto is_wanted = [&](const Piece& piece) { return pools_[piece.pool].must_evict(); };
        if (!lease.naming.value().linked) continue;
        if (is_over_limit(*lease.owner) || std::ranges::any_of(lease.pieces, is_wanted))
            return &lease;
    }
    over_limit_ = false;
    return nullptr;
}

}  // namespace pinmem::core
