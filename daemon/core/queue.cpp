#include "daemon/core/queue.hpp"

namespace pinmem::core {
namespace {

bool is_named(const Request& request) {
    return request.naming.has_value();
}

Gate gate_to_pools(const Waiter& waiter) {
    Gate gate{.guarantee = waiter.request.owner->guarantee.get()};
    for (const Route& route : waiter.routes) {
        gate.pools.insert(gate.pools.end(), route.pools.begin(), route.pools.end());
    }
    std::ranges::sort(gate.pools);
    return gate;
}

}  // namespace

void Queue::submit(Request request) {
    debts_.note_request(*request.owner->user(), request.arrived);
    const bool guaranteed = request.owner->guarantee != nullptr;
    waiters_.add(std::move(request), guaranteed);
}

void Queue::note_end(const Lease& lease) {
    if (!lease.owner) return;
    // What was zeroed before this must not count towards it.
    debts_.pay(pools_.zeroed(), pools_.bytes().refilling);
    debts_.add(lease.owner->user(), lease.bytes);
    note_refund(lease);
}

void Queue::note_refund(const Lease& lease) {
    for (const auto& account : lease.owner->accounts) waiters_.stir({.account = account.get()});
}

void Queue::serve(Time now, std::vector<Outcome>& outcomes) {
    if (std::exchange(accounts_version_, accounts_.version()) != accounts_.version()) {
        waiters_.wake_all();
    }
    debts_.pay(pools_.zeroed(), pools_.bytes().refilling);

    // A waiter that changes its rank is out of place in that pass, so another follows.
    for (bool again = true; std::exchange(again, false);) {
        claims_.clear();
        pools_.clear_demand();
        repaid_goals_.clear();
        creations_.clear();
        waiters_.pass(
            now, [this](const Gate& gate) { return claims_.width(gate); },
            [&](Waiter& waiter) {
                const Rank before = waiter.rank;
                std::optional<Outcome> outcome = consider(waiter, now);
                again |= waiter.rank != before;
                return outcome;
            },
            outcomes);
    }
    claims_.clear();
}

bool Queue::rank(Waiter& waiter) const {
    const Guarantee* guarantee = waiter.request.owner->guarantee.get();
    const bool ordinary =
        guarantee == nullptr ||
        waiter.routes.front().bytes > claims_.allowance(guarantee, Reach::kMissing).guaranteed;
    return std::exchange(waiter.rank.ordinary, ordinary) != ordinary;
}

std::optional<Outcome> Queue::consider(Waiter& waiter, Time now) {
    Request& request = waiter.request;
    const Owner& owner = *request.owner;
    if (auto refusal = accounts_.check_cgroup_known(owner)) return waiter.refuse(*refusal);
    if (waiter.routes.empty() || waiter.pools_version != pools_.version()) {
        auto routes = find_routes(pools_.all(), request.bytes, request.placement, distance_);
        if (!routes) return waiter.refuse({routes.error()});
        waiter.routes = std::move(*routes);
        waiter.pools_version = pools_.version();
    }
    if (rank(waiter)) return std::nullopt;

    // The first route is also the smallest.
    const auto full =
        Accounts::obstacle(owner, waiter.routes.front().bytes, is_named(request), false);
    waiter.for_others = false;
    std::optional<Outcome> outcome =
        full ? serve_over_quota(waiter, full, now) : serve_within_quota(waiter, now);
    if (!outcome && is_named(request)) creations_.emplace_back(&request, waiter.for_others);
    return outcome;
}

std::optional<Outcome> Queue::serve_over_quota(Waiter& waiter, const std::shared_ptr<Account>& full,
                                               Time now) {
    const Request& request = waiter.request;
    const Route& least = waiter.routes.front();
    if (const auto never =
            Accounts::obstacle(*request.owner, least.bytes, is_named(request), true)) {
        return waiter.refuse(accounts_.refuse(never, least.bytes, {}));
    }
    if (request.deadline && !could_ever_fit(pools_.all(), least, request.placement)) {
        return waiter.refuse(claims_.no_space(*request.owner, least, true, leases_));
    }
    waiter.rest = {{.account = full.get()}, least.bytes};
    return waiter.wait_or_refuse(accounts_, now, [&] {
        return accounts_.refuse(full, least.bytes, leases_.idle([&](const Lease& lease) {
            return std::ranges::count(lease.owner->charged(true), full) > 0;
        }));
    });
}

// The right node counts for more than the best page size.
std::pair<const Route*, Plan> Queue::choose(const Waiter& waiter, Reach reach) const {
    const Request& request = waiter.request;
    std::pair<const Route*, Plan> best;
    for (const Route& route : waiter.routes) {
        if (&route != &waiter.routes.front() &&
            Accounts::obstacle(*request.owner, route.bytes, is_named(request), false))
            continue;
        Plan candidate = claims_.plan(request, route, reach);
        if (!candidate.complete || (best.first != nullptr && candidate.remote)) continue;
        best = {&route, std::move(candidate)};
        if (!best.second.remote) break;
    }
    return best;
}

std::optional<Outcome> Queue::serve_within_quota(Waiter& waiter, Time now) {
    const Request& request = waiter.request;
    if (request.naming && request.naming->is_capped()) {
        auto refusal = accounts_.check(request.owner->user(), Resource::kPersistentBytes,
                                       waiter.routes.front().bytes);
        if (refusal) return waiter.refuse(*refusal);
    }

    auto [chosen, planned] = choose(waiter, Reach::kRefilling);
    if (chosen == nullptr) {
        chosen = choose(waiter, Reach::kEvictable).first;
        if (chosen == nullptr) return serve_unplanned(waiter, now);
        planned = claims_.plan_eviction(request, *chosen, leases_);
    }

    // The preferred node is worth waiting for its refill. Without one, take whatever is ready.
    if (planned.remote || (request.placement.node < 0 && !request.placement.spread)) {
        Plan at_once = claims_.plan(request, *chosen, Reach::kReady);
        if (at_once.complete) planned = std::move(at_once);
    }
    return serve_planned(waiter, *chosen, planned, now);
}

bool Queue::is_paced(Waiter& waiter, const Route& route, Time now) {
    const Account& user = *waiter.request.owner->user();
    if (user.debt == 0 || (waiter.repaid_goal && user.repaid >= *waiter.repaid_goal)) return false;
    const Bytes all = pools_.bytes();
    const bool alone = !debts_.others_active(user, all.leased - all.evictable, now);
    uint64_t ready = 0;
    uint64_t unleased = 0;
    for (const PoolId pool : route.pools) {
        ready += excess_over(pools_[pool].ready(), claims_.on_ready(pool));
        unleased += pools_[pool].available_without_eviction();
    }
    const bool drains = excess_over(ready, route.bytes) < excess_over(unleased, route.bytes) / 4;
    if (user.debt <= user.limit && (alone || !drains)) return false;

    uint64_t& last_goal = repaid_goals_.try_emplace(&user, user.repaid).first->second;
    if (!waiter.repaid_goal) waiter.repaid_goal = last_goal + route.bytes;
    last_goal = std::max(last_goal, *waiter.repaid_goal);
    // Its debt may lie in any pool.
    for (PoolId id = 0; id < pools_.all().size(); ++id) {
        pools_[id].set_paced(std::max(pools_[id].paced(), last_goal - user.repaid));
    }
    if (alone) pools_.hurry();
    return true;
}

void Queue::promise(const Request& request, const Route& route, const Plan& plan, bool paced) {
    claims_.add(request, route, plan, paced);
    for (const auto& [pool, bytes] : plan.shares) {
        pools_[pool].set_promised(claims_.on_pool(pool));
        if (!paced) pools_[pool].set_demand(claims_.on_ready(pool));
    }
}

// It fits what is ready, refilling and evictable, so it will be served, whatever its deadline.
std::optional<Outcome> Queue::serve_planned(Waiter& waiter, const Route& route, const Plan& plan,
                                            Time now) {
    Request& request = waiter.request;
    if (is_paced(waiter, route, now)) {
        // It must not fail for being paced, so it claims its bytes and needs no ticket.
        request.waited = request.paced = true;
        promise(request, route, plan, true);
        return std::nullopt;
    }

    const bool ready = std::ranges::all_of(plan.shares, [&](const Share& share) {
        return claims_.on_ready(share.pool) + share.bytes <= pools_[share.pool].ready();
    });
    const Pool& first = pools_[plan.shares.front().pool];
    const bool to_order =
        ready && waiter.order == 0 && plan.shares.size() == 1 && first.better_to_order(route.bytes);
    if (ready && !to_order && !pools_.is_open(waiter.order)) return grant(waiter, route, plan, now);

    if (auto outcome = waiter.wait(accounts_)) return outcome;
    if (to_order) waiter.order = pools_.place_order(first.id(), std::bit_ceil(route.bytes));
    promise(request, route, plan, false);
    return std::nullopt;
}

// A user's waiters share one period of holding up others, and an equal pause comes before its next.
// Else it could go on for ever by asking again.
bool Queue::may_hold_up(Waiter& waiter, Time now) const {
    constexpr uint64_t kYearMs = uint64_t{365} * 24 * 3600 * 1000;
    const Milliseconds period(std::min(accounts_.file().limits.hold_up_ms, 10 * kYearMs));
    Account& user = *waiter.request.owner->user();
    if (!waiter.hold_end) {
        waiter.began_hold = !user.hold_end || now >= *user.hold_end;
        if (waiter.began_hold) {
            user.hold_end = std::max(now, user.hold_end ? *user.hold_end + period : now) + period;
        }
        waiter.hold_end = user.hold_end;
    }
    const Time end = waiter.hold_end.value_or(now);
    if (now < end) waiter.wake_at(now < end - period ? end - period : end);
    return now >= end - period && now < end;
}

// It needs bytes that are leased, missing, guaranteed to others, or claimed by earlier waiters.
std::optional<Outcome> Queue::serve_unplanned(Waiter& waiter, Time now) {
    const Request& request = waiter.request;
    const Route& route = waiter.routes.front();
    const auto no_space = [&](bool ever) {
        return claims_.no_space(*request.owner, route, ever, leases_);
    };
    if (!could_ever_fit(pools_.all(), route, request.placement))
        return waiter.refuse(no_space(true));

    const Plan hoped = claims_.plan(request, route, Reach::kMissing);
    if (hoped.complete) pools_.demand_missing();
    if (hoped.complete && !waiter.grace_end) waiter.grace_end = now + kGrace;
    const bool in_grace = hoped.complete && !request.deadline && now < waiter.grace_end;
    std::optional<Outcome> outcome =
        in_grace ? waiter.wait(accounts_)
                 : waiter.wait_or_refuse(accounts_, now, [&] { return no_space(false); });
    if (outcome) return outcome;
    if (in_grace) waiter.wake_at(waiter.grace_end.value_or(now));

    const bool holds_up = in_grace || may_hold_up(waiter, now);
    if (holds_up && !hoped.shares.empty()) {
        claims_.add(request, route, hoped, false);
    } else if (!hoped.complete) {
        waiter.rest.gate = gate_to_pools(waiter);
        waiter.rest.need = holds_up ? route.unit : route.bytes;
    }
    return std::nullopt;
}

Outcome Queue::grant(Waiter& waiter, const Route& route, const Plan& plan, Time now) {
    Request& request = waiter.request;
    Lease lease{.owner = request.owner,
                .requested = request.bytes,
                .created = now,
                .naming = request.naming};
    for (const Share& share : plan.shares) {
        pools_[share.pool].compose(share.bytes, pools_.ladder(), lease.pieces);
    }

    const auto user = lease.owner->user();
    auto refusal = accounts_.check(user, Resource::kExtents, lease.pieces.size());
    if (!refusal && request.naming && request.naming->is_capped()) {
        refusal = accounts_.check(user, Resource::kPersistentBytes, route.bytes);
    }
    if (refusal) return waiter.refuse(*refusal);

    for (const Piece& piece : lease.pieces) {
        pools_[piece.pool].take(piece);
        debts_.add(user, piece.trimmed);
    }
    // A hold that has served its purpose needs no pause after it.
    if (waiter.began_hold && now < waiter.hold_end && user->hold_end == waiter.hold_end) {
        user->hold_end.reset();
    }
    // So that each giant starts at a multiple of its size.
    if (plan.shares.size() > 1) {
        std::ranges::stable_partition(lease.pieces,
                                      [](const Piece& p) { return p.bytes % Ladder::kGiant == 0; });
    }
    const LeaseId id = leases_.enter(std::move(lease)).id;
    return {.request = std::move(request), .lease = id, .created = true, .remote = plan.remote};
}

}  // namespace pinmem::core
