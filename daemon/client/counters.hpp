// How clients' requests have gone since the daemon started.
#pragma once

#include "daemon/base/log.hpp"
#include "daemon/base/reactor.hpp"
#include "daemon/core/accounts.hpp"

namespace pinmem::client {

struct Histogram {
    // Inclusive upper bounds.
    std::vector<uint64_t> bounds_us = {25,      50,        100,       250,        500,
                                       1'000,   2'500,     10'000,    25'000,     100'000,
                                       250'000, 1'000'000, 2'500'000, 10'000'000, 60'000'000};
    // Not cumulative. The last one is for what exceeds all bounds.
    std::vector<uint64_t> counts = std::vector<uint64_t>(bounds_us.size() + 1);
    uint64_t sum_us = 0;

    void observe(Clock::duration time);
};

struct Counters {
    uint64_t grants = 0;
    uint64_t remote_grants = 0;    // not wholly where the client preferred
    uint64_t fallback_grants = 0;  // not hugetlb
    uint64_t quota_refusals = 0;
    uint64_t space_refusals = 0;
    uint64_t timeouts = 0;
    uint64_t paced = 0;  // grants that waited for their user's refill debt
    uint64_t admin_accesses = 0;
    Histogram wait;      // from a request to its lease, for requests that waited
    Histogram hand_out;  // from a request to its first fds, for all

    // Counts and logs that an administrator did what only one can, such as "removed NAME of uid 7".
    void note_admin_access(const core::Identity& who, const std::string& deed);
};

// Counts, logs and passes on refusals by a quota, a limit or a pool. It ignores other errors.
class RefusalLog {
public:
    using Listener = std::function<void(const core::Identity&, const core::Refusal&)>;

    RefusalLog(Counters& counters, Listener listener)
        : counters_(counters), listener_(std::move(listener)) {}

    void add(const core::Identity& who, const core::Refusal& refusal);

private:
    Counters& counters_;
    Listener listener_;
    log::Throttle throttle_;
};

}  // namespace pinmem::client
