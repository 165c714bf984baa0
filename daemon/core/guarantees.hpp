// Guarantees: bytes of the pools that stay available to one account.
//
// A guarantee sets no memory aside. It is a sum that the queue refuses to everybody else, so it
// counts once over all pools and all the cgroups that it matches. When too little is free for all
// of them, the oldest are met first, and a new one takes nothing from those that were met.
#pragma once

#include <memory>
#include <vector>

#include "daemon/core/account.hpp"

namespace pinmem::core {

// What the guarantees leave to one owner, of some free bytes.
struct Allowance {
    uint64_t guaranteed = 0;  // its own guarantee's unused bytes, as far as those are met
    uint64_t most = 0;        // those, and the bytes that are guaranteed to nobody
};

class Guarantees {
public:
    // Oldest first. One that is raised becomes the newest.
    using List = std::vector<std::shared_ptr<Guarantee>>;

    // A run-time rule beats the file's for the same account. Shares are of `total_bytes`.
    void update(const std::vector<QuotaRule>& file, const std::vector<QuotaRule>& runtime,
                uint64_t total_bytes);
    const List& all() const { return list_; }

    // The one that the leases of `who` draw on: its tenant's, cgroup's, user's or group's.
    std::shared_ptr<Guarantee> find_for(const Identity& who) const;
    std::shared_ptr<Guarantee> find(const AccountKey& key) const;
    // `own` may be null.
    Allowance allowance(const Guarantee* own, uint64_t free_bytes) const;
    uint64_t shortfall(const Guarantee& guarantee, uint64_t free_bytes) const {
        return guarantee.unused() - allowance(&guarantee, free_bytes).guaranteed;
    }
    // The unused bytes of all but `own`.
    uint64_t kept_for_others(const Guarantee* own) const;

private:
    std::shared_ptr<Guarantee> find_for_cgroup(const std::string& cgroup) const;

    List list_;
};

}  // namespace pinmem::core
