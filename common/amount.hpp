// Sizes and shares as people type them, in the configuration and on the command line.
#pragma once

#include <string>
#include <string_view>

#include "common/result.hpp"
#include "common/size.hpp"

namespace pinmem {

// A number of bytes, or a share of a total.
struct Amount {
    static constexpr uint64_t kWhole = 1'000'000;

    uint64_t value = kUnlimited;  // bytes, or millionths if `share`
    bool share = false;

    uint64_t of(uint64_t total) const {
        if (!share) return value;
        return static_cast<uint64_t>(static_cast<__uint128_t>(total) * value / kWhole);
    }
    bool operator==(const Amount&) const = default;
};

// "1G", "1 GiB", "0.5g", "25%", "4096" or "unlimited".
Result<Amount> parse_amount(std::string_view text);

// The same, where neither a share nor "unlimited" has a meaning.
Result<uint64_t> parse_size(std::string_view text);

// Exact, unlike format_size: "1536M", "12.5%", "unlimited". parse_amount reads it back.
std::string format_amount(Amount amount);

}  // namespace pinmem
