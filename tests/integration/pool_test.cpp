// Backings, placement, the event loop, and how the daemon starts and idles.
#include <numaif.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/files.hpp"
#include "tests/integration/clients.hpp"
#include "tests/integration/injector.hpp"
#include "tests/integration/kernel_pages.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test::pool_tests {
namespace {

constexpr size_t kSlice = 4 * kMiB;

uint64_t own_memory(const char* field) {
    return read_kib_field("/proc/self/smaps_rollup", field);
}

// Checks the backing that the slice reports against the kernel's view of the mapping.
void expect_truthful(const Slice& slice) {
    const pinmem_slice_info info = slice.info();
    EXPECT_TRUE(is_resident(slice.bytes()));
    EXPECT_TRUE(is_all(slice.bytes(), 0));
    EXPECT_EQ(own_memory("Shared_Hugetlb") + own_memory("Private_Hugetlb"),
              info.backing == PINMEM_BACKING_HUGETLB ? info.size : 0);
    if (info.backing == PINMEM_BACKING_THP) {
        EXPECT_EQ(own_memory("ShmemPmdMapped"), info.size);
    }
    EXPECT_EQ(info.page_size, info.backing == PINMEM_BACKING_SHMEM ? ::getpagesize() : kHugePage);
}

bool may_lock(uint64_t bytes) {
    rlimit limit{};
    return ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_max >= bytes;
}

class EachBacking : public testing::TestWithParam<std::string> {
protected:
    void SetUp() override {
        if (GetParam() == "hugetlb") {
            SKIP_UNLESS_HUGEPAGES();
        }
        SKIP_UNLESS(GetParam() != "thp" || can_collapse(), "no transparent hugepages for shmem");
    }
    static std::string config() { return pool_toml("8M", concat("backing = '", GetParam(), "'")); }
};

INSTANTIATE_TEST_SUITE_P(Of, EachBacking, testing::Values("hugetlb", "thp", "shmem"),
                         [](const auto& backing) { return backing.param; });

TEST_P(EachBacking, IsWhatItSaysAndIsZeroedBetweenClients) {
    const Daemon daemon({.config = config()});
    const Client client(daemon);
    for (const size_t size : {8 * kMiB, 6 * kMiB - 1, size_t{1}, 8 * kMiB}) {
        const Slice slice = client.acquire(size);
        EXPECT_EQ(pinmem_backing_name(slice.info().backing), GetParam());
        EXPECT_EQ(slice.bytes().size(), round_up(size, kHugePage));
        expect_truthful(slice);
        fill(slice.bytes(), 'x');
    }
    daemon.wait_until_idle();
}

TEST_P(EachBacking, HolderThatTruncatesCannotCrashTheDaemon) {
    const Daemon daemon({.config = config()});
    RawClient client = daemon.connect();
    RawSlice slice = must(client.acquire({.bytes = 6 * kMiB}));
    for (const Fd& extent : slice.fds) ASSERT_EQ(::ftruncate(extent.get(), 0), 0);
    EXPECT_EQ(client.stats().leased, 6 * kMiB);
    EXPECT_TRUE(must(client.release(slice)));
    use_the_rest(daemon, 8 * kMiB);
}

TEST(Shmem, StaysLockedWhileItIsLeased) {
    SKIP_UNLESS(is_root() || may_lock(8 * kMiB), "may not lock 8 MiB");
    const Daemon daemon({.config = pool_toml("8M", "backing = 'shmem'")});
    const Slice slice = Client(daemon).acquire(8 * kMiB);
    EXPECT_TRUE(slice.has(PINMEM_SLICE_LOCKED));
    EXPECT_EQ(read_kib_field(concat("/proc/", daemon.pid(), "/status"), "VmLck"), 8 * kMiB);
}

TEST(UnprivilegedDaemon, ServesWhatItCanAndSaysWhatThatIs) {
    SKIP_UNLESS_ROOT();
    // With more than the kernel has to spare, it cannot be hugetlb.
    const HugepageLock lock(HugepageLock::Mode::kExclusive);
    const SparePages taken;
    const Bus bus;
    const Daemon daemon(
        {.config = pool_toml("8M"), .user = kNobody, .bus = &bus, .before_exec = [] {
             set_limit(RLIMIT_MEMLOCK, 0);
         }});
    const Slice slice = Client(daemon).acquire(kSlice);
    expect_truthful(slice);
    EXPECT_NE(slice.info().backing, PINMEM_BACKING_HUGETLB);
    EXPECT_FALSE(slice.has(PINMEM_SLICE_LOCKED));

    const BusValue pool = bus.list("ListPools").at(0);
    EXPECT_EQ(pool["Backing"].text, pinmem_backing_name(slice.info().backing));
    EXPECT_NE(pool["Fallback"].text, "");
    EXPECT_TRUE(daemon.wait_for_log(pool["Backing"].text)) << daemon.log();
    EXPECT_TRUE(daemon.wait_for_log("lock")) << daemon.log();
}

TEST(Placement, SliceIsOnTheNodeThatItReports) {
    const Daemon daemon({.config = pool_toml("16M")});
    const Client client(daemon);
    for (const uint32_t placement : {PINMEM_PLACE_LOCAL, PINMEM_PLACE_NODE, PINMEM_PLACE_SPREAD}) {
        const Slice slice = client.acquire(kSlice, {.placement = placement});
        int node = -1;
        const long result = ::syscall(SYS_get_mempolicy, &node, nullptr, 0, slice.bytes().data(),
                                      MPOL_F_NODE | MPOL_F_ADDR);
        SKIP_UNLESS(result == 0, "may not ask where pages are");
        EXPECT_EQ(slice.info().node, node);
        EXPECT_EQ(node, 0);
    }
}

TEST(Placement, NodeWithoutAPoolFailsOnlyIfStrict) {
    const Daemon daemon({.config = pool_toml("16M")});
    const Client client(daemon);
    pinmem_acquire_options options{.placement = PINMEM_PLACE_NODE, .target = 63};
    EXPECT_EQ(client.acquire(kSlice, options).info().node, 0);
    options.flags = PINMEM_STRICT;
    options.timeout_ms = PINMEM_WAIT_FOREVER;
    const Result<Slice> refused = client.try_acquire(kSlice, options);
    EXPECT_EQ(error_of(refused), ENODEV);
    EXPECT_CONTAINS(message_of(refused), "node 63");
    options.target = 0;
    EXPECT_EQ(error_of(client.try_acquire(kSlice, options)), 0);
}

TEST(Placement, PageSizeWithoutAPoolFails) {
    SKIP_UNLESS_HUGEPAGES();
    const Daemon daemon({.config = pool_toml("16M")});
    const Client client(daemon);
    EXPECT_EQ(client.acquire(1, {.page_size = kHugePage}).info().page_size, kHugePage);
    const Result<Slice> refused = client.try_acquire(1, {.page_size = kGiB});
    EXPECT_EQ(error_of(refused), ENODEV);
    EXPECT_CONTAINS(message_of(refused), "1 GiB");
}

TEST(EventLoop, IsTheOneUnderTest) {
    const char* wanted = std::getenv("PINMEM_TEST_EVENT_LOOP");
    if (wanted == nullptr) wanted = has_io_uring() ? "io_uring" : "epoll";
    const Daemon daemon({.config = pool_toml("4M")});
    const std::string fds = run({"ls", "-l", concat("/proc/", daemon.pid(), "/fd")}).out;
    EXPECT_EQ(contains(fds, "[io_uring]"), std::string_view(wanted) == "io_uring") << fds;
    EXPECT_TRUE(daemon.wait_for_log(wanted)) << daemon.log();
}

TEST(EventLoop, FallsBackToEpollAndSaysSoWhereIoUringIsForbidden) {
    for (const int error : {EPERM, ENOSYS}) {
        const Bus bus;
        const Daemon daemon(
            {.config = pool_toml("4M") + "[daemon]\nevent_loop = 'auto'\n",
             .bus = &bus,
             .before_exec = [&] { forbid_system_call(SYS_io_uring_setup, error); }});
        use_the_rest(daemon, 4 * kMiB);
        EXPECT_EQ(bus.property("EventLoop").text, "epoll");
        EXPECT_TRUE(daemon.wait_for_log("epoll")) << daemon.log();
        EXPECT_TRUE(daemon.wait_for_log(errno_text(error))) << daemon.log();
    }
}

TEST(EventLoop, ThatIsDemandedButForbiddenStopsTheStart) {
    Daemon daemon({.config = pool_toml("4M") + "[daemon]\nevent_loop = 'io_uring'\n",
                   .start = DaemonOptions::Start::kLater,
                   .before_exec = [] { forbid_system_call(SYS_io_uring_setup, EPERM); }});
    daemon.launch();
    EXPECT_EQ(daemon.wait_for_exit(), 1);
    EXPECT_CONTAINS(daemon.log(), "io_uring");
}

TEST(Startup, BadConfigurationIsRefusedWithItsFileAndLine) {
    Daemon daemon({.config = "[[pool]]\nsize = '1,5G'\n", .start = DaemonOptions::Start::kLater});
    daemon.launch();
    EXPECT_NE(daemon.wait_for_exit(), 0);
    EXPECT_CONTAINS(daemon.log(), daemon.config_path() + ":2");
    EXPECT_FALSE(exists(daemon.socket()));
}

TEST(Startup, CheckingTheConfigurationStartsNothing) {
    const Daemon daemon({.start = DaemonOptions::Start::kLater});
    const std::vector<std::string> check = {pinmemd_path(), "--check-config",
                                            "--config",     daemon.config_path(),
                                            "--socket",     daemon.socket()};
    EXPECT_EQ(run(check, {.env = daemon.client_env()}).status, 0);
    EXPECT_FALSE(exists(daemon.socket()));
    daemon.write_config("[[pool]]\nsise = '1G'\n");
    const Output refused = run(check, {.env = daemon.client_env()});
    EXPECT_NE(refused.status, 0);
    EXPECT_CONTAINS(refused.err, "sise");
}

TEST(Startup, FileInTheSocketsPlaceIsNotDestroyed) {
    Daemon daemon({.config = pool_toml("4M"), .start = DaemonOptions::Start::kLater});
    put_file(daemon.socket(), "somebody's data");
    daemon.launch();
    EXPECT_NE(daemon.wait_for_exit(), 0);
    EXPECT_EQ(must(read_file(daemon.socket())), "somebody's data");
}

TEST(Startup, SocketIsOpenToEverybodyWhateverTheUmask) {
    const Daemon daemon({.config = pool_toml("4M"), .before_exec = [] { ::umask(0077); }});
    struct stat file {};
    ASSERT_EQ(::stat(daemon.socket().c_str(), &file), 0);
    EXPECT_EQ(file.st_mode & 0666U, 0666U);
}

TEST(Reload, OfABadFileChangesNothing) {
    const Daemon daemon({.config = pool_toml("8M") + "[quota.default]\nuser = '4M'\n"});
    daemon.write_config(pool_toml("16M") + "[quota.default]\nuser = '6M'\nprocces = '1M'\n");
    daemon.process().signal(SIGHUP);
    ASSERT_TRUE(daemon.wait_for_log("procces"));
    EXPECT_EQ(daemon.stats().capacity, 8 * kMiB);
    EXPECT_EQ(daemon.stats().user_limit, 4 * kMiB);
}

TEST(Reload, RefusesAFifoAndADeepTreeAndGoesOn) {
    const Daemon daemon({.config = pool_toml("8M")});
    const std::string drop_in = daemon.dir() / "pinmem.d/x.toml";
    ::mkdir((daemon.dir() / "pinmem.d").c_str(), 0755);  // the harness may have
    ASSERT_EQ(::mkfifo(drop_in.c_str(), 0644), 0);
    daemon.process().signal(SIGHUP);
    ASSERT_TRUE(daemon.wait_for_log(drop_in + " is a FIFO"));

    std::string key = "a";
    for (int i = 1; i < 1000; ++i) key += ".a";
    std::string tree;
    for (int i = 0; i < 30; ++i) tree = concat(key, " = [\n{", tree, "}]");
    ASSERT_EQ(::unlink(drop_in.c_str()), 0);
    put_file(drop_in, tree);
    daemon.process().signal(SIGHUP);
    ASSERT_TRUE(daemon.wait_for_log(drop_in + ":1: a dotted key"));
    EXPECT_EQ(daemon.stats().capacity, 8 * kMiB);
}

TEST(CoreDump, WouldHoldNoExtent) {
    const Daemon daemon({.config = pool_toml("8M", "backing = 'shmem'")});
    const Slice slice = Client(daemon).acquire(kSlice);
    daemon.wait_until_filled();
    const std::string maps = must(read_file(concat("/proc/", daemon.pid(), "/smaps")));
    size_t extents = 0;
    for (size_t at = 0; (at = maps.find("/memfd:", at)) != std::string::npos; ++extents) {
        at = maps.find("VmFlags:", at);
        EXPECT_CONTAINS(maps.substr(at, maps.find('\n', at) - at), " dd");
    }
    EXPECT_GT(extents, 0U);
}

}  // namespace
}  // namespace pinmem::test::pool_tests
