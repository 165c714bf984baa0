// Text for people: aligned tables, bars and short figures.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pinmem::ctl {

class Table {
public:
    // A heading that starts with '>' has its column aligned to the right.
    explicit Table(const std::vector<std::string>& headings);

    // Cells are made printable, and an empty one shows a dash.
    void add(std::vector<std::string> cells);
    // `if_empty` stands in for a table with no rows.
    std::string render(std::string_view if_empty = {}) const;

private:
    std::vector<bool> right_;
    std::vector<std::vector<std::string>> rows_;
};

struct BarPart {
    uint64_t amount = 0;
    char symbol = ' ';
};

// "[###===   ]": `width` cells for `total`. A part that is not zero always shows.
std::string bar(const std::vector<BarPart>& parts, uint64_t total, size_t width);

// As much of a line as fits in `columns` of a terminal.
std::string_view clip(std::string_view line, size_t columns);

// "512M", "1.5G" or "unlimited". Rounded, but never up to the next whole unit.
std::string short_size(uint64_t bytes);
// "12s", "5m03s", "2h10m", "3d04h".
std::string short_time(uint64_t milliseconds);
// "1 slice", "2 slices".
std::string counted(uint64_t count, std::string_view noun);
// "a, b, c", or the first ten "and 5 more".
std::string first_few(const std::vector<std::string>& items);

}  // namespace pinmem::ctl
