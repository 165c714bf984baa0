// The checks that ask the kernel, and so need no daemon. They try each feature and read no version,
// since vendors add features to old kernels.
#include <liburing.h>
#include <linux/magic.h>
#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>

#include "common/fd.hpp"
#include "common/files.hpp"
#include "common/page_table_fixes.hpp"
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

// Older headers lack the names.
constexpr int kCollapse = 25;
constexpr int kPeerPidfd = 77;

// With no bytes, the call only checks that the kernel knows the advice.
bool has_advice(int advice) {
    return ::madvise(nullptr, 0, advice) == 0;
}

// A kernel that knows the option fails too, since this socket has no peer.
bool has_peer_pidfd() {
    const Fd unconnected(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    int fd = -1;
    socklen_t size = sizeof(fd);
    return ::getsockopt(unconnected.get(), SOL_SOCKET, kPeerPidfd, &fd, &size) == 0 ||
           errno != ENOPROTOOPT;
}

bool has_membarrier() {
    const long commands = ::syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);
    return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

struct Feature {
    bool present;
    const char* name;
    const char* consequence;
};

Finding check_cgroups() {
    struct statfs system {};
    if (::statfs("/sys/fs/cgroup", &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC) {
        return {Verdict::kOk, "cgroups", "/sys/fs/cgroup is cgroup v2"};
    }
    return {
        Verdict::kWarning, "cgroups",
        "/sys/fs/cgroup is not cgroup v2: pools are sized without regard to the daemon's "
        "memory limit, and cgroup rules see only systemd's paths, so Slurm's jobs escape theirs",
        "boot with systemd.unified_cgroup_hierarchy=1 on the kernel's command line"};
}

}  // namespace

void check_machine(Findings& findings) {
    findings.push_back(check_kernel_pool());
    findings.push_back(check_own_io_uring());
}

void check_kernel(Findings& findings) {
    const std::array features = {
        Feature{has_advice(MADV_POPULATE_WRITE), "MADV_POPULATE_WRITE (5.14)",
                "small pages refill more slowly, giants map no faster than other extents, and the "
                "preload library populates no range ahead of the driver"},
        Feature{has_advice(kCollapse), "MADV_COLLAPSE (6.1, with transparent hugepages)",
                "there is no thp backing, so a pool that gets no hugetlb pages has small ones"},
        Feature{has_peer_pidfd(), "SO_PEERPIDFD (6.5)",
                "a client's pid that is reused before the daemon accepts it goes unnoticed"},
        Feature{has_membarrier(), "membarrier", "each call of a heap takes its thread's lock"},
    };
    const std::string kernel = "Linux " + running_kernel().release;
    const size_t before = findings.size();
    for (const auto& [present, name, consequence] : features) {
        if (present) continue;
        // No warning: only another kernel would help, and the pool's check says if that is needed.
        findings.push_back(
            {Verdict::kOk, "kernel", concat(kernel, " lacks ", name, ": ", consequence)});
    }
    if (findings.size() == before) {
        findings.push_back({Verdict::kOk, "kernel", kernel + " has all that pinmem can use"});
    }
    findings.push_back(check_cgroups());
}

}  // namespace pinmem::ctl
