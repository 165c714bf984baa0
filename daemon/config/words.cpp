#include "daemon/config/words.hpp"

#include <algorithm>
#include <cerrno>
#include <numeric>
#include <vector>

#include "common/text.hpp"

namespace pinmem::config {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), size_t{0});
    for (const char letter : from) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i < row.size(); ++i) {
            const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
            diagonal = row[i];
            row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
        }
    }
    return row.back();
}

}  // namespace

std::string suggest(std::string_view word, std::span<const std::string_view> known) {
    const std::string folded = fold(word);
    std::string_view nearest;
    size_t best = std::max<size_t>(2, folded.size() / 3) + 1;
    std::string all;
    for (const std::string_view candidate : known) {
        all += concat(all.empty() ? "" : ", ", candidate);
        const size_t distance = edit_distance(folded, candidate);
        if (distance < best && distance < candidate.size()) {
            best = distance;
            nearest = candidate;
        }
    }
    return nearest.empty() ? "use one of: " + all : concat("did you mean ", quote(nearest), "?");
}

Error error_at(const std::string& path, uint32_t line, std::string_view cause) {
    return {EINVAL, printable(concat(path, ":", line, ": ", cause))};
}

}  // namespace pinmem::config
