// Pools grow only into RAM that is there to spare.
#include "daemon/memory/ram.hpp"

#include <sys/stat.h>

#include "common/files.hpp"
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
    const auto source = open_source({"pool", nodes()[0], 2 * kMiB, Backing::kShmem, all}, kernel);
    ASSERT_FALSE(source);
    EXPECT_NE(source.error().message.find("can be spared now"), std::string::npos);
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
    write("a/memory.stat", "anon 1000\nfile 2000\nanon_thp 7\nshmem 500\n");
    EXPECT_EQ(spare_in_cgroup(dir / "", dir / "self"), 1600U);
}

}  // namespace
}  // namespace pinmem::memory
