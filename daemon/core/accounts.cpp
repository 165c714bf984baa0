// The accounts' life, and the rules that give them their limits. refusals.cpp has the rest.
#include "daemon/core/accounts.hpp"

namespace pinmem::core {
namespace {

constexpr size_t kLastingMatches = 128;

}  // namespace

std::shared_ptr<Account> Accounts::find_or_add(AccountKind kind, const std::string& key,
                                               const std::string& name) {
    std::shared_ptr<Account>& account = accounts_[{kind, key}];
    if (!account) {
        account = std::make_shared<Account>(Account{.id = next_id_++, .kind = kind, .key = key});
        resolve(*account);
    }
    // A number stands in until the name is known.
    if (account->name.empty() || account->name == key) account->name = name.empty() ? key : name;
    return account;
}

std::shared_ptr<Account> Accounts::user(const Identity& who) {
    if (!who.tenant.empty()) return find_or_add(AccountKind::kTenant, who.tenant, "");
    return find_or_add(AccountKind::kUser, concat(who.uid), who.user);
}

std::shared_ptr<const Owner> Accounts::owner(Identity identity) {
    if (accounts_.size() + owners_.size() >= prune_at_) prune();
    auto owner = std::make_shared<Owner>();
    const auto add = [&](AccountKind kind, const std::string& key, const std::string& name = "") {
        owner->accounts.push_back(find_or_add(kind, key, name));
    };
    add(AccountKind::kProcess, identity.process_key(), concat(identity.pid));
    owner->accounts.push_back(user(identity));
    for (const uint32_t gid : identity.groups) add(AccountKind::kGroup, concat(gid));
    for (const std::string& path : cgroup_lineage(identity.cgroup)) add(AccountKind::kCgroup, path);
    owner->guarantee = guarantees_.find_for(identity);
    owner->identity = std::move(identity);
    owners_.push_back(owner);
    return owner;
}

bool Accounts::is_orphan(const QuotaRule& rule, const config::Policy& file) const {
    return rule.kind == AccountKind::kTenant &&
           std::ranges::count(file.tenants, rule.key, &config::Tenant::name) == 0 &&
           std::ranges::count(runtime_tenants_, rule.key, &config::Tenant::name) == 0;
}

std::vector<QuotaRule> Accounts::runtime_guarantees(const config::Policy& file) const {
    std::vector<QuotaRule> rules = runtime_guarantees_;
    std::erase_if(rules, [&](const QuotaRule& rule) { return is_orphan(rule, file); });
    return rules;
}

void Accounts::configure(const config::Policy& file) {
    if (file.limits.hold_up_ms != file_.limits.hold_up_ms) {
        for (auto& [key, account] : accounts_) account->hold_end.reset();
    }
    file_ = file;
    rules_.set_file_rules(file_.quotas);
    runtime_guarantees_ = runtime_guarantees(file_);
    for (const QuotaRule& rule : rules_.all()) {
        if (is_orphan(rule, file_)) rules_.unset(rule.account());
    }
    resolve_all();
}

void Accounts::set_rule(const QuotaRule& rule) {
    rules_.set(rule);
    resolve_all();
}

bool Accounts::unset_rule(const AccountKey& key) {
    if (!rules_.unset(key)) return false;
    resolve_all();
    return true;
}

void Accounts::set_guarantee(const QuotaRule& rule) {
    const auto old = std::ranges::find(runtime_guarantees_, rule.account(), &QuotaRule::account);
    if (old != runtime_guarantees_.end() && rule.limit.of(total_) <= old->limit.of(total_)) {
        *old = rule;
    } else {
        runtime_guarantees_ = config::overlay(std::move(runtime_guarantees_), {rule});
    }
    resolve_all();
}

bool Accounts::unset_guarantee(const AccountKey& key) {
    const size_t count = std::erase_if(
        runtime_guarantees_, [&](const QuotaRule& rule) { return rule.account() == key; });
    resolve_all();
    return count > 0;
}

void Accounts::add_tenant(const config::Tenant& tenant) {
    std::erase_if(runtime_tenants_, [&](const auto& old) { return old.name == tenant.name; });
    runtime_tenants_.push_back(tenant);
    resolve_all();
}

void Accounts::remove_tenant(const std::string& name) {
    std::erase_if(runtime_tenants_, [&](const auto& tenant) { return tenant.name == name; });
    configure(file_);
}

void Accounts::set_total(uint64_t bytes) {
    total_ = bytes;
    resolve_all();
}

void Accounts::resolve(Account& account) const {
    const auto [rule, source] = rules_.find({account.kind, account.key}, total_);
    account.source = source;
    account.limit = rule != nullptr ? rule->limit.of(total_) : kUnlimited;
    account.limits_charges = account.limit != kUnlimited && !rule->limit.share;
    account.rule = rule != nullptr ? rule->name : "";
}

void Accounts::resolve_all() {
    has_cgroup_rules_ = false;
    for (const QuotaRule& rule : rules_.all()) {
        find_or_add(rule.kind, rule.key, rule.name);
        has_cgroup_rules_ |= rule.kind == AccountKind::kCgroup;
    }
    for (auto& [key, account] : accounts_) resolve(*account);
    prune();

    tenants_.clear();
    for (const auto* list : {&file_.tenants, &runtime_tenants_}) {
        for (const config::Tenant& tenant : *list) tenants_.emplace(tenant.name, tenant);
    }
    guarantees_.update(file_.guarantees, runtime_guarantees_, total_);
    for (const auto& guarantee : guarantees_.all()) guarantee->used = 0;
    for (const auto& weak : owners_) {
        const auto owner = weak.lock();
        owner->guarantee = guarantees_.find_for(owner->identity);
        if (owner->guarantee) owner->guarantee->used += owner->held;
    }
    ++version_;
}

bool Accounts::is_template(const Account& account) {
    if (account.kind != AccountKind::kCgroup) return account.key == kDefaultKey;
    return account.rule == account.key && is_cgroup_pattern(account.key);
}

// Whether an account keeps its peak and its refusals while no client is under it.
bool Accounts::lasting(const Account& account) const {
    if (rules_.states({account.kind, account.key})) return true;
    if (account.kind == AccountKind::kCgroup) {
        return account.source == RuleSource::kRuntime && account.id >= oldest_lasting_;
    }
    return account.kind == AccountKind::kUser && account.key != kDefaultKey;
}

void Accounts::prune() {
    // A pattern can match any number of cgroups over time, so only the newest outlast their
    // clients.
    std::vector<uint64_t> matches;
    for (const auto& [key, account] : accounts_) {
        if (account.use_count() == 1 && key.first == AccountKind::kCgroup &&
            account->source == RuleSource::kRuntime && !rules_.states(key)) {
            matches.push_back(account->id);
        }
    }
    std::ranges::sort(matches, std::greater());
    if (matches.size() > kLastingMatches) oldest_lasting_ = matches[kLastingMatches - 1];

    std::erase_if(accounts_, [&](const auto& entry) {
        return entry.second.use_count() == 1 && !lasting(*entry.second);
    });
    std::erase_if(owners_, [](const auto& owner) { return owner.expired(); });
    prune_at_ = 2 * (accounts_.size() + owners_.size()) + 64;
}

std::vector<const Account*> Accounts::listed() const {
    std::vector<const Account*> listed;
    for (const auto& [key, account] : accounts_) {
        const bool present =
            account->kind == AccountKind::kProcess
                ? account->used + account->charged > 0 || account->count(Resource::kConnections) > 0
                : account.use_count() > 1 && account->source != RuleSource::kNone;
        if (present || lasting(*account)) listed.push_back(account.get());
    }
    return listed;
}

}  // namespace pinmem::core
