// The settings in force: the configuration file, and what an administrator has changed since.
// Those changes are written to the ledger, and so last until a reboot.
#pragma once

#include "daemon/config/config.hpp"
#include "daemon/state/ledger.hpp"

namespace pinmem::state {

struct Settings {
    config::Config file;
    std::map<std::string, uint64_t> pool_sizes;  // by the pool's name
    bool cuda_enabled = true;

    // The file's pools, with the sizes above.
    std::vector<config::Pool> pools() const;
    // Refuses pools that would leave a node too little RAM.
    Status check_free_ram() const;
};

class SettingsStore {
public:
    SettingsStore(Reactor& reactor, config::Config file, core::Accounts& accounts, Ledger& ledger);

    // Takes over the changes from before a restart.
    void restore(const OverridesRecord& overrides);

    const Settings& get() const { return settings_; }
    const core::Accounts& accounts() const { return accounts_; }
    // Refuses settings whose pools could not hold the guarantees, with `more` set at run time.
    Status check_guarantees(const Settings& settings,
                            const std::vector<config::QuotaRule>& more = {}) const;
    // Applies the rules, the limits and the log's level. The pools are the caller's to change.
    void set(Settings settings);
    // A rule for one process ends with that process.
    void set_rule(const config::QuotaRule& rule);
    bool unset_rule(const core::AccountKey& key);
    // Refuses one that the pools could not hold.
    Status set_guarantee(const config::QuotaRule& rule);
    Result<bool> unset_guarantee(const core::AccountKey& key);
    // All or nothing.
    Status add_tenant(const config::Tenant& tenant, Amount quota, std::optional<Amount> guarantee);
    // Of a tenant that was added.
    void set_pod(const std::string& name, const std::string& pod);
    void remove_tenant(const std::string& name);
    // All of it, as one configuration.
    config::Config effective() const;

private:
    void drop_ended_rules();
    void save();

    Settings settings_;
    core::Accounts& accounts_;
    Ledger& ledger_;
    Timer process_rules_;
};

}  // namespace pinmem::state
