// The arithmetic is in integers, so "0.1G" is the same on every machine.
#include "common/amount.hpp"

#include <algorithm>
#include <cerrno>

#include "common/text.hpp"

namespace pinmem {
namespace {

using Wide = __uint128_t;

constexpr std::string_view kPrefixes = "KMGTP";
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kAmounts = R"( (write it like "512M", "1.5G", "25%" or "unlimited"))";
constexpr std::string_view kSizes = R"( (write it like "512M" or "1.5G"))";
// Far above any memory, and far enough below 2^64 to be rounded up.
constexpr uint64_t kLargestSize = uint64_t{1} << 60U;
constexpr uint64_t kPercent = Amount::kWhole / 100;
// More decimals than this change nothing, even in pebibytes.
constexpr size_t kMostDecimals = 18;

std::string_view take_digits(std::string_view& text) {
    const std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
    text.remove_prefix(digits.size());
    return digits;
}

std::optional<uint64_t> unit_value(std::string_view unit) {
    if (unit == "%") return kPercent;
    if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
    const size_t prefix = fold(kPrefixes).find(unit[0]);
    const std::string_view rest = unit.substr(1);
    const bool known = rest.empty() || rest == "b" || rest == "i" || rest == "ib";
    if (prefix == std::string::npos || !known) return std::nullopt;
    return kKiB << (10 * prefix);
}

// Stops growing once it is past 64 bits.
Wide number(std::string_view digits) {
    Wide value = 0;
    for (const char digit : digits) {
        value = std::min(value * 10 + static_cast<unsigned>(digit - '0'), Wide{1} << 64U);
    }
    return value;
}

Wide scale(std::string_view whole, std::string_view decimals, uint64_t unit) {
    decimals = decimals.substr(0, kMostDecimals);
    Wide divisor = 1;
    for (size_t i = 0; i < decimals.size(); ++i) divisor *= 10;
    return number(whole) * unit + number(decimals) * unit / divisor;
}

// A number and its unit.
Result<Amount> parse_quantity(std::string_view text, bool size_only) {
    const std::string folded = fold(text);
    const std::string_view examples = size_only ? kSizes : kAmounts;
    if (folded.find(',') != std::string::npos) {
        return fail(EINVAL, quote(text), " is ambiguous: a comma could mark decimals or thousands",
                    R"( (use a point, as in "1.5G", or no separator, as in "1500M"))");
    }
    if (folded.starts_with('-')) return fail(EINVAL, quote(text), " is negative", examples);

    std::string_view rest = folded;
    const std::string_view whole = take_digits(rest);
    std::string_view decimals;
    if (rest.starts_with('.')) {
        rest.remove_prefix(1);
        decimals = take_digits(rest);
    }
    if ((whole.empty() && decimals.empty()) || (size_only && rest.ends_with('%'))) {
        return fail(EINVAL, quote(text), " is not a size", examples);
    }
    const auto unit = unit_value(fold(rest));
    if (!unit) {
        return fail(EINVAL, quote(text), " has the unknown unit ", quote(fold(rest)), examples);
    }
    if (*unit == 1 && !decimals.empty()) {
        return fail(EINVAL, quote(text), " has decimals but no unit", examples);
    }

    const bool share = *unit == kPercent;
    const Wide value = scale(whole, decimals, *unit);
    if (share && value > Amount::kWhole) return fail(EINVAL, quote(text), " is more than 100%");
    if (size_only && value > kLargestSize) return fail(EINVAL, quote(text), " is too large");
    if (value > kUnlimited) {
        return fail(EINVAL, quote(text), R"( is too large (for no limit, write "unlimited"))");
    }
    if (value == 0 && decimals.find_first_not_of('0') != std::string_view::npos) {
        return fail(EINVAL, quote(text), " is so small that it would allow nothing");
    }
    return Amount{static_cast<uint64_t>(value), share};
}

}  // namespace

Result<Amount> parse_amount(std::string_view text) {
    const std::string folded = fold(text);
    if (folded == "unlimited" || folded == "infinity" || folded == "max") return Amount{};
    return parse_quantity(text, false);
}

Result<uint64_t> parse_size(std::string_view text) {
    const Result<Amount> amount = parse_quantity(text, true);
    if (!amount) return amount.error();
    return amount->value;
}

std::string format_amount(Amount amount) {
    if (amount.share) {
        std::string decimals = std::to_string(kPercent + amount.value % kPercent).substr(1);
        decimals.erase(decimals.find_last_not_of('0') + 1);
        return concat(amount.value / kPercent, decimals.empty() ? "" : ".", decimals, "%");
    }
    if (amount.value == kUnlimited) return "unlimited";
    std::string_view unit;
    for (size_t i = 0; i < kPrefixes.size() && amount.value > 0 && amount.value % kKiB == 0; ++i) {
        amount.value /= kKiB;
        unit = kPrefixes.substr(i, 1);
    }
    return concat(amount.value, unit);
}

}  // namespace pinmem
