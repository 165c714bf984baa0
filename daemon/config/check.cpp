// Drafts against the machine: nodes, shares, names and free RAM.
#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "daemon/config/draft.hpp"
#include "daemon/config/words.hpp"

namespace pinmem::config {
namespace {

// What the files say of one pool or account, and which draft said it last.
template <typename Item, typename Source>
struct Merged {
    Item item;
    const Source* source = nullptr;
};

Result<Machine> nodes_of(const PoolDraft& draft, const Machine& machine) {
    // Where no node has both memory and CPUs, the nodes without CPUs are the machine's own RAM.
    const bool skip_cpuless = std::ranges::any_of(machine, &Node::has_cpus);
    Machine chosen;
    std::string known;
    for (const Node& node : machine) {
        known += concat(known.empty() ? "" : ", ", node.id);
        if (draft.nodes.empty() ? node.has_cpus || !skip_cpuless
                                : std::ranges::count(draft.nodes, node.id) > 0) {
            chosen.push_back(node);
        }
    }
    for (const int id : draft.nodes) {
        if (std::ranges::count(chosen, id, &Node::id) == 0) {
            return error_at(draft.path, draft.nodes_line,
                            concat("nodes: this machine has no node ", id,
                                   " with memory (its nodes are: ", known, ")"));
        }
    }
    if (chosen.empty()) return error_at(draft.path, draft.line, "no NUMA node has memory");
    return chosen;
}

// 2M and 1G are good anywhere, since a pool of them can fall back to another backing.
Status check_page_size(const PoolDraft& draft, const Node& node) {
    std::set<uint64_t> sizes(node.page_sizes.begin(), node.page_sizes.end());
    sizes.insert({2 * kMiB, kGiB});
    if (sizes.contains(draft.pool.page_size)) return {};
    std::string known;
    for (const uint64_t size : sizes) {
        known += concat(known.empty() ? "" : " or ", quote(format_amount({size, false})));
    }
    return error_at(draft.path, draft.page_size_line,
                    concat("page_size: this kernel has no hugepages of ",
                           format_size(draft.pool.page_size), " (use ", known, ")"));
}

Result<std::vector<Pool>> spread(const PoolDraft& draft, const Machine& machine) {
    const auto nodes = nodes_of(draft, machine);
    if (!nodes) return nodes.error();
    if (const Status known = check_page_size(draft, nodes->front()); !known) return known.error();
    uint64_t ram = 0;
    for (const Node& node : *nodes) ram += node.ram_bytes;

    std::vector<Pool> pools(nodes->size(), draft.pool);
    for (size_t i = 0; i < pools.size(); ++i) pools[i].node = (*nodes)[i].id;
    if (const Status sized = share_out(draft.size, ram, pools); !sized) {
        return error_at(draft.path, draft.size_line, "size: " + sized.error().message);
    }
    return pools;
}

Result<std::vector<Pool>> merge_pools(const Draft& draft, const Machine& machine) {
    std::map<std::pair<uint64_t, int>, Merged<Pool, PoolDraft>> merged;
    for (const PoolDraft& table : draft.pools) {
        const auto pools = spread(table, machine);
        if (!pools) return pools.error();
        for (const Pool& pool : *pools) {
            auto& slot = merged[{pool.page_size, pool.node}];
            if (slot.source != nullptr && slot.source->path == table.path) {
                return error_at(
                    table.path, table.line,
                    concat("the pool ", pool.name(), " is already on line ", slot.source->line,
                           " (give each table its own page_size or nodes)"));
            }
            slot = {pool, &table};
        }
    }

    // One by one, so that the message points at the table that tips the balance.
    std::vector<Pool> pools;
    for (const auto& [key, slot] : merged) {
        pools.push_back(slot.item);
        const Status fits = check_free_ram(pools, draft.settings.keep_free, machine);
        if (!fits) return error_at(slot.source->path, slot.source->size_line, fits.error().message);
    }
    return pools;
}

Result<std::vector<QuotaRule>> merge_rules(const std::vector<QuotaDraft>& lines,
                                           std::string_view what) {
    std::map<std::pair<AccountKind, std::string>, Merged<QuotaRule, QuotaDraft>> merged;
    for (const QuotaDraft& line : lines) {
        auto rule = resolve_account(line.kind, line.name);
        if (!rule) return error_at(line.path, line.line, rule.error().message);
        if (what == "guarantee" && rule->key == kDefaultKey) {
            return error_at(line.path, line.line, "a guarantee has no default (name a user)");
        }
        rule->limit = line.limit;
        auto& slot = merged[{rule->kind, rule->key}];
        if (slot.source != nullptr && slot.source->path == line.path) {
            return error_at(line.path, line.line,
                            concat(line.kind, " ", quote(rule->name), " already has a ", what,
                                   " on line ", slot.source->line));
        }
        slot = {*rule, &line};
    }
    std::vector<QuotaRule> rules;
    rules.reserve(merged.size());
    for (const auto& [key, slot] : merged) rules.push_back(slot.item);
    return rules;
}

}  // namespace

std::string Pool::name() const {
    return concat(format_amount({page_size, false}), "-node", node);
}

Status share_out(Amount size, uint64_t ram_bytes, std::vector<Pool>& pools) {
    const uint64_t page = pools.at(0).page_size;
    const uint64_t bytes = size.of(ram_bytes);
    if (size.value > 0 && bytes < page) {
        return fail(EINVAL, format_size(bytes), " is less than one page of ", format_size(page),
                    R"( (a plain number is bytes; give a unit, as in "64G"))");
    }
    // Nobody misses the odd megabyte of "0.3G", but most of a gigabyte must not vanish silently.
    if (!size.share && bytes % page >= 2 * kMiB) {
        return fail(EINVAL, format_size(bytes), " is not a whole number of ", format_size(page),
                    " pages (the next size down is ", format_size(round_down(bytes, page)), ")");
    }
    const uint64_t pages = bytes / page;
    for (size_t i = 0; i < pools.size(); ++i) {
        pools[i].bytes = (pages / pools.size() + (i < pages % pools.size() ? 1 : 0)) * page;
    }
    return {};
}

Status check_free_ram(const std::vector<Pool>& pools, Amount keep_free, const Machine& machine) {
    for (const Node& node : machine) {
        uint64_t pinned = 0;
        for (const Pool& pool : pools) {
            if (pool.node == node.id) pinned += std::min(pool.bytes, kUnlimited - pinned);
        }
        const uint64_t spare = keep_free.of(node.ram_bytes);
        const uint64_t most = excess_over(node.ram_bytes, spare);
        if (pinned > most) {
            return fail(ENOMEM, "pools of ", format_size(pinned), " would leave node ", node.id,
                        " too little RAM: it has ", format_size(node.ram_bytes), " and must keep ",
                        format_size(spare), " (use at most ", format_size(most),
                        " on that node, or lower [daemon] keep_free)");
        }
    }
    return {};
}

uint64_t total_bytes(const std::vector<Pool>& pools) {
    uint64_t total = 0;
    for (const Pool& pool : pools) total += pool.bytes;
    return total;
}

uint64_t overbooked(const std::vector<QuotaRule>& guarantees, uint64_t total_bytes) {
    uint64_t sum = 0;
    for (const QuotaRule& rule : guarantees)
        sum += std::min(rule.limit.of(total_bytes), kUnlimited - sum);
    return excess_over(sum, total_bytes);
}

Status check_guarantees(const std::vector<QuotaRule>& guarantees, uint64_t total_bytes,
                        uint64_t excused) {
    const uint64_t excess = overbooked(guarantees, total_bytes);
    if (excess <= excused) return {};
    return fail(ENOSPC, "the guarantees would add up to ", format_size(total_bytes + excess),
                ", and the pools to ", format_size(total_bytes),
                " (lower a guarantee, or have larger pools; see pinmemctl guarantee)");
}

Result<Config> check(const Draft& draft, const Machine& machine) {
    auto pools = merge_pools(draft, machine);
    if (!pools) return pools.error();
    auto quotas = merge_rules(draft.quotas, "quota");
    if (!quotas) return quotas.error();
    auto guarantees = merge_rules(draft.guarantees, "guarantee");
    if (!guarantees) return guarantees.error();
    Config config = draft.settings;
    if (pools->empty()) {
        return error_at(config.files.at(0), 1,
                        R"(there is no pool (add a [[pool]] table with size = "1G"))");
    }
    if (const Status fits = check_guarantees(*guarantees, total_bytes(*pools)); !fits) {
        const QuotaDraft& last = draft.guarantees.back();
        return error_at(last.path, last.line, fits.error().message);
    }
    config.pools = std::move(*pools);
    config.guarantees = std::move(*guarantees);
    config.quotas = std::move(*quotas);
    return config;
}

}  // namespace pinmem::config
