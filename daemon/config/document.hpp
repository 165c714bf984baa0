// A TOML file as toml++ reads it, with syntax errors in words that help.
#pragma once

#include <toml++/toml.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"

namespace pinmem::config {

// A node of toml++'s tree and the key that it is under. The tree must outlive it.
struct Value {
    const toml::node* node = nullptr;
    std::string_view key;  // an array's items have the array's

    uint32_t line() const { return node->source().begin.line; }
    // Scalars are all text, so that 4096 and "4096", or true and "true", mean the same. Empty for a
    // table or an array.
    std::string text() const;
    // In the order of their lines.
    std::vector<Value> children() const;
};

// `path` is for messages.
Result<toml::table> parse_document(std::string_view text, const std::string& path);

}  // namespace pinmem::config
