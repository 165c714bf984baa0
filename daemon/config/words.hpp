// Words and amounts as people type them, and as the effective configuration spells them.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "daemon/core/rules.hpp"

namespace pinmem::config {

// Each is in the order of its enum. A backing's index is its value, and 0 is "the best there is".
inline constexpr std::array<std::string_view, 4> kBackingWords = {"auto", "hugetlb", "thp",
                                                                  "shmem"};
inline constexpr std::array<std::string_view, 3> kCudaWords = {"auto", "on", "off"};
inline constexpr std::array<std::string_view, 3> kEventLoopWords = {"auto", "io_uring", "epoll"};
inline constexpr std::array<std::string_view, 4> kLogLevelWords = {"debug", "info", "warning",
                                                                   "error"};

// Lower case, without the space around it.
std::string fold(std::string_view text);

// In double quotes, printable, and cut if it is long.
std::string quote(std::string_view text);

// `did you mean "size"?` if one of `known` is close to `word`, or else a list of them all.
std::string suggest(std::string_view word, std::span<const std::string_view> known);

// Exact, unlike format_size: "1536M", "12.5%", "unlimited". parse_amount reads it back.
std::string format_amount(core::Amount amount);

}  // namespace pinmem::config
