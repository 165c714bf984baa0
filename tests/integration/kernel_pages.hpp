// Puts the kernel's hugepage pool into a known state for a test, and back. Hold the HugepageLock
// exclusively.
#pragma once

#include <linux/mman.h>

#include <optional>

#include "tests/integration/clients.hpp"

namespace pinmem::test {

// For mmap. The kernel's default size need not be kHugePage.
inline constexpr int kAnonymousHugePages = MAP_ANONYMOUS | MAP_HUGETLB | MAP_HUGE_2MB;

// Grows the pool, as an administrator would.
class AddedPages {
public:
    explicit AddedPages(int64_t count, uint64_t page_size = kHugePage);
    AddedPages(const AddedPages&) = delete;
    AddedPages& operator=(const AddedPages&) = delete;
    ~AddedPages();

    // How many the kernel found.
    int64_t count() const { return count_; }

private:
    uint64_t page_size_;
    int64_t count_ = 0;
};

// Reserves the pages that are free now, so that a daemon has none but those it adds.
class SparePages {
public:
    SparePages();

    static int64_t count();

private:
    std::optional<Mapping> reservation_;
};

// Whether shmem can be collapsed into transparent hugepages.
bool can_collapse();

}  // namespace pinmem::test
