#include "common/size.hpp"

#include <array>
#include <string_view>

#include "common/text.hpp"

namespace pinmem {

std::string format_size(uint64_t bytes) {
    static constexpr std::array<std::string_view, 7> kUnits = {"B",   "KiB", "MiB", "GiB",
                                                               "TiB", "PiB", "EiB"};
    size_t index = 0;
    uint64_t unit = 1;
    while (bytes / unit >= kKiB) {
        unit *= kKiB;
        ++index;
    }
    // Integer arithmetic, because printf's decimal point follows the host program's locale.
    const auto thousandths =
        static_cast<uint64_t>((static_cast<__uint128_t>(bytes) * 1000 + unit / 2) / unit);
    std::string decimals = std::to_string(1000 + thousandths % 1000).substr(1);
    decimals.erase(decimals.find_last_not_of('0') + 1);
    return concat(thousandths / 1000, decimals.empty() ? "" : ".", decimals, " ", kUnits.at(index));
}

}  // namespace pinmem
