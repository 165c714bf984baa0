#include <thread>
#include <vector>

#include "tests/integration/allocators/fixture.hpp"

namespace pinmem::test {
namespace {

class WorkspaceTest : public AllocatorTest {
protected:
    pinmem_workspace* get(const char* name, pinmem_workspace_options options = {}) const {
        options.struct_size = sizeof options;
        pinmem_workspace* found = nullptr;
        must_succeed(pinmem_workspace_get(client, name, &options, &found));
        return found;
    }
    void make(const pinmem_workspace_options& options) { space = get("loop", options); }

    void enter() const { must_succeed(pinmem_workspace_enter(space)); }
    void leave(pinmem_fence* fence = nullptr) const {
        must_succeed(pinmem_workspace_leave_after(space, fence));
    }
    void* alloc(size_t bytes) const {
        void* block = pinmem_workspace_alloc(space, bytes);
        if (block == nullptr) give_up(pinmem_last_error());
        return block;
    }
    // Returns the first block.
    void* cycle(size_t count, size_t bytes, pinmem_fence* fence = nullptr) const {
        enter();
        std::vector<unsigned char*> blocks(count);
        for (size_t i = 0; i < count; ++i) {
            blocks[i] = static_cast<unsigned char*>(alloc(bytes));
            blocks[i][0] = blocks[i][bytes - 1] = static_cast<unsigned char>(i);
        }
        for (size_t i = 0; i < count; ++i) EXPECT_EQ(blocks[i][0] + blocks[i][bytes - 1], 2 * i);
        leave(fence);
        return blocks[0];
    }
    pinmem_workspace_stats stats() const {
        pinmem_workspace_stats stats{.struct_size = sizeof stats};
        must_succeed(pinmem_workspace_get_stats(space, &stats));
        return stats;
    }

