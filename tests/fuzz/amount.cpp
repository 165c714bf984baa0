// The parser of sizes and shares.
#include "common/amount.hpp"

#include "tests/fuzz/fuzz.hpp"

namespace pinmem::fuzz {

void check(std::string_view input) {
    const Result<Amount> amount = parse_amount(input);
    if (!amount) return require_clear(amount.error());
    require(input.find_first_of(",-") == std::string_view::npos, "commas and signs are refused");
    require(!amount->share || amount->of(kTiB) <= kTiB, "a share is at most the whole");

    const Result<Amount> again = parse_amount(format_amount(*amount));
    require(again && *again == *amount, "an amount survives a round trip");
    const Result<Amount> padded = parse_amount(concat(' ', input, ' '));
    require(padded && *padded == *amount, "space around an amount changes nothing");
}

}  // namespace pinmem::fuzz
