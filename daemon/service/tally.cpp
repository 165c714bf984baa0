#include "daemon/service/tally.hpp"

#include <cerrno>

namespace pinmem::service {

Tally::Tally() {
    const std::vector<uint64_t> bounds = {25,      50,        100,       250,        500,
                                          1'000,   2'500,     10'000,    25'000,     100'000,
                                          250'000, 1'000'000, 2'500'000, 10'000'000, 60'000'000};
    counters.wait = counters.hand_out = {bounds, std::vector<uint64_t>(bounds.size() + 1)};
}

void Tally::observe(admin::Histogram& histogram, Clock::duration time) {
    const auto micros =
        static_cast<uint64_t>(std::chrono::ceil<std::chrono::microseconds>(time).count());
    const auto bucket = std::ranges::lower_bound(histogram.bounds_us, micros);
    ++histogram.counts.at(static_cast<size_t>(bucket - histogram.bounds_us.begin()));
    histogram.sum_us += micros;
}

void Tally::refused(const core::Identity& who, const core::Refusal& refusal) {
    const int code = refusal.error.code;
    if (!refusal.account && refusal.requested == 0) return;
    if (code == ETIMEDOUT) {
        ++counters.timeouts;
    } else {
        ++(refusal.account ? counters.quota_refusals : counters.space_refusals);
    }
    if (refusal.account) ++refusal.account->refusals;

    throttle_.warning(concat("refused pid ", who.pid,
                             who.command.empty() ? "" : concat(" (", who.command, ")"), ": ",
                             refusal.error.message));
    if (listener == nullptr) return;
    listener->refused({std::string(refusal.account ? kind_name(refusal.account->kind) : "pool"),
                       refusal.account ? refusal.account->name : "", who.pid, who.uid,
                       refusal.requested, printable(refusal.error.message)});
}

}  // namespace pinmem::service
