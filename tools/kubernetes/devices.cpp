#include "tools/kubernetes/devices.hpp"

#include <algorithm>

#include "common/size.hpp"
#include "common/text.hpp"

namespace pinmem::kubernetes {

Offer make_offer(const Supply& supply, const Devices& held) {
    Offer offer;
    std::map<int, uint64_t> left;  // whole GiB
    uint64_t total = 0;
    for (const auto& [node, bytes] : supply.bytes) {
        left[node] = bytes / kGiB;
        total += bytes;
    }
    for (const std::string& device : held) {
        offer[device] = true;
        if (const auto node = node_of(device)) left[*node] = excess_over(left[*node], 1);
    }

    std::map<std::string, unsigned> next;  // by prefix
    while (offer.size() < excess_over(total, supply.kept) / kGiB) {
        const auto fullest =
            std::ranges::max_element(left, {}, [](const auto& node) { return node.second; });
        const std::string prefix =
            fullest->second > 0 ? concat("node", fullest->first, "-") : "any-";
        if (offer.try_emplace(concat(prefix, next[prefix]++), supply.healthy).second)
            fullest->second = excess_over(fullest->second, 1);
    }
    return offer;
}

std::optional<int> node_of(const std::string& device) {
    if (!device.starts_with("node")) return std::nullopt;
    return parse_number<int>(device.substr(4, device.find('-') - 4));
}

}  // namespace pinmem::kubernetes
