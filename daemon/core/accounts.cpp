#include "daemon/core/accounts.hpp"

#include <cerrno>

namespace pinmem::core {
namespace {

constexpr size_t kLastingMatches = 128;

struct ResourceWords {
    std::string_view noun;
    std::string_view key;
    std::string_view remedy;
};

constexpr std::array<ResourceWords, 5> kResourceWords = {{
    {"connections", "connections", "close some"},
    {"extents", "extents", "use fewer and larger slices, or a heap"},
    {"waiting requests", "waiting_requests", "make fewer at a time"},
    {"unread fds", "unread_fds", "let its stopped clients read their grants"},
    {"in persistent slices", "persistent", "remove some"},
}};

}  // namespace

std::string Idle::aside() const {
    if (bytes == 0) return "";
    return concat(" (", all ? "" : "at least ", format_size(bytes), " of it in idle named slices)");
}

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

const Account* Accounts::obstacle_to(const Guarantee& guarantee) const {
    const QuotaRule& rule = guarantee.rule;
    const auto is_own = [&](const Account& account) {
        if (account.kind != rule.kind) return false;
        return account.key == rule.key ||
               (rule.kind == AccountKind::kCgroup && cgroup_match(rule.key, account.key));
    };
    // One that others share can be used up by their slices, or if it is in bytes by their charges.
    const auto hinders = [&](const Account& account) {
        const bool shared = !is_own(account) && account.kind >= AccountKind::kGroup;
        if (shared) return account.limits_charges || account.limit < total_;
        return account.limit < guarantee.bytes || account.room() < guarantee.unused();
    };
    const auto may_cover = [&](const Account& account) {
        if (account.kind == AccountKind::kCgroup && account.key == "/") return true;
        if (account.kind == AccountKind::kUser && account.key == kDefaultKey) {
            return rule.kind == AccountKind::kUser ? !rules_.states(rule.account())
                                                   : rule.kind != AccountKind::kTenant;
        }
        return is_own(account);
    };
    for (const auto& [key, account] : accounts_) {
        if (may_cover(*account) && hinders(*account)) return account.get();
    }
    // Which other accounts apply shows only in its clients.
    for (const auto& weak : owners_) {
        const auto owner = weak.lock();
        if (!owner || owner->guarantee.get() != &guarantee) continue;
        for (const auto& account : owner->charged(true)) {
            if (hinders(*account)) return account.get();
        }
    }
    return nullptr;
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

std::shared_ptr<Account> Accounts::obstacle(const Owner& owner, uint64_t bytes, bool named,
                                            bool ever) {
    for (const auto& account : owner.charged(named)) {
        if (account->limit == kUnlimited) continue;
        if (bytes > (ever ? account->limit : account->room())) return account;
    }
    return nullptr;
}

std::string Accounts::remedy(const Account& account) const {
    const std::string_view kind = kind_name(account.kind);
    const std::string rule =
        account.kind == AccountKind::kCgroup ? concat('"', account.rule, '"') : account.rule;
    if (account.source == RuleSource::kRuntime) {
        return concat("raise the limit with: pinmemctl quota set ", kind, " ", rule, " SIZE");
    }
    if (account.kind == AccountKind::kTenant) {
        return concat("raise [tenant.", rule, "] quota in ", config_path_);
    }
    if (rule == kDefaultKey) return concat("raise [quota.default] ", kind, " in ", config_path_);
    return concat("raise [quota.", kind, "] ", rule, " in ", config_path_);
}

Refusal Accounts::refuse(const std::shared_ptr<Account>& account, uint64_t bytes, Idle idle) const {
    const std::string queued =
        account->claimed > 0 ? concat(", waits for ", format_size(account->claimed), " more") : "";
    const std::string elsewhere =
        account->taken() == account->used
            ? ""
            : concat(" (", format_size(account->charged), " of it pinned elsewhere)");
    const char* release = idle.bytes > 0 ? "remove some with pinmemctl rm" : "release memory";
    return {fail(EDQUOT, Figures{bytes, account->taken(), account->limit},
                 "quota exceeded: ", kind_name(account->kind), " ", account->name, " holds ",
                 format_size(account->taken()), " of ", format_size(account->limit), idle.aside(),
                 elsewhere, queued, " and asked for ", format_size(bytes), " (",
                 bytes > account->limit ? "ask for less" : release, ", or ", remedy(*account), ")"),
            account};
}

std::optional<Refusal> Accounts::check_charge(const Owner& owner, uint64_t bytes,
                                              const std::string& range) const {
    for (const auto& account : owner.accounts) {
        if (account->limits_charges && bytes > account->room() &&
            !account->shared_ranges.contains(range)) {
            return refuse(account, bytes, {});
        }
    }
    if (auto refusal = check_cgroup_known(owner)) return refusal;
    return check(owner.user(), Resource::kExtents, 1);
}

uint64_t Accounts::limit(Resource resource) const {
    const UserLimits& limits = file_.limits;
    if (resource == Resource::kPersistentBytes) return limits.persistent.of(total_);
    return std::array{limits.connections, limits.extents, limits.waiting_requests,
                      limits.unread_fds}
        .at(static_cast<size_t>(resource));
}

std::optional<Refusal> Accounts::check(const std::shared_ptr<Account>& user, Resource resource,
                                       uint64_t amount) const {
    const uint64_t limit = this->limit(resource);
    const uint64_t used = user->count(resource);
    if (limit == kUnlimited || amount <= excess_over(limit, used)) return std::nullopt;

    const auto show = [&](uint64_t value) {
        return resource == Resource::kPersistentBytes ? format_size(value) : concat(value);
    };
    const ResourceWords& words = kResourceWords.at(static_cast<size_t>(resource));
    return Refusal{fail(EDQUOT, Figures{amount, used, limit}, "limit reached: ",
                        kind_name(user->kind), " ", user->name, " has ", show(used), " of ",
                        show(limit), " ", words.noun, " and needs ", show(amount), " more (",
                        words.remedy, ", or raise [limits] ", words.key, " in ", config_path_, ")"),
                   user};
}

std::optional<Refusal> Accounts::check_cgroup_known(const Owner& owner) const {
    if (!has_cgroup_rules_ || !owner.identity.cgroup.empty()) return std::nullopt;
    return Refusal{fail(EACCES,
                        "there are cgroup quotas, and pinmemd cannot read this process's cgroup "
                        "(run pinmemd in the host's pid namespace, with all of /proc visible)")};
}

}  // namespace pinmem::core
