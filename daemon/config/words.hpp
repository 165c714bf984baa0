// The words of the configuration: how its values are spelt, and how its errors are put.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/result.hpp"

namespace pinmem::config {

// Each is in the order of its enum. A backing's index is its value, and 0 is "the best there is".
inline constexpr std::array<std::string_view, 4> kBackingWords = {"auto", "hugetlb", "thp",
                                                                  "shmem"};
inline constexpr std::array<std::string_view, 3> kSwitchWords = {"auto", "on", "off"};
inline constexpr std::array<std::string_view, 2> kFlagWords = {"off", "on"};
inline constexpr std::array<std::string_view, 3> kEventLoopWords = {"auto", "io_uring", "epoll"};
inline constexpr std::array<std::string_view, 4> kLogLevelWords = {"debug", "info", "warning",
                                                                   "error"};

// `did you mean "size"?` if one of `known` is close to `word`, or else a list of them all.
std::string suggest(std::string_view word, std::span<const std::string_view> known);

// "PATH:LINE: CAUSE".
Error error_at(const std::string& path, uint32_t line, std::string_view cause);

}  // namespace pinmem::config
