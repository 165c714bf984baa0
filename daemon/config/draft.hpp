// Loading has two steps. `parse` turns a file's text into a draft and knows nothing of the machine.
// `check` resolves the drafts' names, nodes and shares, and merges them.
#pragma once

#include "daemon/config/config.hpp"

namespace pinmem::config {

struct PoolDraft {
    std::string path;
    uint32_t line = 0;
    uint32_t size_line = 0;
    uint32_t nodes_line = 0;
    uint32_t page_size_line = 0;
    Amount size;
    std::vector<int> nodes;  // empty: all that have CPUs
    Pool pool;               // but its node and bytes
};

struct QuotaDraft {
    std::string path;
    uint32_t line = 0;
    std::string kind;
    std::string name;
    Amount limit;
};

struct Draft {
    Config settings;  // but the pools, quotas and guarantees
    std::vector<PoolDraft> pools;
    std::vector<QuotaDraft> quotas;
    std::vector<QuotaDraft> guarantees;
};

// Adds one file to `draft`. Its [daemon], [limits] and [tenant] keys replace those of earlier
// files.
Status parse(std::string_view text, const std::string& path, Draft& draft);

// A later file's pool replaces an earlier one's of the same page size and node, and its quota or
// guarantee an earlier one's for the same account. Saying either twice in one file is an error.
Result<Config> check(const Draft& draft, const Machine& machine);

}  // namespace pinmem::config
