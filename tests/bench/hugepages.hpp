// Hugepages for a run. Growing the kernel's pool is slow, so it is grown once for many sections.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "common/fd.hpp"
#include "common/size.hpp"
#include "tests/support/machine.hpp"

namespace pinmem::bench {

// Adds what the kernel's pool lacks of `bytes` free bytes, as far as it can. A separate process
// takes that away again, so that it also happens after a crash or a kill -9.
class SparePages {
public:
    SparePages(uint64_t bytes, uint64_t page_size);
    SparePages(const SparePages&) = delete;
    SparePages& operator=(const SparePages&) = delete;
    ~SparePages();

private:
    test::HugepageLock lock_{test::HugepageLock::Mode::kShared};
    Fd line_;
    pid_t keeper_ = -1;
};

// Free and not reserved.
uint64_t available_huge_bytes(uint64_t page_size);

// A hugetlb memfd whose pages are allocated and zeroed.
Fd make_warm_memfd(uint64_t bytes, uint64_t page_size = 2 * kMiB);

}  // namespace pinmem::bench