    pinmem_workspace* space = nullptr;
};

TEST_F(WorkspaceTest, NamesBelongToAThread) {
    make({.initial_bytes = 2 * kMiB});
    EXPECT_EQ(get("loop"), space);
    EXPECT_EQ(pinmem_workspace_find("loop"), space);
    EXPECT_EQ(pinmem_workspace_find("other"), nullptr);
    std::jthread([&] {
        EXPECT_EQ(pinmem_workspace_find("loop"), nullptr);
        EXPECT_EQ(pinmem_workspace_enter(space), -EPERM);
        EXPECT_CONTAINS(pinmem_last_error(), "\"loop\" belongs to another thread");
        EXPECT_EQ(pinmem_workspace_destroy(space), -EPERM);
        EXPECT_OK(pinmem_workspace_enter(get("loop", {.initial_bytes = 4 * kMiB})));
        EXPECT_EQ(charged(), 6 * kMiB);
    }).join();
    EXPECT_EQ(charged(), 2 * kMiB);
}

TEST_F(WorkspaceTest, AnUnnamedOneServesOneThreadAtATime) {
    space = get(nullptr, {.initial_bytes = 2 * kMiB});
    enter();
    std::jthread([&] {
        EXPECT_REFUSED(pinmem_workspace_alloc(space, 1), EPERM);
        EXPECT_EQ(pinmem_workspace_destroy(space), -EBUSY);
    }).join();
    leave();
    std::jthread([&] { enter(); }).join();
    ASSERT_OK(pinmem_workspace_destroy_all());
    EXPECT_EQ(stats().depth, 0U);
    EXPECT_OK(pinmem_workspace_destroy(space));
}

TEST_F(WorkspaceTest, ScopesNest) {
    make({});
    pinmem_workspace* other = get("other");
    EXPECT_REFUSED(pinmem_workspace_alloc(space, 1), EINVAL);
    EXPECT_EQ(pinmem_workspace_leave(space), -EINVAL);
    enter();
    void* outer = std::memset(alloc(100), 1, 100);
    ASSERT_OK(pinmem_workspace_enter(other));
    EXPECT_EQ(pinmem_workspace_current(), other);
    void* inner = cycle(3, kMiB);
    EXPECT_EQ(address_of(inner), address_of(outer) + 128);
    EXPECT_EQ(cycle(3, kMiB), inner);
    EXPECT_EQ(stats().used_bytes, 100U);
    EXPECT_TRUE(all_bytes_are(outer, 100, 1));

    leave();
    EXPECT_EQ(pinmem_workspace_current(), other);
    ASSERT_OK(pinmem_workspace_leave(other));
    EXPECT_EQ(pinmem_workspace_current(), nullptr);
    EXPECT_EQ(stats().cycles, 1U);
    EXPECT_EQ(stats().peak_bytes, 3 * kMiB + 128);
}

TEST_F(WorkspaceTest, AlignmentAndEdgeSizes) {
    make({.alignment = 256});
    for (int round = 0; round < 2; ++round) {
        enter();
        const uint64_t spills = stats().spills;
        EXPECT_NE(alloc(0), alloc(0));
        EXPECT_EQ(address_of(alloc(1)) % 256, 0U);
        for (size_t alignment = 1; alignment <= 4 * kMiB; alignment *= 4) {
            void* block = pinmem_workspace_alloc_aligned(space, 3, alignment);
            ASSERT_NE(block, nullptr);
            EXPECT_EQ(address_of(block) % alignment, 0U);
        }
        EXPECT_TRUE(round == 0 || stats().spills == spills);
        EXPECT_REFUSED(pinmem_workspace_alloc(space, SIZE_MAX), ENOMEM);
        EXPECT_REFUSED(pinmem_workspace_alloc_aligned(space, 1, 3), EINVAL);
        leave();
    }
}

TEST_F(WorkspaceTest, BadOptionsAreRefused) {
    for (pinmem_workspace_options options : {pinmem_workspace_options{.flags = 1},
                                             {.alignment = 3},
                                             {.initial_bytes = 2, .max_bytes = 1},
                                             {.learning = 3},
                                             {.overallocation_percent = 1001},
                                             {.spill = 3},
                                             {.buffers = 65}}) {
        options.struct_size = sizeof options;
        EXPECT_EQ(pinmem_workspace_get(client, "loop", &options, &space), -EINVAL);
    }
    const pinmem_workspace_options huge{
        .struct_size = sizeof huge, .initial_bytes = kQuota, .buffers = 2};
    EXPECT_EQ(pinmem_workspace_get(client, "loop", &huge, &space), -EDQUOT);
    EXPECT_EQ(pinmem_workspace_find("loop"), nullptr);
}

TEST_F(WorkspaceTest, AFullErrorGivesTheFigures) {
    make({.initial_bytes = 4 * kMiB, .learning = PINMEM_LEARN_NONE, .spill = PINMEM_SPILL_FAIL});
    enter();
    alloc(3 * kMiB);
    EXPECT_REFUSED(pinmem_workspace_alloc(space, 2 * kMiB), ENOMEM);
    EXPECT_CONTAINS(pinmem_last_error(),
                    "workspace \"loop\" is full: it uses 3 MiB of 4 MiB and has no room for 2 MiB");
    EXPECT_EQ(last_error_info().requested, 2 * kMiB);
    EXPECT_EQ(last_error_info().used, 3 * kMiB);
    EXPECT_EQ(last_error_info().limit, 4 * kMiB);
    alloc(kMiB);
    leave();
}

TEST_F(WorkspaceTest, GrowthStopsAtTheMaximum) {
    make({.initial_bytes = 2 * kMiB, .max_bytes = 7 * kMiB, .learning = PINMEM_LEARN_NONE});
    cycle(1, 7 * kMiB);
    enter();
    for (int i = 0; i < 7; ++i) alloc(kMiB);
    EXPECT_EQ(stats().spilled_bytes, 5 * kMiB);
    EXPECT_REFUSED(pinmem_workspace_alloc(space, 1), ENOMEM);
    EXPECT_CONTAINS(pinmem_last_error(), "7 MiB of 7 MiB");
    leave();
    EXPECT_EQ(charged(), 2 * kMiB);
}

TEST_F(WorkspaceTest, ItSpillsToAHeapUntilTheScopeEnds) {
    const HeapPtr heap = make_heap();
    make({.initial_bytes = 2 * kMiB,
          .max_bytes = 2 * kMiB,
          .spill = PINMEM_SPILL_HEAP,
          .heap = heap.get()});
    enter();
    alloc(2 * kMiB);
    EXPECT_EQ(pinmem_heap_usable_size(heap.get(), alloc(kMiB)), kMiB);
    cycle(2, 3 * kMiB);
    EXPECT_EQ(stats_of(heap.get()).live_bytes, kMiB);
    leave();
    EXPECT_EQ(stats_of(heap.get()).live_bytes, 0U);
    EXPECT_EQ(stats().spills, 3U);
    EXPECT_OK(pinmem_workspace_destroy(space));
}

TEST_F(WorkspaceTest, ItsOwnHeapGoesOnceTheSizeIsLearned) {
    make({.spill = PINMEM_SPILL_HEAP});
    cycle(4, 3 * kMiB);
    EXPECT_EQ(stats().held_bytes, charged());
    cycle(4, 3 * kMiB);
    EXPECT_EQ(charged(), 12 * kMiB);
}

TEST_F(WorkspaceTest, ItLearnsFromTheFirstLoopAndThenStays) {
    make({.learning = PINMEM_LEARN_FIRST_LOOP,
          .overallocation_percent = 20,
          .spill = PINMEM_SPILL_FAIL});
    enter();
    leave();
    cycle(10, kMiB);
    EXPECT_EQ(stats().size_bytes, 12 * kMiB);
    cycle(12, kMiB);
    const pinmem_workspace_stats learned = stats();
    for (int i = 0; i < 200; ++i) cycle(1, 1);
    enter();
    EXPECT_REFUSED(pinmem_workspace_alloc(space, 13 * kMiB), ENOMEM);
    leave();
    EXPECT_EQ(stats().daemon_calls, learned.daemon_calls);
    EXPECT_EQ(charged(), 12 * kMiB);
}

TEST_F(WorkspaceTest, ItLearnsOverTimeUpAtOnceAndDownSlowly) {
    make({.initial_bytes = 2 * kMiB, .learning_cycles = 5});
    cycle(20, kMiB);
    const uint64_t spills = stats().spills;
    cycle(20, kMiB);
    EXPECT_EQ(stats().spills, spills);
    for (const size_t count : {1, 1, 1, 1, 15, 1, 4, 1, 1}) cycle(count, kMiB);
    EXPECT_EQ(charged(), 20 * kMiB);
    cycle(1, kMiB);
    EXPECT_EQ(stats().size_bytes, 4 * kMiB);
    for (int i = 0; i < 6; ++i) cycle(1, 1);
    EXPECT_EQ(stats().size_bytes, 2 * kMiB);
    EXPECT_EQ(charged(), 2 * kMiB);
}

TEST_F(WorkspaceTest, ResizingNeverHoldsBothSizes) {
    make({.initial_bytes = 64 * kMiB});
    cycle(4, kQuota / 4);
    cycle(1, kQuota);
    EXPECT_EQ(stats().spills, 2U);
}

TEST_F(WorkspaceTest, ALearnedSizeThatCannotBeHadDoesNotStopTheLoop) {
    make({.initial_bytes = 2 * kMiB});
    enter();
    EXPECT_REFUSED(pinmem_workspace_alloc(space, 2 * kQuota), EDQUOT);
    leave();
    cycle(1, kMiB);
    EXPECT_EQ(stats().size_bytes, 2 * kMiB);
}

TEST_F(WorkspaceTest, AnOverallocationThatCannotBeHadLeavesWhatTheFirstLoopUsed) {
    make({.learning = PINMEM_LEARN_FIRST_LOOP,
          .overallocation_percent = 1000,
          .spill = PINMEM_SPILL_FAIL});
    cycle(2, 8 * kMiB);
    enter();
    EXPECT_NE(pinmem_workspace_alloc(space, 16 * kMiB), nullptr) << pinmem_last_error();
    leave();
    EXPECT_EQ(stats().size_bytes, 16 * kMiB);
}

TEST_F(WorkspaceTest, HeapCachesGoBackBeforeAQuotaError) {
    const HeapPtr heap = make_heap();
    pinmem_heap_free(heap.get(), pinmem_heap_alloc(heap.get(), 8 * kMiB));
    make({.initial_bytes = kQuota});
    EXPECT_EQ(stats_of(heap.get()).held_bytes, 0U);
}

TEST_F(WorkspaceTest, AKeptResultOutlivesTheWorkspace) {
    const HeapPtr heap = make_heap();
    make({});
    enter();
    void* kept = pinmem_workspace_keep(space, std::memset(alloc(5000), 9, 5000), 5000, heap.get());
    EXPECT_NE(pinmem_workspace_keep(space, nullptr, 0, heap.get()), nullptr);
    EXPECT_REFUSED(pinmem_workspace_keep(space, nullptr, 1, heap.get()), EINVAL);
    leave();
    ASSERT_OK(pinmem_workspace_destroy(space));
    ASSERT_GE(pinmem_heap_usable_size(heap.get(), kept), 5000U);
    EXPECT_TRUE(all_bytes_are(kept, 5000, 9));
}

TEST_F(WorkspaceTest, DestroyRefusesAnOpenScopeAndThenRefundsAll) {
    get("other", {.initial_bytes = 2 * kMiB});
    make({.initial_bytes = 4 * kMiB});
    enter();
    EXPECT_EQ(pinmem_workspace_destroy(space), -EBUSY);
    EXPECT_EQ(pinmem_workspace_destroy_all(), -EBUSY);
    EXPECT_EQ(charged(), 6 * kMiB);
    leave();
    ASSERT_OK(pinmem_workspace_destroy_all());
    EXPECT_EQ(charged(), 0U);
    EXPECT_EQ(pinmem_workspace_find("other"), nullptr);
    make({.initial_bytes = kQuota});
}

TEST_F(WorkspaceTest, UsageIsFlatOverAThousandLives) {
    pinmem_stats seen{.struct_size = sizeof seen};
    size_t fds = 0;
    for (int life = 0; life < 1000; ++life) {
        make({.initial_bytes = life % 2 == 0 ? 2 * kMiB : 0});
        cycle(2, kMiB);
        ASSERT_OK(pinmem_get_stats(client, &seen));
        ASSERT_EQ(seen.process_bytes, 2 * kMiB);
        ASSERT_OK(life % 3 == 0 ? pinmem_workspace_destroy_all() : pinmem_workspace_destroy(space));
        ASSERT_OK(pinmem_get_stats(client, &seen));
        ASSERT_EQ(seen.process_bytes, 0U);
        if (life == 0) fds = count_fds(getpid());
    }
    EXPECT_EQ(count_fds(getpid()), fds);
}

TEST_F(WorkspaceTest, ACycleWaitsForTheLastOnItsBuffer) {
    make({.initial_bytes = 2 * kMiB, .buffers = 2});
    const ManualFence first(true);
    const ManualFence second(true);
    void* one = cycle(1, kMiB, first.get());
    EXPECT_NE(cycle(1, kMiB, second.get()), one);
    EXPECT_EQ(first.waits(), 0);
    EXPECT_EQ(cycle(1, kMiB), one);
    EXPECT_EQ(first.waits(), 1);
    EXPECT_EQ(second.waits(), 0);
    ASSERT_OK(pinmem_workspace_destroy(space));
    EXPECT_EQ(second.waits(), 1);
}

TEST_F(WorkspaceTest, AFenceKeepsInnerScopesAndSpills) {
    make({.initial_bytes = 2 * kMiB, .learning = PINMEM_LEARN_NONE});
    const ManualFence inner(true);
    const ManualFence last(true);
    enter();
    void* block = cycle(1, 100, inner.get());
    EXPECT_EQ(inner.waits(), 0);
    EXPECT_EQ(alloc(100), block);
    EXPECT_EQ(inner.waits(), 1);
    cycle(1, 4 * kMiB, last.get());
    leave();
    EXPECT_EQ(charged(), 6 * kMiB);
    cycle(1, 1);
    EXPECT_EQ(last.waits(), 1);
    EXPECT_EQ(charged(), 2 * kMiB);
}

TEST_F(WorkspaceTest, AFailedFenceIsReportedAndItsMemoryReplaced) {
    make({.initial_bytes = 2 * kMiB});
    ManualFence fence;
    cycle(1, 100, fence.get());
    fence.complete(-EIO);
    EXPECT_EQ(pinmem_workspace_enter(space), -EIO);
    EXPECT_EQ(charged(), 0U);
    cycle(1, 100);
}

TEST_F(WorkspaceTest, BlocksNeverSpanARegistration) {
    LimitedPinner pinner{.largest = 4 * kMiB};
    reconnect(pinner.options());
    make({.initial_bytes = 8 * kMiB});
    enter();
    const uintptr_t first = address_of(alloc(3 * kMiB));
    EXPECT_EQ(address_of(alloc(2 * kMiB)), first + 4 * kMiB);
    EXPECT_REFUSED(pinmem_workspace_alloc(space, 6 * kMiB), E2BIG);
    leave();
    EXPECT_OK(pinmem_workspace_destroy(space));
}

TEST_F(WorkspaceTest, AForkedChildGetsItsOwn) {
    make({.initial_bytes = 2 * kMiB});
    enter();
    void* block = std::memset(alloc(100), 1, 100);
    EXPECT_EQ(in_child([&] {
                  EXPECT_REFUSED(pinmem_workspace_alloc(space, 1), EPERM);
                  EXPECT_EQ(pinmem_workspace_current(), nullptr);
                  make({});
                  cycle(1, 100);
                  EXPECT_OK(pinmem_workspace_destroy_all());
              }),
              0);
    EXPECT_TRUE(all_bytes_are(block, 100, 1));
    leave();
}

}  // namespace
}  // namespace pinmem::test
