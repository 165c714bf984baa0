// What memory is made of. The values are part of the wire protocol, the ledger and the C API.
#pragma once

#include <cstdint>
#include <string_view>

namespace pinmem {

// From best to worst.
enum class Backing : uint32_t { kHugetlb = 1, kThp = 2, kShmem = 3 };

constexpr std::string_view backing_name(Backing backing) {
    switch (backing) {
        case Backing::kHugetlb:
            return "hugetlb";
        case Backing::kThp:
            return "thp";
        case Backing::kShmem:
            return "shmem";
    }
    return "unknown";
}

}  // namespace pinmem
