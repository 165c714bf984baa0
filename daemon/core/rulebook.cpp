#include "daemon/core/rulebook.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace pinmem::core {
namespace {

const QuotaRule* closest_cgroup_rule(const Rulebook::Rules& rules, const std::string& path,
                                     uint64_t total_bytes) {
    if (const auto exact = rules.find({AccountKind::kCgroup, path}); exact != rules.end()) {
        return &exact->second;
    }
    const QuotaRule* best = nullptr;
    std::pair<size_t, uint64_t> highest;
    for (const auto& [key, rule] : rules) {
        const auto literals =
            rule.kind == AccountKind::kCgroup ? cgroup_match(rule.key, path) : std::nullopt;
        if (!literals) continue;
        const std::pair rank(*literals, kUnlimited - rule.limit.of(total_bytes));
        if (best == nullptr || rank > highest) std::tie(best, highest) = std::pair(&rule, rank);
    }
    return best;
}

}  // namespace

bool is_cgroup_pattern(std::string_view key) {
    return key.find_first_of("*?[") != std::string_view::npos ||
           key.find("|/") != std::string_view::npos;
}

std::optional<size_t> cgroup_match(const std::string& pattern, const std::string& path) {
    if (pattern == path) return path.size();
    for (size_t start = 0; start < pattern.size();) {
        const size_t end = std::min(pattern.find("|/", start), pattern.size());
        const std::string one = pattern.substr(start, end - start);
        // To fnmatch, "/*" also matches the root.
        if (path != "/" && fnmatch(one.c_str(), path.c_str(), FNM_PATHNAME | FNM_NOESCAPE) == 0) {
            return one.size() - static_cast<size_t>(std::ranges::count(one, '*'));
        }
        start = end + 1;
    }
    return std::nullopt;
}

std::vector<std::string> cgroup_lineage(const std::string& path) {
    if (path.empty()) return {};
    std::vector<std::string> lineage = {"/"};
    for (size_t end = 1; end < path.size();) {
        end = std::min(path.find('/', end + 1), path.size());
        lineage.push_back(path.substr(0, end));
    }
    return lineage;
}

void Rulebook::set_file_rules(const std::vector<QuotaRule>& rules) {
    file_.clear();
    for (const QuotaRule& rule : rules) file_[{rule.kind, rule.key}] = rule;
}

Rulebook::Match Rulebook::find_exact(const AccountKey& key) const {
    if (const auto it = runtime_.find(key); it != runtime_.end()) {
        return {&it->second, RuleSource::kRuntime};
    }
    if (const auto it = file_.find(key); it != file_.end()) return {&it->second, RuleSource::kFile};
    return {};
}

Rulebook::Match Rulebook::find(const AccountKey& account, uint64_t total_bytes) const {
    const auto& [kind, key] = account;
    if (kind != AccountKind::kCgroup) {
        const Match own = find_exact(account);
        return own.rule != nullptr ? own : find_exact({kind, std::string(kDefaultKey)});
    }
    if (is_cgroup_pattern(key) && states(account)) return find_exact(account);
    if (const QuotaRule* rule = closest_cgroup_rule(runtime_, key, total_bytes)) {
        return {rule, RuleSource::kRuntime};
    }
    if (const QuotaRule* rule = closest_cgroup_rule(file_, key, total_bytes)) {
        return {rule, RuleSource::kFile};
    }
    return {};
}

std::vector<QuotaRule> Rulebook::effective() const {
    std::vector<QuotaRule> rules = all();
    std::erase_if(rules, [&](const QuotaRule& rule) {
        return rule.kind == AccountKind::kCgroup &&
               closest_cgroup_rule(runtime_, rule.key, 0) != nullptr &&
               !runtime_.contains({rule.kind, rule.key});
    });
    return rules;
}

std::vector<QuotaRule> Rulebook::all() const {
    Rules merged = runtime_;
    merged.insert(file_.begin(), file_.end());
    std::vector<QuotaRule> rules;
    rules.reserve(merged.size());
    for (auto& [key, rule] : merged) rules.push_back(std::move(rule));
    return rules;
}

}  // namespace pinmem::core
