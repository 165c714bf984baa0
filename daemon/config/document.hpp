// A TOML file as a plain tree in which every value knows its line. Only document.cpp sees toml++,
// which is slow to compile and throws.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"

namespace pinmem::config {

struct Value {
    enum class Type : uint8_t { kScalar, kArray, kTable };

    Type type = Type::kScalar;
    std::string key;  // an array's items have the array's
    uint32_t line = 0;
    // Scalars are all text, so that 4096 and "4096", or true and "true", mean the same.
    std::string text;
    std::vector<Value> children;  // in the order of their lines
};

// `path` is for messages.
Result<Value> parse_document(std::string_view text, const std::string& path);

// "PATH:LINE: CAUSE".
Error error_at(const std::string& path, uint32_t line, std::string_view cause);

}  // namespace pinmem::config
