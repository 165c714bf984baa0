#include "daemon/core/books.hpp"

namespace pinmem::core {

Outcome Books::charge(Request request) {
    if (auto refusal = accounts_.check_charge(*request.owner, request.bytes, request.range)) {
        return {std::move(request), std::move(refusal)};
    }
    const LeaseId id = leases_
                           .enter({.owner = request.owner,
                                   .requested = request.bytes,
                                   .created = request.arrived,
                                   .is_charge = true,
                                   .range = request.range})
                           .id;
    return {.request = std::move(request), .lease = id, .created = true};
}

void Books::submit(Request request) {
    if (request.verb == Request::Verb::kCharge) {
        charges_.push_back(std::move(request));
    } else if (request.naming) {
        names_.waiters().add(std::move(request));
    } else {
        queue_.submit(std::move(request));
    }
}

void Books::cancel(const std::function<bool(const Request&)>& matches) {
    names_.waiters().cancel(matches, outcomes_);
    const size_t first = outcomes_.size();
    queue_.waiters().cancel(matches, outcomes_);
    note_creations(first);
}

std::vector<Piece> Books::end(LeaseId id) {
    if (Lease* lease = leases_.find(id)) {
        names_.unlink(*lease);
        queue_.note_end(*lease);
    }
    return leases_.end(id);
}

bool Books::set_idle(LeaseId id, bool idle, Time now) {
    Lease& lease = *leases_.find(id);
    if (lease.idle_since.has_value() == idle) return false;
    leases_.set_idle(lease, idle ? std::optional(now) : std::nullopt);
    queue_.note_refund(lease);
    eviction_.note_grant(*lease.owner);  // its limits may have been lowered while it was in use
    return true;
}

std::optional<LeaseId> Books::evict() {
    Lease* lease = eviction_.next();
    if (lease == nullptr) return std::nullopt;
    names_.unlink(*lease);
    return lease->id;
}

void Books::note_creations(size_t first) {
    for (const Outcome& outcome : std::span(outcomes_).subspan(first)) {
        if (outcome.request.naming) names_.creation_ended(outcome);
    }
}

std::vector<Outcome> Books::serve(Time now) {
    for (Request& request : std::exchange(charges_, {}))
        outcomes_.push_back(charge(std::move(request)));
    // A creation goes from the names to the queue, whose answer frees those who wait for its name.
    for (bool again = true; again;) {
        const size_t first = outcomes_.size();
        queue_.serve(now, outcomes_);
        note_creations(first);
        for (const auto& [request, for_others] : queue_.creations()) {
            names_.creation_waits(*request, for_others);
        }
        again = names_.serve(now, outcomes_);
    }
    for (const Outcome& outcome : outcomes_) eviction_.note_grant(*outcome.request.owner);
    return std::exchange(outcomes_, {});
}

std::optional<Time> Books::next_deadline() const {
    const auto queue = queue_.waiters().next_deadline();
    const auto directory = names_.next_deadline();
    if (queue && directory) return std::min(*queue, *directory);
    return queue ? queue : directory;
}

void Books::for_each_waiter(const std::function<void(const Request&)>& visit) const {
    for (const Waiters* waiters : {&queue_.waiters(), &names_.waiters()}) {
        for (const auto& [arrival, waiter] : waiters->all()) visit(waiter.request);
    }
}

}  // namespace pinmem::core
