// The page sizes that depend on how the kernel was built.
//
//   Base page                  Transparent hugepage   hugetlb
//   4 KiB, x86-64              2 MiB                  2 MiB, 1 GiB
//   4 KiB, arm64               2 MiB                  64 KiB, 2 MiB, 32 MiB, 1 GiB
//   16 KiB, arm64              32 MiB                 2 MiB, 32 MiB, 1 GiB
//   64 KiB, arm64 (GH200)      512 MiB                2 MiB, 512 MiB, 16 GiB
//
// So hugetlb has 2 MiB pages everywhere, but they are not everywhere its default.
#pragma once

#include <unistd.h>

#include "common/files.hpp"
#include "common/size.hpp"

namespace pinmem {

// 2 MiB where the kernel does not say.
inline uint64_t transparent_hugepage_size() {
    const auto size = read_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
    return size && *size > 0 ? static_cast<uint64_t>(*size) : 2 * kMiB;
}

// Whether mappings of 2 MiB pages can share a page table, as kPageTableSpan describes. Above larger
// base pages such a page is a run of entries in a table of the last level, and those are not
// shared.
inline bool page_tables_can_be_shared() {
    return ::getpagesize() == 4 * kKiB;
}

}  // namespace pinmem
