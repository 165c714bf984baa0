// The parser of sizes and shares.
#include "daemon/config/config.hpp"
#include "daemon/config/words.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace pinmem::fuzz {

void check(std::string_view input) {
    const Result<core::Amount> amount = config::parse_amount(input);
    if (!amount) return require_clear(amount.error());
    require(input.find_first_of(",-") == std::string_view::npos, "commas and signs are refused");
    require(!amount->share || amount->of(kTiB) <= kTiB, "a share is at most the whole");

    const Result<core::Amount> again = config::parse_amount(config::format_amount(*amount));
    require(again && *again == *amount, "an amount survives a round trip");
    const Result<core::Amount> padded = config::parse_amount(concat(' ', input, ' '));
    require(padded && *padded == *amount, "space around an amount changes nothing");
}

}  // namespace pinmem::fuzz
