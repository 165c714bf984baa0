// What this machine allows a test to do, and the kernel's hugepage pool.
#pragma once

#include <cstdint>
#include <string>

#include "common/fd.hpp"
#include "common/size.hpp"

namespace pinmem::test {

inline constexpr uint64_t kHugePage = 2 * kMiB;

bool is_root();
// Root as pinmemd's administrator is, which it may not be in a container.
bool is_admin();
bool can_grow_hugepages(uint64_t page_size = kHugePage);
bool has_io_uring();

// A machine-wide counter, such as "nr_hugepages" or "free_hugepages".
std::string hugepage_file(const std::string& counter, uint64_t page_size = kHugePage);
int64_t hugepage_count(const std::string& counter = "nr_hugepages", uint64_t page_size = kHugePage);

// Keeps test runs on one machine out of each other's way. Every Daemon holds it shared. A test
// that counts the kernel's pages takes it exclusively, before it makes a Daemon.
class HugepageLock {
public:
    enum class Mode : uint8_t { kShared, kExclusive };

    explicit HugepageLock(Mode mode);
    HugepageLock(const HugepageLock&) = delete;
    HugepageLock& operator=(const HugepageLock&) = delete;
    ~HugepageLock();

private:
    Fd file_;  // closed if this process held the lock already
};

}  // namespace pinmem::test
