// Without a daemon, each allocator runs on each fallback and says so.
#include <pinmem/pinmem.hpp>

#include "tests/integration/allocators/fixture.hpp"

namespace pinmem::test::fallback_tests {
namespace {

class FallbackTest : public testing::TestWithParam<uint32_t> {
protected:
    template <typename Stats>
    static void expect_reported(const Stats& stats) {
        EXPECT_GE(stats.held_bytes, kBytes);
        EXPECT_EQ(stats.fallback_bytes, stats.held_bytes);
    }

    static constexpr size_t kBytes = 64 * kKiB;
    const Client client{{.socket_path = "/nonexistent/socket", .fallback = GetParam()}};
};

TEST_P(FallbackTest, AHeapReportsIt) {
    const Heap heap(client);
    std::memset(heap.allocate(kBytes), 1, kBytes);
    expect_reported(heap.stats());
}

TEST_P(FallbackTest, AWorkspaceReportsIt) {
    const auto workspace = Workspace::unnamed(client, {.initial_bytes = kBytes});
    std::memset(workspace.enter().allocate(kBytes), 1, kBytes);
    expect_reported(workspace.stats());
}

TEST_P(FallbackTest, ARingReportsIt) {
    const Ring ring(client, {kBytes}, {.depth = 1});
    std::memset(ring.begin().value().set_field(0, kBytes).data(), 1, kBytes);
    expect_reported(ring.stats());
}

INSTANTIATE_TEST_SUITE_P(On, FallbackTest,
                         testing::Values(PINMEM_FALLBACK_LOCAL, PINMEM_FALLBACK_PAGEABLE));

}  // namespace
}  // namespace pinmem::test::fallback_tests
