// On this kernel, calls fail as they do on an older one. `./run system-test kernel` boots real
// ones.
#include <sys/socket.h>
#include <sys/syscall.h>

#include <climits>

#include "common/files.hpp"
#include "tests/integration/admin/node.hpp"
#include "tests/integration/injector.hpp"

namespace pinmem::test {
namespace {

// Linux 5.10 knows none after MADV_PAGEOUT.
constexpr Fault kNoNewAdvice = {
    .error = EINVAL,
    .applies = [](const SystemCall& call) { return call.data.args[2] > 21; },
    .count = UINT_MAX,
    .only = SYS_madvise};

constexpr Fault kNoPeerPidfd = {
    .error = ENOPROTOOPT,
    .applies = [](const SystemCall& call) { return call.data.args[2] == 77; },
    .count = UINT_MAX,
    .only = SYS_getsockopt};

class OldKernel : public testing::Test {
protected:
    void SetUp() override {
        SKIP_UNLESS(Injector::is_available(), "needs seccomp's user notification");
    }

    Injector injector_;
};

TEST_F(OldKernel, SmallPagesAreResidentThoughNeitherLockedNorPopulatedInOneCall) {
    injector_.arm(kNoNewAdvice);
    const auto confine = [hook = injector_.hook()] {
        forbid_system_call(SYS_mlock, EPERM);
        hook();
    };
    const Daemon daemon({.config = small_pool("8M"), .before_exec = confine});
    EXPECT_GT(injector_.fired().count, 0U);
    EXPECT_GE(read_kib_field(concat("/proc/", daemon.pid(), "/smaps_rollup"), "Pss_Shmem"),
              8 * kMiB);
}

TEST_F(OldKernel, DaemonSaysThatItHasNoPidfds) {
    injector_.arm(kNoPeerPidfd);
    const auto confine = [hook = injector_.hook()] {
        forbid_system_call(SYS_pidfd_open, EPERM);
        hook();
    };
    const Daemon daemon({.config = small_pool("8M"), .before_exec = confine});
    EXPECT_TRUE(daemon.connect().acquire({.bytes = 2 * kMiB}));
    EXPECT_TRUE(daemon.wait_for_log("pidfd_open failed: " + errno_text(EPERM)));
}

TEST_F(OldKernel, DoctorNamesWhatIsLackingAndWhatFollows) {
    const Node node;
    const auto doctor_under = [&](const Fault& fault) {
        injector_.arm(fault);
        const Output doctor = node.ctl({"doctor"}, {.before_exec = injector_.hook()});
        EXPECT_EQ(doctor.status, 0) << doctor.out;
        return doctor.out;
    };
    const std::string findings = doctor_under(kNoNewAdvice);
    EXPECT_CONTAINS(findings, "lacks MADV_POPULATE_WRITE (5.14): small pages refill more slowly");
    EXPECT_CONTAINS(findings, "there is no thp backing");
    EXPECT_CONTAINS(doctor_under(kNoPeerPidfd), "lacks SO_PEERPIDFD");
    EXPECT_CONTAINS(doctor_under({.error = ENOSYS, .only = SYS_membarrier}), "lacks membarrier");
}

}  // namespace
}  // namespace pinmem::test
