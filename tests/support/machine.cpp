#include "tests/support/machine.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/io_uring.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "common/files.hpp"
#include "tests/support/harness.hpp"

namespace pinmem::test {
namespace {

// Any file that every checkout and user sees would do, and this one leaves nothing behind.
constexpr const char* kLockPath = "/sys/kernel/mm";

bool held_exclusively = false;

}  // namespace

bool is_root() {
    return ::geteuid() == 0;
}

bool is_admin() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> sets{};
    return is_root() && ::syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[0].effective & 1U << CAP_SYS_ADMIN) != 0;
}

bool can_grow_hugepages(uint64_t page_size) {
    return ::access(hugepage_file("nr_hugepages", page_size).c_str(), W_OK) == 0;
}

bool has_io_uring() {
    io_uring_params parameters{};
    return static_cast<bool>(Fd(static_cast<int>(::syscall(SYS_io_uring_setup, 1, &parameters))));
}

std::string hugepage_file(const std::string& counter, uint64_t page_size) {
    return concat("/sys/kernel/mm/hugepages/hugepages-", page_size / kKiB, "kB/", counter);
}

int64_t hugepage_count(const std::string& counter, uint64_t page_size) {
    return must(read_number(hugepage_file(counter, page_size)));
}

HugepageLock::HugepageLock(Mode mode) {
    if (held_exclusively) return;
    file_.reset(::open(kLockPath, O_RDONLY | O_CLOEXEC));
    if (!file_) return;
    const int operation = mode == Mode::kShared ? LOCK_SH : LOCK_EX;
    must_call(TEMP_FAILURE_RETRY(::flock(file_.get(), operation)), "flock");
    held_exclusively = mode == Mode::kExclusive;
}

HugepageLock::~HugepageLock() {
    if (!file_) return;
    // Closing is not enough while a forked child has the fd.
    ::flock(file_.get(), LOCK_UN);
    held_exclusively = false;
}

}  // namespace pinmem::test
