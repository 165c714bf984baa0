// What the daemon does to the kernel's hugepage pool. These tests count the whole machine's pages.
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "common/address_space.hpp"
#include "common/files.hpp"
#include "common/page_sizes.hpp"
#include "tests/integration/clients.hpp"
#include "tests/integration/injector.hpp"
#include "tests/integration/kernel_pages.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test {
namespace {

constexpr int64_t kPages = 8;
constexpr size_t kPool = kPages * kHugePage;

DaemonOptions hugetlb_pool(std::string_view size = "16M") {
    return {.config = pool_toml(size, "backing = 'hugetlb'")};
}

class Hugepages : public testing::Test {
protected:
    void SetUp() override {
        SKIP_UNLESS_HUGEPAGES();
        SKIP_UNLESS(hugepage_count("nr_overcommit_hugepages") == 0, "hugepages are overcommitted");
    }
    void TearDown() override { EXPECT_EVENTUALLY(added() == 0) << added() << " pages are left"; }

    int64_t added() const { return hugepage_count() - first_; }

    HugepageLock lock_{HugepageLock::Mode::kExclusive};
    SparePages spare_;
    int64_t first_ = can_grow_hugepages() ? hugepage_count() : 0;
};

TEST_F(Hugepages, AreAddedAtTheStartAndGivenBackOnEitherSignal) {
    Daemon daemon(hugetlb_pool());
    EXPECT_EQ(added(), kPages);
    daemon.stop();
    EXPECT_EQ(added(), 0);
    daemon.start();
    daemon.wait_until_idle();
    daemon.process().signal(SIGINT);
    EXPECT_EQ(daemon.wait_for_exit(), 0);
    EXPECT_EQ(added(), 0);
}

TEST_F(Hugepages, ThatTheAdministratorReservedAreUsedAndLeft) {
    const AddedPages reserved(3);
    Daemon daemon(hugetlb_pool());
    EXPECT_EQ(added(), kPages);
    daemon.stop();
    EXPECT_EQ(added(), 3);
}

TEST_F(Hugepages, ThatSomebodyAddsMeanwhileAreLeft) {
    Daemon daemon(hugetlb_pool());
    const AddedPages later(2);
    daemon.stop();
    EXPECT_EQ(added(), 2);
}

TEST_F(Hugepages, ThatAreReservedServeAnUnprivilegedDaemon) {
    const AddedPages reserved(kPages);
    const Daemon daemon({.config = pool_toml("16M"), .user = kNobody});
    EXPECT_EQ(Client(daemon).acquire(kPool).info().backing, PINMEM_BACKING_HUGETLB);
    EXPECT_EQ(added(), kPages);
}

// While the kernel has surplus pages, it takes away each page or reservation that is given up.
TEST_F(Hugepages, ThatAreSomebodysSurplusDoNotDrainThePool) {
    std::optional<AddedPages> pages(3);
    Mapping in_use(-1, 3 * kHugePage, PROT_READ | PROT_WRITE, kAnonymousHugePages);
    fill(in_use.bytes(), 'a');
    pages.reset();
    const Daemon daemon(hugetlb_pool());
    for (int round = 0; round < 2; ++round) use_the_rest(daemon, kPool);
    EXPECT_EQ(added(), kPages + 3);
    in_use.unmap();
    EXPECT_EVENTUALLY(added() == kPages);
}

TEST_F(Hugepages, OfAFilledPoolAreNotFreeForOthersToTake) {
    const Daemon daemon(hugetlb_pool());
    const Client client(daemon);
    for (const size_t pages : {8, 3, 1, 5}) {
        client.acquire(pages * kHugePage).release();
        daemon.wait_until_idle();
        EXPECT_EQ(SparePages::count(), 0);
        EXPECT_EQ(added(), kPages);
    }
}

TEST_F(Hugepages, DoNotCreepThroughCrashesAndStopsWithARunningClient) {
    Daemon daemon(hugetlb_pool());
    Slice slice = Client(daemon).acquire_filled(3 * kHugePage, 'a');
    for (const bool crash : {true, true, false, false, true, false}) {
        crash ? daemon.kill() : daemon.stop();
        daemon.start();
        daemon.wait_until_filled();
        ASSERT_EQ(added(), kPages);
    }
    daemon.stop();
    EXPECT_EQ(added(), 3);
    EXPECT_TRUE(is_all(slice.bytes(), 'a'));
    // Destroying it would wait for the daemon to return.
    ::munmap(slice.bytes().data(), slice.bytes().size());
    EXPECT_EVENTUALLY(added() == 0);
    daemon.start();
}

TEST_F(Hugepages, OfACrashedDaemonCanBeGivenBackOnce) {
    const AddedPages reserved(2);
    Daemon daemon(hugetlb_pool());
    EXPECT_NE(daemon.release_hugepages().status, 0) << "while it runs";
    EXPECT_EQ(added(), kPages);
    daemon.kill();
    EXPECT_EQ(added(), kPages);
    for (int time = 0; time < 2; ++time) {
        EXPECT_EQ(daemon.release_hugepages().status, 0);
        EXPECT_EQ(added(), 2);
    }
}

TEST_F(Hugepages, DoNotCreepWhenTheDaemonIsKilledAsItAddsOrReturnsThem) {
    SKIP_UNLESS(Injector::is_available(), "needs seccomp's user notifications");
    const AddedPages reserved(2);
    Injector injector;
    Daemon daemon({.config = hugetlb_pool().config,
                   .start = DaemonOptions::Start::kLater,
                   .before_exec = injector.hook()});
    // Each change of the record or of the kernel's count is a write and then a close.
    Fault fault{.applies = [](const SystemCall& call) {
        return call.is_one_of({SYS_write, SYS_close}) && call.is_on_a_file("hugepages");
    }};
    for (;; ++fault.skip) {
        injector.arm(fault);
        daemon.launch();
        ASSERT_EVENTUALLY(!daemon.process().running() || added() == kPages);
        ASSERT_EVENTUALLY(!daemon.process().running() || RawClient::connect(daemon.socket()));
        daemon.process().signal(SIGTERM);
        const int status = daemon.wait_for_exit();
        const bool killed = injector.disarm().count > 0;
        ASSERT_EQ(status, killed ? kKilled : 0);
        ASSERT_EQ(daemon.release_hugepages().status, 0);
        ASSERT_EVENTUALLY(added() == 2) << added() << " after a kill at call " << fault.skip;
        if (!killed) break;
    }
    EXPECT_GT(fault.skip, 4U);
}

TEST_F(Hugepages, FollowAResizeWhichDropsOnlyStock) {
    const Daemon daemon(hugetlb_pool());
    const auto resize = [&](std::string_view size) {
        daemon.write_config(hugetlb_pool(size).config);
        daemon.process().signal(SIGHUP);
    };
    resize("32M");
    daemon.wait_for([](const protocol::Stats& now) { return now.ready == 32 * kMiB; });
    EXPECT_EQ(added(), 16);

    Slice slice = Client(daemon).acquire_filled(5 * kHugePage, 'a');
    resize("4M");
    EXPECT_EVENTUALLY(added() == 5) << added();
    EXPECT_TRUE(is_all(slice.bytes(), 'a'));
    slice.release();
    EXPECT_EVENTUALLY(added() == 2) << added();
    daemon.wait_until_idle();
    EXPECT_EQ(daemon.stats().capacity, 4 * kMiB);
}

TEST_F(Hugepages, AreMissingWhileAPinOutlivesItsLease) {
    SKIP_UNLESS_IO_URING();
    const Daemon daemon(hugetlb_pool());
    const Client client(daemon);
    Slice slice = client.acquire_filled(kHugePage, 'a');
    std::optional<Pin> pin(slice.bytes());
    slice.release();
    daemon.wait_for([](const protocol::Stats& now) {
        return now.missing == kHugePage && now.ready == kPool - kHugePage;
    });
    EXPECT_EQ(client.stats().user_bytes, 0U);
    EXPECT_EQ(error_of(client.try_acquire(kPool)), ENOSPC);
    use_the_rest(daemon, kPool - kHugePage);
    EXPECT_TRUE(is_all(pin->read(), 'a'));
    EXPECT_EQ(added(), kPages) << "a pin must not make the kernel's pool grow";

    RawClient waiting = daemon.connect();
    start_waiting(waiting, protocol::Acquire{.bytes = kPool, .timeout_ms = kLongWaitMs});
    pin.reset();
    EXPECT_EQ(error_of(waiting.receive_slice()), 0);
    daemon.wait_until_idle();
}

TEST_F(Hugepages, ComeBackAfterAClientWithPinsIsKilled) {
    SKIP_UNLESS_IO_URING();
    const Daemon daemon(hugetlb_pool());
    Child child([&](Link& parent) {
        const Slice slice = Client(daemon).acquire_filled(kHugePage, 'a');
        const Pin pin(slice.bytes());
        parent.meet_and_stay();
    });
    child.meet();
    child.kill();
    use_the_rest(daemon, kPool);
    EXPECT_EQ(added(), kPages);
}

TEST_F(Hugepages, OfOneGibibyteServeBesideSmallOnes) {
    // A kernel with 64 KiB base pages has those in their place.
    const uint64_t page = can_grow_hugepages(512 * kMiB) ? 512 * kMiB : kGiB;
    SKIP_UNLESS(can_grow_hugepages(page), "no 1 GiB pages");
    const AddedPages giant(1, page);
    SKIP_UNLESS(giant.count() == 1, "the kernel found no free, contiguous " + format_size(page));
    const Daemon daemon(
        {.config = pool_toml("16M") + pool_toml(concat(page), concat("page_size = ", page))});
    const Client client(daemon);
    EXPECT_EQ(client.acquire(1).bytes().size(), kHugePage);
    for (int round = 0; round < 2; ++round) {
        const Slice slice = client.acquire(1, {.page_size = page});
        ASSERT_EQ(slice.bytes().size(), page);
        EXPECT_EQ(slice.info().page_size, page);
        EXPECT_EQ(reinterpret_cast<uintptr_t>(slice.bytes().data()) % page, 0U);
        EXPECT_TRUE(is_all(slice.bytes().last(kMiB), 0));
        fill(slice.bytes().last(kMiB), 'x');
        EXPECT_EQ(client.stats().process_bytes, page);
    }
}

// For a child: from here on it sees `from` in place of `to`.
void cover(const std::string& from, const char* to) {
    must_call(unshare(CLONE_NEWNS), "unshare");
    must_call(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount");
    must_call(mount(from.c_str(), to, nullptr, MS_BIND, nullptr), "mount");
}

TEST(TransparentHugepages, OfAnotherSizeAreRefusedWithTheReason) {
    const char* const setting = "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size";
    SKIP_UNLESS(exists(setting), "no transparent hugepages");
    SKIP_UNLESS(run({"unshare", "--mount", "true"}).status == 0, "needs a mount namespace");
    const TempDir files;
    put_file(files / "size", concat(512 * kMiB));
    Daemon daemon({.config = pool_toml("8M", "backing = 'thp'"),
                   .start = DaemonOptions::Start::kLater,
                   .before_exec = [&] { cover(files / "size", setting); }});
    daemon.launch();
    EXPECT_EQ(daemon.wait_for_exit(), 1);
    EXPECT_CONTAINS(daemon.log(), "transparent hugepages have 512 MiB");
}

// In a mount namespace of its own, the daemon sees a cgroup of 32 MiB, mounted with `options`.
DaemonOptions in_small_cgroup(std::string_view size, const TempDir& files, const char* options) {
    put_file(files / "memory.max", concat(32 * kMiB));
    put_file(files / "mounts", concat("cgroup2 /sys/fs/cgroup cgroup2 ", options, " 0 0\n"));
    put_file(files / "cgroup", "0::/\n");
    DaemonOptions daemon = hugetlb_pool(size);
    daemon.before_exec = [&files] {
        cover(files / "", "/sys/fs/cgroup");
        cover(files / "mounts", "/proc/self/mounts");
        cover(files / "cgroup", "/proc/self/cgroup");
    };
    return daemon;
}

TEST_F(Hugepages, StayWithinMemoryMaxWhereTheyCountAgainstIt) {
    SKIP_UNLESS(run({"unshare", "--mount", "true"}).status == 0, "needs a mount namespace");
    const TempDir files;
    const char* const counting = "rw,nsdelegate,memory_hugetlb_accounting";
    EXPECT_EQ(Daemon(in_small_cgroup("64M", files, "rw,nsdelegate")).stats().ready, 64 * kMiB);
    EXPECT_EQ(Daemon(in_small_cgroup("16M", files, counting)).stats().ready, 16 * kMiB);

    DaemonOptions options = in_small_cgroup("64M", files, counting);
    options.start = DaemonOptions::Start::kLater;
    Daemon refused(options);
    refused.launch();
    EXPECT_EQ(refused.wait_for_exit(), 1);
    EXPECT_CONTAINS(refused.log(), "allows only 31 MiB (raise MemoryMax=");
}

long faults_during(const std::function<void()>& work) {
    rusage before{};
    rusage after{};
    ::getrusage(RUSAGE_THREAD, &before);
    work();
    ::getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt - before.ru_minflt;
}

// Writes back what is there.
long faults_to_write_each_page(Bytes bytes) {
    const auto write_each = [](Bytes pages) {
        volatile char* const data = pages.data();
        for (size_t at = 0; at < pages.size(); at += kHugePage) data[at] = data[at];
    };
    // A fork has made the stack fault on its next write.
    faults_during([&] { write_each(bytes.first(0)); });
    return faults_during([&] { write_each(bytes); });
}

// The creator's page table has writable entries, so a reader must not come to share it.
void expect_a_reader_cannot_write(const Daemon& daemon, const std::string& name, char value) {
    const auto reader = [&] {
        const Slice opened = must(Client(daemon).open(name));
        const Bytes bytes = opened.bytes();
        EXPECT_EQ(bytes[kGiB / 2], value);
        EXPECT_EQ(::mprotect(bytes.data(), kGiB, PROT_READ | PROT_WRITE), -1);
        if (testing::Test::HasFailure()) return;
        set_limit(RLIMIT_CORE, 0);
        *static_cast<volatile char*>(&bytes[kGiB / 2]) = 'r';
    };
    EXPECT_EQ(in_child(reader), 128 + SIGSEGV);
}

// Where the kernel shares no table, a giant would only cost its client more system calls.
TEST_F(Hugepages, MakeGiantsExactlyWhereTheKernelSharesTheirTables) {
    const AddedPages pages(2);
    const auto probe = [] {
        const Fd file(::memfd_create("span", MFD_CLOEXEC | MFD_HUGETLB | MFD_HUGE_2MB));
        const auto map_and_touch = [&] {
            std::byte* span = must(reserve_aligned(kGiB, kGiB));
            EXPECT_EQ(::mmap(span, kGiB, PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_FIXED | MAP_NORESERVE, file.get(), 0),
                      span);
            must_call(::madvise(span, 1, MADV_POPULATE_WRITE), "madvise");
            return span;
        };
        map_and_touch()[kHugePage] = std::byte{1};
        unsigned char present = 0;
        must_call(::mincore(map_and_touch() + kHugePage, 1, &present), "mincore");
        EXPECT_EQ(present == 1, page_tables_can_be_shared());
    };
    EXPECT_EQ(in_child(probe), 0);

    const Bus bus;
    const Daemon daemon(
        {.config = pool_toml("16M", "backing = 'hugetlb'\ngiants = true"), .bus = &bus});
    EXPECT_EQ(bus.list("ListPools").at(0)["Giants"].number == 1, page_tables_can_be_shared());
}

TEST_F(Hugepages, InAGiantNeedNoFaultsAndAreAsSafeAsAnyOthers) {
    SKIP_UNLESS(!kSanitized, "a sanitizer's shadow memory takes page faults");
    SKIP_UNLESS(page_tables_can_be_shared(), "giants need base pages of 4 KiB");
    SKIP_UNLESS(read_kib_field("/proc/meminfo", "MemAvailable") >= 8 * kGiB, "needs 8 GiB of RAM");
    const AddedPages reserved(4 * kGiB / kHugePage);
    SKIP_UNLESS(reserved.count() * kHugePage == 4 * kGiB, "the kernel found no 4 GiB of hugepages");
    Daemon daemon({.config = pool_toml("4G", "backing = 'hugetlb'\ngiants = true")});
    // The pool has no other free pages, so each successor gets the ones that were dirtied.
    Client(daemon).acquire_filled(kGiB, 'p').release();

    for (const size_t size : {kGiB, kGiB + 6 * kMiB}) {
        SCOPED_TRACE(format_size(size));
        daemon.wait_until_idle();
        const Client client(daemon);
        std::optional<Slice> slice;
        EXPECT_LT(faults_during([&] { slice = client.acquire(size, {.name = "giant"}); }), 256)
            << "the client filled a page table of its own";
        const Bytes bytes = slice->bytes();
        ASSERT_EQ(bytes.size(), size);
        EXPECT_EQ(faults_to_write_each_page(bytes), 0);
        EXPECT_TRUE(is_all(bytes, 0));

        fill(bytes, 'a');
        must(slice->publish());
        expect_a_reader_cannot_write(daemon, "giant", 'a');
        daemon.kill();
        EXPECT_TRUE(is_all(bytes, 'a'));
        EXPECT_EQ(faults_to_write_each_page(bytes), 0) << "the table went with the daemon";
        daemon.start();
        daemon.wait_for_leased(size);
        slice->release();
    }

    daemon.write_config(pool_toml("4G", "backing = 'hugetlb'\ngiants = false"));
    daemon.process().signal(SIGHUP);
    ASSERT_TRUE(daemon.wait_for_log("reloaded"));
    daemon.wait_until_idle();
    const Client client(daemon);
    std::optional<Slice> slice;
    EXPECT_GE(faults_during([&] { slice = client.acquire(4 * kGiB); }), 2048)
        << "a table is shared";
}

}  // namespace
}  // namespace pinmem::test
