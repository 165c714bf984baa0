// What the accounts refuse, and their words for it.
#include <cerrno>

#include "daemon/core/accounts.hpp"

namespace pinmem::core {
namespace {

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
    const auto tenant = tenants_.find(account.kind == AccountKind::kTenant ? account.key : "");
    if (tenant != tenants_.end() && !tenant->second.pod.empty()) {
        return concat("raise the limit of pinmem.org/memory-gib for ", tenant->second.pod);
    }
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

}  // namespace pinmem::core
