#include "tools/pinmemctl/table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cwchar>

#include "common/size.hpp"
#include "common/text.hpp"

namespace pinmem::ctl {
namespace {

struct Span {
    size_t bytes = 0;
    size_t columns = 0;
};

// The longest start of `text` that fits in `limit` columns.
Span measure(std::string_view text, size_t limit = SIZE_MAX) {
    Span span;
    while (span.bytes < text.size()) {
        const std::string_view rest = text.substr(span.bytes);
        std::mbstate_t state{};
        wchar_t letter = 0;
        size_t bytes = std::mbrtowc(&letter, rest.data(), rest.size(), &state);
        const int width = ::wcwidth(letter);
        size_t columns = width < 0 ? 1 : static_cast<size_t>(width);
        // The locale is not UTF-8, but the text is, and most likely the terminal too.
        if (bytes == 0 || bytes > rest.size()) {
            bytes = 1;
            columns = (static_cast<uint8_t>(rest[0]) & 0xc0U) == 0x80 ? 0 : 1;
        }
        if (span.columns + columns > limit) break;
        span = {span.bytes + bytes, span.columns + columns};
    }
    return span;
}

}  // namespace

Table::Table(const std::vector<std::string>& headings) : rows_(1) {
    for (const std::string& heading : headings) {
        right_.push_back(heading.starts_with('>'));
        rows_.front().push_back(heading.substr(right_.back() ? 1 : 0));
    }
}

void Table::add(std::vector<std::string> cells) {
    cells.resize(right_.size());
    for (std::string& cell : cells) cell = cell.empty() ? "-" : printable(cell);
    rows_.push_back(std::move(cells));
}

std::string Table::render(std::string_view if_empty) const {
    if (rows_.size() == 1 && !if_empty.empty()) return concat(if_empty, "\n");
    std::vector<size_t> widths(right_.size());
    for (const auto& row : rows_) {
        for (size_t i = 0; i < row.size(); ++i) {
            widths[i] = std::max(widths[i], measure(row[i]).columns);
        }
    }
    std::string out;
    for (const auto& row : rows_) {
        for (size_t i = 0; i < row.size(); ++i) {
            const std::string padding(widths[i] - measure(row[i]).columns, ' ');
            out += right_[i] ? concat(padding, row[i], "  ") : concat(row[i], padding, "  ");
        }
        out.erase(out.find_last_not_of(' ') + 1);
        out += '\n';
    }
    return out;
}

std::string bar(const std::vector<BarPart>& parts, uint64_t total, size_t width) {
    auto to_come = static_cast<size_t>(
        std::ranges::count_if(parts, [](const BarPart& part) { return part.amount > 0; }));
    std::string cells;
    double sum = 0;
    for (const BarPart& part : parts) {
        if (part.amount == 0) continue;
        sum += static_cast<double>(part.amount);
        const double share =
            sum >= static_cast<double>(total) ? 1 : sum / static_cast<double>(total);
        const auto end = static_cast<size_t>(share * static_cast<double>(width));
        cells.resize(std::min(std::max(end, cells.size() + 1), width - --to_come), part.symbol);
    }
    cells.resize(width, ' ');
    return concat('[', cells, ']');
}

std::string_view clip(std::string_view line, size_t columns) {
    return line.substr(0, measure(line, columns).bytes);
}

std::string short_size(uint64_t bytes) {
    if (bytes == kUnlimited) return "unlimited";
    static constexpr std::string_view kPrefixes = "KMGTPE";
    uint64_t unit = 1;
    std::string_view prefix;
    for (size_t i = 0; bytes / unit >= kKiB; ++i) {
        unit *= kKiB;
        prefix = kPrefixes.substr(i, 1);
    }
    const uint64_t tenths = bytes % unit * 10 / unit;
    return concat(bytes / unit, bytes % unit == 0 ? "" : concat(".", tenths), prefix);
}

std::string short_time(uint64_t milliseconds) {
    const uint64_t seconds = milliseconds / 1000;
    const uint64_t minutes = seconds / 60;
    const uint64_t hours = minutes / 60;
    if (minutes == 0) return fmt::format("{}s", seconds);
    if (hours == 0) return fmt::format("{}m{:02}s", minutes, seconds % 60);
    if (hours < 24) return fmt::format("{}h{:02}m", hours, minutes % 60);
    return fmt::format("{}d{:02}h", hours / 24, hours % 24);
}

std::string counted(uint64_t count, std::string_view noun) {
    return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string first_few(const std::vector<std::string>& items) {
    const size_t shown = std::min<size_t>(items.size(), 10);
    std::string out;
    for (size_t i = 0; i < shown; ++i) out += concat(i == 0 ? "" : ", ", items[i]);
    return shown == items.size() ? out : concat(out, " and ", items.size() - shown, " more");
}

}  // namespace pinmem::ctl
