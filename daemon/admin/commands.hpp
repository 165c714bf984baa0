// The commands that name an account: quotas, guarantees, tenants and revoking.
// Each calls `done` exactly once, perhaps before it returns.
#pragma once

#include "daemon/client/tenants.hpp"
#include "daemon/state/settings.hpp"

namespace pinmem::admin {

struct Revoked {
    uint64_t slices = 0;
    uint64_t bytes = 0;
};
using RevokeDone = std::function<void(Result<Revoked>)>;

class Commands {
public:
    // Names and processes are looked up on `reading`.
    Commands(state::SettingsStore& settings, const lease::LeaseTable& leases, lease::Reaper& reaper,
             client::Tenants& tenants, Lane& reading)
        : settings_(settings),
          leases_(leases),
          reaper_(reaper),
          tenants_(tenants),
          reading_(reading) {}

    // `amount` is text for parse_amount. Without one, the run-time rule is unset.
    void set_quota(const std::string& kind, const std::string& name,
                   const std::optional<std::string>& amount, Done done) {
        change_rule(kind, name, amount, &Commands::change_quota, std::move(done));
    }
    void set_guarantee(const std::string& kind, const std::string& name,
                       const std::optional<std::string>& amount, Done done) {
        change_rule(kind, name, amount, &Commands::change_guarantee, std::move(done));
    }
    // Returns its socket's path. `guarantee` may be empty.
    Result<std::string> add_tenant(const config::Tenant& tenant, const std::string& quota,
                                   const std::string& guarantee);
    // `pod` is "NAMESPACE/POD/CONTAINER", or empty for none.
    Status set_pod(const std::string& name, const std::string& pod);
    void remove_tenant(const std::string& name, Done done);
    // `kind` is "slice" (by id), "process", "user", "tenant", "cgroup" or "cgroup-all" (a path or
    // pattern, with its subtree). "process" and "cgroup" spare published persistent slices. Even if
    // it fails, it takes what it can. With `spare_shared`, a named slice stays with whoever
    // maps it, a persistent one only loses its name, and an evictable one is left alone.
    void revoke(const std::string& kind, const std::string& name, bool spare_shared,
                RevokeDone done);

private:
    using Matcher = std::function<bool(const core::Lease&)>;

    // It gets the rule, with its limit if it is to be set.
    using Change = Status (Commands::*)(const config::QuotaRule&, bool set);

    void change_rule(const std::string& kind, const std::string& name,
                     const std::optional<std::string>& amount, Change change, Done done);
    Status change_quota(const config::QuotaRule& rule, bool set);
    Status change_guarantee(const config::QuotaRule& rule, bool set);
    Status check_tenant(const std::string& name) const;
    bool is_in_file(const std::string& tenant) const;
    void revoke_matching(const Matcher& matches, bool spare_shared, RevokeDone done);

    state::SettingsStore& settings_;
    const lease::LeaseTable& leases_;
    lease::Reaper& reaper_;
    client::Tenants& tenants_;
    Lane& reading_;
};

}  // namespace pinmem::admin
