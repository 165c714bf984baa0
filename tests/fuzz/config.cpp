// The configuration reader, from a file's text to its draft. Checking a draft asks the name
// service.
#include "daemon/config/draft.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace pinmem::fuzz {

void check(std::string_view input) {
    const std::string path = "x.toml";
    config::Draft draft;
    const Status parsed = config::parse(input, path, draft);
    if (!parsed) {
        require_clear(parsed.error());
        require(parsed.error().message.starts_with("x.toml:"), "an error names the file");
        return;
    }
    // Keys in a comment must not count, and dots in it must not be taken for a key's.
    config::Draft again;
    const std::string commented = concat(input, "\n# [[pool]] ", std::string(40, '.'));
    require(static_cast<bool>(config::parse(commented, path, again)), "a comment is accepted");
    require(again.pools.size() == draft.pools.size() && again.quotas.size() == draft.quotas.size(),
            "a comment changes nothing");
}

}  // namespace pinmem::fuzz
