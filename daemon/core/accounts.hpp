// All accounts, their limits and guarantees, and the words for refusing in their name.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "common/result.hpp"
#include "daemon/core/guarantees.hpp"

namespace pinmem::core {

struct Refusal {
    Error error;
    std::shared_ptr<Account> account;  // that refused; null if none did
};

// Bytes of persistent slices that nobody maps, which no list of clients explains.
struct Idle {
    uint64_t bytes = 0;
    bool all = true;  // false if there were too many slices to ask about

    // " (8 MiB of it in idle named slices)", or nothing.
    std::string aside() const;
};

class Accounts {
public:
    // `config_path` is for the remedy in refusals.
    explicit Accounts(std::string config_path) : config_path_(std::move(config_path)) {}

    std::shared_ptr<const Owner> owner(Identity identity);
    // Its tenant's account, or else its user's.
    std::shared_ptr<Account> user(const Identity& who);

    // The file's part. What was set at run time for a tenant that is gone goes too.
    void configure(const config::Policy& file);
    void set_rule(const QuotaRule& rule);
    bool unset_rule(const AccountKey& key);
    // Checks no capacity.
    void set_guarantee(const QuotaRule& rule);
    bool unset_guarantee(const AccountKey& key);
    // Or changes one that was added.
    void add_tenant(const config::Tenant& tenant);
    // With its quota and its guarantee.
    void remove_tenant(const std::string& name);
    // What shares are shares of.
    void set_total(uint64_t bytes);
    uint64_t total() const { return total_; }
    // Changes with any of the above.
    uint64_t version() const { return version_; }

    const config::Policy& file() const { return file_; }
    const Rulebook& rules() const { return rules_; }
    const Guarantees& guarantees() const { return guarantees_; }
    // Oldest first.
    const std::vector<QuotaRule>& runtime_guarantees() const { return runtime_guarantees_; }
    // Those that would be left under another file.
    std::vector<QuotaRule> runtime_guarantees(const config::Policy& file) const;
    const std::vector<config::Tenant>& runtime_tenants() const { return runtime_tenants_; }
    // By name. The file's word on one counts.
    const std::map<std::string, config::Tenant>& tenants() const { return tenants_; }
    // A quota that can keep a guarantee's owners from some of it, or null.
    const Account* obstacle_to(const Guarantee& guarantee) const;

    // The first of the owner's accounts that `bytes` does not fit: now, or `ever` under its limit.
    static std::shared_ptr<Account> obstacle(const Owner& owner, uint64_t bytes, bool named,
                                             bool ever);
    Refusal refuse(const std::shared_ptr<Account>& account, uint64_t bytes, Idle idle) const;
    // Why `owner` may not be charged for memory that it pins elsewhere, if so.
    std::optional<Refusal> check_charge(const Owner& owner, uint64_t bytes,
                                        const std::string& range) const;
    uint64_t limit(Resource resource) const;
    // Why `user` may not have `amount` more of a resource, if so.
    std::optional<Refusal> check(const std::shared_ptr<Account>& user, Resource resource,
                                 uint64_t amount) const;
    // A process whose cgroup is unknown must not slip past the cgroup quotas.
    std::optional<Refusal> check_cgroup_known(const Owner& owner) const;

    // Those worth showing: users, processes that are present, and whatever has a limit. Defaults
    // and patterns are among them, as accounts that nothing is charged to.
    std::vector<const Account*> listed() const;
    // One that a rule names.
    const Account& stated(const AccountKey& key) const { return *accounts_.at(key); }
    static bool is_template(const Account& account);

private:
    std::shared_ptr<Account> find_or_add(AccountKind kind, const std::string& key,
                                         const std::string& name);
    void resolve(Account& account) const;
    void resolve_all();
    bool lasting(const Account& account) const;
    bool is_orphan(const QuotaRule& rule, const config::Policy& file) const;
    void prune();
    std::string remedy(const Account& account) const;

    std::string config_path_;
    Rulebook rules_;
    config::Policy file_;
    std::vector<QuotaRule> runtime_guarantees_;
    std::vector<config::Tenant> runtime_tenants_;
    std::map<std::string, config::Tenant> tenants_;
    Guarantees guarantees_;
    std::vector<std::weak_ptr<const Owner>> owners_;  // to move them when the guarantees change
    uint64_t version_ = 0;
    uint64_t total_ = 0;
    bool has_cgroup_rules_ = false;
    std::map<AccountKey, std::shared_ptr<Account>> accounts_;
    size_t prune_at_ = 0;
    uint64_t oldest_lasting_ = 0;  // the id of a cgroup's account
    uint64_t next_id_ = 1;
};

}  // namespace pinmem::core
