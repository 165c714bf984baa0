// The checks that stand in for the daemon's own account while it does not answer.
#include <liburing.h>

#include "common/files.hpp"
#include "tools/pinmemctl/checks.hpp"

namespace pinmem::ctl {
namespace {

Finding check_kernel_pool() {
    const std::string folder = "/sys/kernel/mm/hugepages/hugepages-2048kB/";
    const auto all = read_number(folder + "nr_hugepages");
    const auto spare = all ? read_number(folder + "free_hugepages") : all;
    if (!spare) {
        return {Verdict::kWarning, "hugepages", spare.error().message,
                "use a kernel with CONFIG_HUGETLBFS"};
    }
    return {Verdict::kOk, "hugepages",
            concat("the kernel has ", *all, " pages of 2 MiB, of which ", *spare,
                   " are free; the service adds what it needs")};
}

Finding check_own_io_uring() {
    io_uring ring{};
    if (const int error = io_uring_queue_init(1, &ring, 0); error < 0) {
        return {Verdict::kWarning, "io_uring", "this process is refused one: " + errno_text(-error),
                R"(the daemon then runs on epoll, unless event_loop = "io_uring" is set)"};
    }
    io_uring_queue_exit(&ring);
    return {Verdict::kOk, "io_uring", "this process may use it"};
}

}  // namespace

void check_machine(Findings& findings) {
    findings.push_back(check_kernel_pool());
    findings.push_back(check_own_io_uring());
}

}  // namespace pinmem::ctl
