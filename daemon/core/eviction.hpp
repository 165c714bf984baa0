// Evictable slices that nobody maps.
//
// An idle one gives its charges back, so quotas, guarantees and the queue see its bytes as free and
// it causes no refusal. Two things follow. Opening it again has to be admitted like an acquire.
// And once its bytes are promised to another request, it has to go.
#pragma once

#include "daemon/core/leases.hpp"

namespace pinmem::core {

class Eviction {
public:
    Eviction(Accounts& accounts, const Pools& pools, Leases& leases)
        : accounts_(accounts), pools_(pools), leases_(leases) {}

    // Charges an idle slice again, or says why it cannot be. Its own user's opener takes it over,
    // so that it counts against the job that uses it now.
    std::optional<Refusal> reopen(Lease& lease, const std::shared_ptr<const Owner>& opener);
    // `owner` has been given something, which may leave its idle slices no room under its limits.
    void note_grant(const Owner& owner) { over_limit_ |= is_over_limit(owner); }
    // The least recently used of the idle slices that are in the way, or null.
    Lease* next();

private:
    bool is_over_limit(const Owner& owner) const;

    Accounts& accounts_;
    const Pools& pools_;
    Leases& leases_;
    bool over_limit_ = false;  // some account may be
    uint64_t accounts_version_ = 0;
};

}  // namespace pinmem::core
