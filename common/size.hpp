// Byte counts: units, rounding and display. Units are binary.
#pragma once

#include <cstdint>
#include <string>

namespace pinmem {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = kKiB * 1024;
inline constexpr uint64_t kGiB = kMiB * 1024;
inline constexpr uint64_t kTiB = kGiB * 1024;
inline constexpr uint64_t kUnlimited = UINT64_MAX;

// One page table maps this much in 2 MiB pages. Where two processes map as much of one hugetlb file
// at such a boundary, with the same flags, the kernel lets them share the table.
inline constexpr uint64_t kPageTableSpan = kGiB;

constexpr uint64_t round_down(uint64_t bytes, uint64_t unit) {
    return bytes - bytes % unit;
}

// The caller makes sure that the result fits.
constexpr uint64_t round_up(uint64_t bytes, uint64_t unit) {
    return round_down(bytes + unit - 1, unit);
}

// a - b, or 0 if b is larger.
constexpr uint64_t excess_over(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

// "0 B", "896 MiB", "1.5 GiB", "1.002 GiB": the largest unit, with up to three decimals.
std::string format_size(uint64_t bytes);

}  // namespace pinmem
