#include "daemon/core/waiters.hpp"

#include <cerrno>

namespace pinmem::core {

std::optional<Outcome> Waiter::wait(const Accounts& accounts) {
    if (ticket) return std::nullopt;
    const auto user = request.owner->user();
    if (auto refusal = accounts.check(user, Resource::kWaiting, 1)) return refuse(*refusal);
    ticket = Ticket(user, Resource::kWaiting, 1);
    request.waited = true;
    return std::nullopt;
}

std::optional<Outcome> Waiter::wait_or_refuse(const Accounts& accounts, Time now,
                                              const std::function<Refusal()>& explain) {
    if (request.deadline && now < *request.deadline) {
        wake_at(*request.deadline);
        for_others = true;
        return wait(accounts);
    }
    Refusal refusal = explain();
    if (request.deadline) {
        const auto waited = std::chrono::ceil<Milliseconds>(*request.deadline - request.arrived);
        refusal.error = fail(ETIMEDOUT, refusal.error.figures, "timed out after ", waited.count(),
                             " ms: ", refusal.error.message);
    }
    return refuse(std::move(refusal));
}

void Waiters::add(Request request, bool ahead) {
    if (lone_ != nullptr) file(*std::exchange(lone_, nullptr));
    Waiter& waiter = waiters_[++arrivals_];
    waiter.request = std::move(request);
    waiter.rank = {!ahead, arrivals_};
    if (waiters_.size() == 1) {
        lone_ = &waiter;
    } else {
        file(waiter);
    }
}

void Waiters::file(const Waiter& waiter) {
    Line& line = lines_[waiter.rest.gate];
    line.members.insert(waiter.rank);
    line.needs.insert(waiter.rest.need);
    stirred_.insert(waiter.rest.gate);
    if (waiter.rest.until != Time::max()) alarms_.emplace(waiter.rest.until, waiter.rank.arrival);
}

// Its rest ends with that.
void Waiters::unfile(Waiter& waiter) {
    if (std::exchange(lone_, nullptr) != nullptr) return;
    const Rest rest = std::exchange(waiter.rest, {});
    const auto line = lines_.find(rest.gate);
    line->second.members.erase(waiter.rank);
    line->second.needs.erase(line->second.needs.find(rest.need));
    if (line->second.members.empty()) {
        lines_.erase(line);
        stirred_.erase(rest.gate);
    }
    alarms_.erase({rest.until, waiter.rank.arrival});
}

void Waiters::wake_all() {
    for (auto& [arrival, waiter] : waiters_) {
        unfile(waiter);
        file(waiter);
    }
}

void Waiters::stir(const Gate& gate) {
    if (lines_.contains(gate)) stirred_.insert(gate);
}

void Waiters::look_at(Waiter& waiter, const Visit& visit, std::vector<Outcome>& outcomes) {
    if (std::optional<Outcome> outcome = visit(waiter)) {
        outcomes.push_back(std::move(*outcome));
        waiters_.erase(uint64_t{waiter.rank.arrival});
    } else {
        file(waiter);
    }
}

void Waiters::pass(Time now, const Width& width, const Visit& visit,
                   std::vector<Outcome>& outcomes) {
    if (lone_ != nullptr) return look_at(*std::exchange(lone_, nullptr), visit, outcomes);
    while (!alarms_.empty() && alarms_.begin()->first <= now) {
        Waiter& due = waiters_.at(alarms_.begin()->second);
        unfile(due);
        file(due);
    }
    // The next waiter of each line that is still in the pass.
    std::map<Rank, Gate> heads;
    std::erase_if(stirred_, [&](const Gate& gate) {
        const Line& line = lines_.at(gate);
        if (width(gate) < *line.needs.begin()) return gate.pools.empty();
        heads.emplace(*line.members.begin(), gate);
        return false;
    });

    while (!heads.empty()) {
        auto head = heads.extract(heads.begin());
        const Line& line = lines_.at(head.mapped());
        const uint64_t room = width(head.mapped());
        if (room < *line.needs.begin()) continue;
        Waiter& waiter = waiters_.at(head.key().arrival);
        if (const auto next = line.members.upper_bound(head.key()); next != line.members.end()) {
            head.key() = *next;
            heads.insert(std::move(head));
        }
        if (waiter.rest.need > room) continue;
        unfile(waiter);
        look_at(waiter, visit, outcomes);
    }
}

void Waiters::cancel(const std::function<bool(const Request&)>& matches,
                     std::vector<Outcome>& outcomes) {
    for (auto it = waiters_.begin(); it != waiters_.end();) {
        if (!matches(it->second.request)) {
            ++it;
            continue;
        }
        unfile(it->second);
        outcomes.push_back(it->second.refuse({fail(ECANCELED, "the wait was cancelled")}));
        it = waiters_.erase(it);
    }
}

std::optional<Time> Waiters::next_deadline() const {
    if (alarms_.empty()) return std::nullopt;
    return alarms_.begin()->first;
}

}  // namespace pinmem::core
