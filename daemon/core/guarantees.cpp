#include "daemon/core/guarantees.hpp"

namespace pinmem::core {

void Guarantees::update(const std::vector<QuotaRule>& file, const std::vector<QuotaRule>& runtime,
                        uint64_t total_bytes) {
    const std::vector<QuotaRule> rules = config::overlay(file, runtime);
    std::erase_if(list_, [&](const auto& old) {
        const auto rule = std::ranges::find(rules, old->rule.account(), &QuotaRule::account);
        return rule == rules.end() || rule->limit.of(total_bytes) > old->rule.limit.of(total_bytes);
    });
    for (const QuotaRule& rule : rules) {
        auto guarantee = find(rule.account());
        if (!guarantee)
            guarantee = list_.emplace_back(std::make_shared<Guarantee>(Guarantee{rule}));
        guarantee->rule = rule;
        guarantee->source =
            std::ranges::count(runtime, rule) > 0 ? RuleSource::kRuntime : RuleSource::kFile;
        guarantee->bytes = rule.limit.of(total_bytes);
    }
}

std::shared_ptr<Guarantee> Guarantees::find(const AccountKey& key) const {
    const auto found = std::ranges::find_if(list_, [&](const auto& each) {
        return each->rule.kind == key.first && each->rule.key == key.second;
    });
    return found == list_.end() ? nullptr : *found;
}

// The deepest level that any matches, and there the rule that spells out most of it.
std::shared_ptr<Guarantee> Guarantees::find_for_cgroup(const std::string& cgroup) const {
    const std::vector<std::string> lineage = cgroup_lineage(cgroup);
    for (auto path = lineage.rbegin(); path != lineage.rend(); ++path) {
        std::shared_ptr<Guarantee> best;
        std::optional<size_t> closest;
        for (const auto& each : list_) {
            if (each->rule.kind != AccountKind::kCgroup || each->bytes == 0) continue;
            const std::optional<size_t> literals = cgroup_match(each->rule.key, *path);
            if (literals > closest) std::tie(best, closest) = std::tie(each, literals);
        }
        if (best) return best;
    }
    return nullptr;
}

std::shared_ptr<Guarantee> Guarantees::find_for(const Identity& who) const {
    if (list_.empty()) return nullptr;
    std::vector candidates = {find({AccountKind::kTenant, who.tenant}),
                              find_for_cgroup(who.cgroup)};
    // A tenant's container chooses its own ids.
    if (who.tenant.empty()) {
        candidates.push_back(find({AccountKind::kUser, concat(who.uid)}));
        candidates.push_back(find({AccountKind::kGroup, concat(who.gid)}));
        for (const uint32_t gid : who.groups) {
            candidates.push_back(find({AccountKind::kGroup, concat(gid)}));
        }
    }
    const auto found =
        std::ranges::find_if(candidates, [](const auto& each) { return each && each->bytes > 0; });
    return found == candidates.end() ? nullptr : *found;
}

uint64_t Guarantees::kept_for_others(const Guarantee* own) const {
    uint64_t kept = 0;
    for (const auto& each : list_) kept += each.get() == own ? 0 : each->unused();
    return kept;
}

Allowance Guarantees::allowance(const Guarantee* own, uint64_t free_bytes) const {
    Allowance allowance;
    uint64_t others = 0;
    for (const auto& each : list_) {
        if (each.get() == own) {
            allowance.guaranteed = std::min(own->unused(), excess_over(free_bytes, others));
        } else {
            others += each->unused();
        }
    }
    allowance.most = std::max(allowance.guaranteed, excess_over(free_bytes, others));
    return allowance;
}

}  // namespace pinmem::core
