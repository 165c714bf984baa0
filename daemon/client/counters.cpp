#include "daemon/client/counters.hpp"

#include <cerrno>

namespace pinmem::client {

void Histogram::observe(Clock::duration time) {
    const auto micros =
        static_cast<uint64_t>(std::chrono::ceil<std::chrono::microseconds>(time).count());
    const auto bucket = std::ranges::lower_bound(bounds_us, micros);
    ++counts.at(static_cast<size_t>(bucket - bounds_us.begin()));
    sum_us += micros;
}

void Counters::note_admin_access(const core::Identity& who, const std::string& deed) {
    ++admin_accesses;
    log::warning("as an administrator, pid {} ({}) {}", who.pid, who.command, deed);
}

void RefusalLog::add(const core::Identity& who, const core::Refusal& refusal) {
    if (!refusal.account && refusal.error.figures.requested == 0) return;
    if (refusal.error.code == ETIMEDOUT) {
        ++counters_.timeouts;
    } else {
        ++(refusal.account ? counters_.quota_refusals : counters_.space_refusals);
    }
    if (refusal.account) ++refusal.account->refusals;
    throttle_.warning(concat("refused pid ", who.pid,
                             who.command.empty() ? "" : concat(" (", who.command, ")"), ": ",
                             refusal.error.message));
    listener_(who, refusal);
}

}  // namespace pinmem::client
