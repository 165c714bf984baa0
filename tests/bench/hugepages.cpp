#include "tests/bench/hugepages.hpp"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csignal>

#include "common/files.hpp"
#include "tests/bench/setup.hpp"

namespace pinmem::bench {
namespace {

int64_t persistent_pages(uint64_t page_size) {
    return test::hugepage_count("nr_hugepages", page_size) -
           test::hugepage_count("surplus_hugepages", page_size);
}

// Returns the change that the kernel made.
int64_t resize_by(int64_t pages, uint64_t page_size) {
    const std::string counter = test::hugepage_file("nr_hugepages", page_size);
    // pinmemd's lock on the count. Without it, a daemon would take this change for its own.
    const Fd lock(open(counter.c_str(), O_RDONLY | O_CLOEXEC));
    TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_EX));
    const int64_t before = persistent_pages(page_size);
    static_cast<void>(write_file(counter, concat(std::max<int64_t>(0, before + pages))));
    return persistent_pages(page_size) - before;
}

// A byte, or the end of the stream.
void await(const Fd& line) {
    char byte = 0;
    TEMP_FAILURE_RETRY(recv(line.get(), &byte, 1, 0));
}

void notify(const Fd& line) {
    send(line.get(), ".", 1, MSG_NOSIGNAL);
}

[[noreturn]] void keep(const Fd& line, int64_t pages, uint64_t page_size) noexcept {
    setsid();
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) std::signal(number, SIG_IGN);
    const int64_t added = std::clamp<int64_t>(resize_by(pages, page_size), 0, pages);
    notify(line);
    await(line);
    resize_by(-added, page_size);
    _exit(0);
}

}  // namespace

uint64_t available_huge_bytes(uint64_t page_size) {
    if (!test::exists(test::hugepage_file("free_hugepages", page_size))) return 0;
    return page_size * excess_over(test::hugepage_count("free_hugepages", page_size),
                                   test::hugepage_count("resv_hugepages", page_size));
}

SparePages::SparePages(uint64_t bytes, uint64_t page_size) {
    const uint64_t lacking = excess_over(bytes, available_huge_bytes(page_size));
    if (lacking == 0 || !test::can_grow_hugepages(page_size)) return;
    // The rest of the machine must not starve.
    const uint64_t spare =
        excess_over(test::read_kib_field("/proc/meminfo", "MemAvailable"), 2 * kGiB);
    const auto pages =
        static_cast<int64_t>(std::min(round_up(lacking, page_size), spare) / page_size);

    std::array<int, 2> ends{};
    must_call(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    line_.reset(ends[0]);
    Fd keepers_end(ends[1]);
    keeper_ = static_cast<pid_t>(must_call(fork(), "fork"));
    if (keeper_ == 0) {
        line_.reset();
        keep(keepers_end, pages, page_size);
    }
    keepers_end.reset();
    await(line_);
}

SparePages::~SparePages() {
    if (keeper_ < 0) return;
    notify(line_);
    TEMP_FAILURE_RETRY(waitpid(keeper_, nullptr, 0));
}

Fd make_warm_memfd(uint64_t bytes, uint64_t page_size) {
    const unsigned size_flag = static_cast<unsigned>(std::countr_zero(page_size)) << MFD_HUGE_SHIFT;
    Fd file(static_cast<int>(
        must_call(memfd_create("warm", MFD_CLOEXEC | MFD_HUGETLB | size_flag), "memfd_create")));
    must_call(fallocate(file.get(), 0, 0, static_cast<off_t>(bytes)), "fallocate of hugepages");
    return file;
}

}  // namespace pinmem::bench
