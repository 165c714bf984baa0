// What the daemon reads of its machine: the RAM that is there to spare, and the kernel's fixes.
#include "daemon/memory/ram.hpp"

#include <sys/stat.h>

#include "common/files.hpp"
#include "common/page_table_fixes.hpp"
#include "daemon/base/boot.hpp"
#include "daemon/memory/numa.hpp"
#include "daemon/memory/supply.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::memory {
namespace {

TEST(Ram, PoolOfAllThereIsIsRefusedBeforeAnyIsTaken) {
    const test::TempDir dir;
    KernelPools kernel(dir / "record");
    uint64_t all = 0;
    for (const int node : nodes()) all += round_up(node_ram(node), 2 * kMiB);
    const auto source = open_source({2 * kMiB, nodes()[0], all, Backing::kShmem}, kernel);
    ASSERT_FALSE(source);
    EXPECT_NE(source.error().message.find("can be spared now"), std::string::npos);
}

TEST(Ram, HugepagesThatTheKernelLacksAreRefusedWithTheSizesThatItHas) {
    SKIP_UNLESS(!hugepage_sizes().empty(), "the kernel has no hugetlb");
    const test::TempDir dir;
    KernelPools kernel(dir / "record");
    const auto source = open_source({4 * kMiB, nodes()[0], 4 * kMiB, Backing::kHugetlb}, kernel);
    ASSERT_FALSE(source);
    EXPECT_CONTAINS(source.error().message,
                    "no such pages: set page_size to " + format_size(hugepage_sizes().front()));
}

TEST(Ram, TightestCgroupAboveCountsWithoutItsPageCache) {
    const test::TempDir dir;
    const auto write = [&](const std::string& name, std::string_view text) {
        ASSERT_TRUE(replace_file(dir / name, text, 0600));
    };
    for (const char* folder : {"a", "a/b"}) ASSERT_EQ(mkdir((dir / folder).c_str(), 0700), 0);
    write("self", "1:cpu:/x\n0::/a/b\n");
    write("a/b/memory.max", "max\n");
    EXPECT_EQ(spare_in_cgroup(dir / "", dir / "self"), kUnlimited);
    write("a/memory.max", "3200\n");
    write("a/memory.current", "3050\n");
    write("a/memory.stat", "anon 1000\nfile 2000\nfile_thp 7\nshmem 500\nslab_reclaimable 50\n");
    EXPECT_EQ(spare_in_cgroup(dir / "", dir / "self"), 1600U);
    // Hugetlb pages, which Linux 6.7 to 6.12 charge without listing them.
    write("a/memory.current", "4050\n");
    EXPECT_EQ(spare_in_cgroup(dir / "", dir / "self"), 600U);
}

TEST(GoldenHugepageRecord, TellsWhatTheLastDaemonAdded) {
    const test::TempDir dir;
    test::put_file(dir / "record",
                   concat("pinmem-hugepages-1 ", boot_id(), "\n2097152 ", nodes()[0], " 3 -1\n"));
    KernelPools kernel(dir / "record");
    ASSERT_TRUE(kernel.loaded());
    EXPECT_TRUE(kernel.covers(2 * kMiB, nodes()[0]));
    EXPECT_FALSE(kernel.covers(kGiB, nodes()[0]));
}

TEST(Kernels, AreJudgedByTheirStableRelease) {
    using enum Fixes;
    const std::tuple<const char*, const char*, Fixes> cases[] = {
        {"7.3.0", "#1 SMP", kPresent},
        {"6.19.0-rc7", "#1 SMP", kPresent},
        {"6.12.74", "#1 SMP", kPresent},
        {"6.12.73+deb13-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.12.73-1 (2026-02-17)", kLacking},
        {"6.1.0-37-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)", kLacking},
        {"6.1.0-38-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.147-1 (2025-08-02)", kUnknown},
        {"6.9.12", "#1 SMP", kLacking},
        {"5.15.0-151-generic", "#161-Ubuntu SMP Tue Jul 22 14:25:40 UTC 2025", kUnknown},
        {"5.14.0-570.12.1.el9_6.x86_64", "#1 SMP PREEMPT_DYNAMIC", kUnknown},
        {"", "", kUnknown},
    };
    for (const auto& [release, version, fixes] : cases) {
        EXPECT_EQ(page_table_fixes(release, version), fixes) << release;
    }
}

}  // namespace
}  // namespace pinmem::memory
