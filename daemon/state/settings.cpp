#include "daemon/state/settings.hpp"

#include "daemon/base/log.hpp"
#include "daemon/base/process.hpp"
#include "daemon/memory/hugepages.hpp"

namespace pinmem::state {
namespace {

config::QuotaRule rule_from(const RuleRecord& record) {
    return {record.kind, record.key, record.name, {record.value, record.share}};
}

RuleRecord record_of(const config::QuotaRule& rule) {
    return {rule.kind, rule.key, rule.name, rule.limit.value, rule.limit.share};
}

}  // namespace

std::vector<config::Pool> Settings::pools() const {
    std::vector<config::Pool> pools = file.pools;
    for (config::Pool& pool : pools) {
        const auto size = pool_sizes.find(pool.name());
        if (size != pool_sizes.end()) pool.bytes = round_down(size->second, pool.page_size);
    }
    return pools;
}

Status Settings::check_free_ram() const {
    return config::check_free_ram(pools(), file.keep_free, memory::this_machine());
}

SettingsStore::SettingsStore(Reactor& reactor, config::Config file, core::Accounts& accounts,
                             Ledger& ledger)
    : settings_{std::move(file)},
      accounts_(accounts),
      ledger_(ledger),
      process_rules_(reactor, [this] { drop_ended_rules(); }) {}

void SettingsStore::restore(const OverridesRecord& overrides) {
    // First, so that the file's guarantees are the oldest.
    accounts_.configure(settings_.file);
    for (const auto& [name, host_names, pod] : overrides.tenants)
        accounts_.add_tenant({name, host_names, pod});
    for (const RuleRecord& rule : overrides.rules) accounts_.set_rule(rule_from(rule));
    for (const RuleRecord& rule : overrides.guarantees) accounts_.set_guarantee(rule_from(rule));
    Settings restored{.file = settings_.file, .cuda_enabled = overrides.cuda_enabled};
    for (const auto& [pool, bytes] : overrides.pool_sizes) restored.pool_sizes[pool] = bytes;
    if (const Status fits = restored.check_free_ram(); !fits) {
        log::warning("pool sizes set at run time are dropped: {}", fits.error().message);
        restored.pool_sizes.clear();
    }
    set(std::move(restored));
    drop_ended_rules();
}

void SettingsStore::set(Settings settings) {
    settings_ = std::move(settings);
    accounts_.configure(settings_.file);
    log::set_level(static_cast<log::Level>(settings_.file.log_level));
    save();
}

void SettingsStore::set_rule(const config::QuotaRule& rule) {
    accounts_.set_rule(rule);
    save();
    drop_ended_rules();
}

bool SettingsStore::unset_rule(const core::AccountKey& key) {
    const bool was_set = accounts_.unset_rule(key);
    save();
    return was_set;
}

// A restart with smaller pools can leave them overbooked. Whatever does not add to that is allowed.
Status SettingsStore::check_guarantees(const Settings& settings,
                                       const std::vector<config::QuotaRule>& more) const {
    const auto& runtime = accounts_.runtime_guarantees();
    return config::check_guarantees(
        config::overlay(settings.file.guarantees,
                        config::overlay(accounts_.runtime_guarantees(settings.file), more)),
        config::total_bytes(settings.pools()),
        config::overbooked(config::overlay(settings_.file.guarantees, runtime),
                           config::total_bytes(settings_.pools())));
}

Status SettingsStore::set_guarantee(const config::QuotaRule& rule) {
    if (Status fits = check_guarantees(settings_, {rule}); !fits) return fits;
    accounts_.set_guarantee(rule);
    save();
    return {};
}

Result<bool> SettingsStore::unset_guarantee(const core::AccountKey& key) {
    // The file's comes back, and may be larger.
    const auto& file = settings_.file.guarantees;
    if (const auto rule = std::ranges::find(file, key, &config::QuotaRule::account);
        rule != file.end()) {
        if (const Status fits = check_guarantees(settings_, {*rule}); !fits) return fits.error();
    }
    const bool was_set = accounts_.unset_guarantee(key);
    save();
    return was_set;
}

Status SettingsStore::add_tenant(const config::Tenant& tenant, Amount quota,
                                 std::optional<Amount> guarantee) {
    const auto rule = [&](Amount amount) {
        return config::QuotaRule{config::AccountKind::kTenant, tenant.name, tenant.name, amount};
    };
    if (guarantee) {
        if (Status fits = check_guarantees(settings_, {rule(*guarantee)}); !fits) return fits;
        accounts_.set_guarantee(rule(*guarantee));
    }
    accounts_.add_tenant(tenant);
    set_rule(rule(quota));
    return {};
}

void SettingsStore::set_pod(const std::string& name, const std::string& pod) {
    config::Tenant tenant = accounts_.tenants().at(name);
    tenant.pod = pod;
    accounts_.add_tenant(tenant);
    save();
}

void SettingsStore::remove_tenant(const std::string& name) {
    accounts_.remove_tenant(name);
    save();
}

void SettingsStore::drop_ended_rules() {
    for (const auto& [key, rule] : core::Rulebook::Rules(accounts_.rules().runtime())) {
        const auto pid = rule.pid();
        if (pid && process_exists(*pid)) {
            process_rules_.start(std::chrono::seconds(1));
        } else if (pid) {
            unset_rule(key);
        }
    }
}

config::Config SettingsStore::effective() const {
    config::Config effective = settings_.file;
    effective.pools = settings_.pools();
    effective.quotas = accounts_.rules().effective();
    effective.guarantees = config::overlay(effective.guarantees, accounts_.runtime_guarantees());
    effective.tenants.clear();
    for (const auto& [name, tenant] : accounts_.tenants()) effective.tenants.push_back(tenant);
    for (config::Pool& pool : effective.pools) {
        if (!settings_.cuda_enabled) pool.cuda = config::CudaMode::kOff;
    }
    return effective;
}

void SettingsStore::save() {
    OverridesRecord record{.cuda_enabled = settings_.cuda_enabled};
    for (const auto& [key, rule] : accounts_.rules().runtime()) {
        record.rules.push_back(record_of(rule));
    }
    for (const auto& rule : accounts_.runtime_guarantees()) {
        record.guarantees.push_back(record_of(rule));
    }
    for (const auto& [name, host_names, pod] : accounts_.runtime_tenants()) {
        record.tenants.push_back({name, host_names, pod});
    }
    for (const auto& [pool, bytes] : settings_.pool_sizes) {
        record.pool_sizes.push_back({pool, bytes});
    }
    ledger_.put_overrides(record);
}

}  // namespace pinmem::state
