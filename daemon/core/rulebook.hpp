// Which rule gives an account its limit.
//
// A rule that names the account beats a default. For the same reach, a run-time rule beats the
// file's. For cgroups any matching run-time rule beats the file's, so that a scheduler can name one
// job by a pattern; then the rule with the most literal characters wins, and then the lower limit.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "daemon/config/rules.hpp"

namespace pinmem::core {

using config::AccountKey;
using config::AccountKind;
using config::kDefaultKey;
using config::QuotaRule;
using config::UserLimits;

enum class RuleSource : uint8_t { kNone, kFile, kRuntime };

bool is_cgroup_pattern(std::string_view key);
// `*` and `?` stay within one level. A backslash is an ordinary character, as in systemd's names.
// "/a|/b" is either. If it matches, returns how many characters of it are not `*`.
std::optional<size_t> cgroup_match(const std::string& pattern, const std::string& path);
// "/a/b" gives "/", "/a" and "/a/b".
std::vector<std::string> cgroup_lineage(const std::string& path);

class Rulebook {
public:
    using Rules = std::map<AccountKey, QuotaRule>;
    struct Match {
        const QuotaRule* rule = nullptr;
        RuleSource source = RuleSource::kNone;
    };

    void set_file_rules(const std::vector<QuotaRule>& rules);
    void set(const QuotaRule& rule) { runtime_[{rule.kind, rule.key}] = rule; }
    bool unset(const AccountKey& key) { return runtime_.erase(key) > 0; }

    Match find(const AccountKey& account, uint64_t total_bytes) const;
    bool states(const AccountKey& key) const {
        return runtime_.contains(key) || file_.contains(key);
    }
    const Rules& file() const { return file_; }
    const Rules& runtime() const { return runtime_; }
    // The file's rules, with the run-time ones laid over them.
    std::vector<QuotaRule> all() const;
    // The same, less the file's cgroup rules that a run-time pattern overrides.
    std::vector<QuotaRule> effective() const;

private:
    Match find_exact(const AccountKey& key) const;

    Rules file_;
    Rules runtime_;
};

}  // namespace pinmem::core
