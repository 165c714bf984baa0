#include "common/text.hpp"

#include <array>
#include <cstdint>

namespace pinmem {
namespace {

constexpr size_t kLongestQuote = 200;

bool is_harmless(uint32_t point) {
    const bool control = point < 0x20 || (point >= 0x7f && point <= 0x9f);
    const bool layout = (point >= 0x2028 && point <= 0x202e) ||
                        (point >= 0x2066 && point <= 0x2069) || point == 0x200e || point == 0x200f;
    const bool surrogate = point >= 0xd800 && point <= 0xdfff;
    // sd-bus refuses strings that hold these.
    const bool noncharacter = (point >= 0xfdd0 && point <= 0xfdef) || (point & 0xfffeU) == 0xfffe;
    return !control && !layout && !surrogate && !noncharacter && point <= 0x10ffff;
}

// The length of the harmless character that `text` starts with, or 0.
size_t harmless_length(std::string_view text) {
    static constexpr std::array<uint32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
    const auto lead = static_cast<uint8_t>(text[0]);
    if (lead < 0x80) return is_harmless(lead) ? 1 : 0;
    if (lead < 0xc0 || lead >= 0xf8) return 0;

    const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
    if (text.size() < length) return 0;
    uint32_t point = lead & (0x7fU >> length);
    for (size_t i = 1; i < length; ++i) {
        const auto next = static_cast<uint8_t>(text[i]);
        if ((next & 0xc0U) != 0x80) return 0;
        point = point << 6U | (next & 0x3fU);
    }
    return point >= kSmallest.at(length) && is_harmless(point) ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
    static constexpr std::string_view kHex = "0123456789abcdef";
    std::string out;
    while (!text.empty()) {
        size_t length = harmless_length(text);
        if (length > 0) {
            out += text.substr(0, length);
        } else {
            const auto byte = static_cast<uint8_t>(text[0]);
            out += concat("\\x", kHex[byte >> 4U], kHex[byte & 15U]);
            length = 1;
        }
        text.remove_prefix(length);
    }
    return out;
}

std::string fold(std::string_view text) {
    std::string out;
    // Text pasted from a web page has no-break spaces.
    for (size_t at = 0; (at = text.find("\xc2\xa0")) != std::string_view::npos;) {
        out.append(text.substr(0, at)) += ' ';
        text.remove_prefix(at + 2);
    }
    out += text;
    out.erase(out.find_last_not_of(" \t\r\n") + 1);
    out.erase(0, out.find_first_not_of(" \t\r\n"));
    for (char& letter : out) {
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
    return out;
}

std::string shorten(std::string_view text) {
    return printable(text.substr(0, kLongestQuote)) + (text.size() > kLongestQuote ? "..." : "");
}

std::string quote(std::string_view text) {
    return concat('"', shorten(text), '"');
}

}  // namespace pinmem
