#include "daemon/core/books.hpp"

namespace pinmem::core {

void Books::submit(Request request) {
    if (request.naming) {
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

void Books::note_creations(size_t first) {
    for (const Outcome& outcome : std::span(outcomes_).subspan(first)) {
        if (outcome.request.naming) names_.creation_ended(outcome);
    }
}

std::vector<Outcome> Books::serve(Time now) {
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
