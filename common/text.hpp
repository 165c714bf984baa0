// Building messages, reading numbers and words, and making text that came from a client safe to
// show.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace pinmem {

template <typename Part>
void append_part(std::string& out, const Part& part) {
    if constexpr (std::is_same_v<Part, char>) {
        out += part;
    } else if constexpr (std::is_integral_v<Part>) {
        out += std::to_string(part);
    } else {
        out += std::string_view(part);
    }
}

// Joins strings, characters and integers.
template <typename... Parts>
std::string concat(const Parts&... parts) {
    std::string out;
    (append_part(out, parts), ...);
    return out;
}

// Nothing unless all of `text` is one number that fits.
template <typename Number>
std::optional<Number> parse_number(std::string_view text, int base = 10) {
    Number number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
    if (error != std::errc() || end != text.end()) return std::nullopt;
    return number;
}

// Returns valid UTF-8 that a terminal, a log and D-Bus all take as plain text. Each byte of invalid
// UTF-8, of a control or direction-changing character, or of a noncharacter becomes `\xNN`.
// Text that is already printable comes back unchanged.
std::string printable(std::string_view text);

// Lower case, without the space around it.
std::string fold(std::string_view text);

// Printable, and cut if it is long.
std::string shorten(std::string_view text);

// Shortened, in double quotes.
std::string quote(std::string_view text);

}  // namespace pinmem
