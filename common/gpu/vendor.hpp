// The makers of GPU drivers. Each driver is loaded with dlopen, so one binary serves every node.
#pragma once

#include <array>
#include <cstdint>

namespace pinmem::gpu {

enum class Vendor : uint8_t { kCuda, kHip };

// In order of preference.
inline constexpr std::array kVendors{Vendor::kCuda, Vendor::kHip};

}  // namespace pinmem::gpu
