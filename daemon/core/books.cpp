#include "daemon/core/books.hpp"

namespace pinmem::core {

void Books::submit(Request request) {
    if (request.naming) {
        names.submit(std::move(request));
    } else {
        broker.submit(std::move(request));
    }
}

void Books::cancel(const std::function<bool(const Request&)>& matches) {
    names.cancel(matches, outcomes_);
    const size_t first = outcomes_.size();
    broker.cancel(matches, outcomes_);
    note_creations(first);
}

std::vector<Piece> Books::end(LeaseId id) {
    if (Lease* lease = broker.find(id)) names.unlink(*lease);
    return broker.end(id);
}

void Books::note_creations(size_t first) {
    for (const Outcome& outcome : std::span(outcomes_).subspan(first)) {
        if (outcome.request.naming) names.creation_ended(outcome);
    }
}

std::vector<Outcome> Books::settle(Time now) {
    // A creation goes from the directory to the broker, whose answer frees those behind it.
    for (bool again = true; again;) {
        const size_t first = outcomes_.size();
        broker.serve(now, outcomes_);
        note_creations(first);
        again = names.serve(now, outcomes_);
    }
    return std::exchange(outcomes_, {});
}

std::optional<Time> Books::next_deadline() const {
    const auto queue = broker.next_deadline();
    const auto directory = names.next_deadline();
    if (queue && directory) return std::min(*queue, *directory);
    return queue ? queue : directory;
}

void Books::for_each_waiter(const std::function<void(const Request&)>& visit) const {
    broker.for_each_waiter(visit);
    names.for_each_waiter(visit);
}

}  // namespace pinmem::core
