#include <thread>

#include "tests/integration/allocators/fixture.hpp"

namespace pinmem::test {
namespace {

using FenceTest = AllocatorTest;

TEST_F(FenceTest, ItsFirstOutcomeIsFinal) {
    ManualFence fence;
    EXPECT_EQ(pinmem_fence_query(fence.get()), -EAGAIN);
    EXPECT_EQ(pinmem_fence_wait(fence.get(), 2), -ETIMEDOUT);
    fence.complete();
    EXPECT_OK(pinmem_fence_wait(fence.get(), PINMEM_WAIT_FOREVER));
    const int queries = fence.queries();
    fence.complete(-EIO);
    EXPECT_OK(pinmem_fence_query(fence.get()));
    EXPECT_EQ(fence.queries(), queries);
    EXPECT_OK(pinmem_fence_query(nullptr));
}

TEST_F(FenceTest, OnlyAnEndlessWaitBlocksInTheCallback) {
    const ManualFence fence(true);
    EXPECT_EQ(pinmem_fence_wait(fence.get(), 1), -ETIMEDOUT);
    EXPECT_OK(pinmem_fence_wait(fence.get(), PINMEM_WAIT_FOREVER));
    EXPECT_EQ(fence.waits(), 1);
}

TEST_F(FenceTest, ACallbackThatReturnsTrueFailsIt) {
    ManualFence fence;
    fence.complete(1);
    EXPECT_EQ(pinmem_fence_query(fence.get()), -EINVAL);
    EXPECT_CONTAINS(pinmem_last_error(), "returned 1");
}

TEST_F(FenceTest, BadOptionsAreRefused) {
    const pinmem_fence_fn done = [](void*) { return 0; };
    int event = 0;
    for (pinmem_fence_options options : {pinmem_fence_options{},
                                         {.wait = done},
                                         {.event = &event, .query = done},
                                         {.flags = 1, .query = done},
                                         {.driver = PINMEM_DRIVER_HOOKS, .event = &event}}) {
        options.struct_size = sizeof options;
        pinmem_fence* fence = nullptr;
        EXPECT_EQ(pinmem_fence_create(&options, &fence), -EINVAL);
        EXPECT_EQ(fence, nullptr);
    }
}

TEST_F(FenceTest, AHeapReusesBlocksOnlyAfterIt) {
    const HeapPtr heap = make_heap();
    ManualFence fence;
    void* small = pinmem_heap_alloc(heap.get(), 64 * kKiB);
    void* large = pinmem_heap_alloc(heap.get(), 4 * kMiB);
    ASSERT_OK(pinmem_heap_free_after(heap.get(), small, fence.get()));
    ASSERT_OK(pinmem_heap_free_after(heap.get(), large, fence.get()));
    EXPECT_EQ(pinmem_heap_free_after(heap.get(), small, fence.get()), -EINVAL);
    fence.release();

    ASSERT_OK(pinmem_heap_trim(heap.get()));
    EXPECT_EQ(stats_of(heap.get()).deferred_bytes, 4 * kMiB + 64 * kKiB);
    EXPECT_EQ(stats_of(heap.get()).live_bytes, 0U);
    EXPECT_NE(pinmem_heap_alloc(heap.get(), 64 * kKiB), small);
    EXPECT_NE(pinmem_heap_alloc(heap.get(), 4 * kMiB), large);
    EXPECT_EQ(fence.destructions(), 0);

    fence.complete();
    EXPECT_EQ(pinmem_heap_alloc(heap.get(), 4 * kMiB), large);
    EXPECT_EQ(stats_of(heap.get()).deferred_bytes, 0U);
    EXPECT_EQ(fence.destructions(), 1);
}

TEST_F(FenceTest, APendingFenceDoesNotHoldUpALaterOne) {
    const HeapPtr heap = make_heap({.max_bytes = 2 * kMiB});
    const ManualFence slow(true);
    ManualFence fast;
    void* first = pinmem_heap_alloc(heap.get(), kMiB);
    void* second = pinmem_heap_alloc(heap.get(), kMiB);
    ASSERT_OK(pinmem_heap_free_after(heap.get(), first, slow.get()));
    ASSERT_OK(pinmem_heap_free_after(heap.get(), second, fast.get()));
    fast.complete();
    EXPECT_EQ(pinmem_heap_alloc(heap.get(), kMiB), second);
}

TEST_F(FenceTest, AFullHeapWaitsForIt) {
    const HeapPtr heap = make_heap({.max_bytes = 2 * kMiB, .fence_wait_ms = PINMEM_WAIT_FOREVER});
    ManualFence fence;
    void* block = pinmem_heap_alloc(heap.get(), 2 * kMiB);
    ASSERT_OK(pinmem_heap_free_after(heap.get(), block, fence.get()));
    const std::jthread device([&] {
        EXPECT_EVENTUALLY(fence.queries() > 5);
        fence.complete();
    });
    EXPECT_EQ(pinmem_heap_alloc(heap.get(), 2 * kMiB), block);
}

TEST_F(FenceTest, ThatWaitIsBoundedButDestroyIsNot) {
    HeapPtr heap = make_heap({.fence_wait_ms = 5});
    const ManualFence fence(true);
    ASSERT_OK(
        pinmem_heap_free_after(heap.get(), pinmem_heap_alloc(heap.get(), kQuota), fence.get()));
    EXPECT_REFUSED(pinmem_heap_alloc(heap.get(), kMiB), EDQUOT);
    EXPECT_CONTAINS(pinmem_last_error(), "128 MiB of the heap still waits for fences");
    EXPECT_EQ(last_error_info().limit, kQuota);
    heap.reset();
    EXPECT_EQ(fence.waits(), 1);
}

TEST_F(FenceTest, AWaitForTheDaemonStillNoticesIt) {
    const pinmem_acquire_options patient{.struct_size = sizeof patient, .timeout_ms = 20'000};
    const HeapPtr heap = make_heap({.acquire = &patient, .fence_wait_ms = 1});
    ManualFence fence;
    void* block = pinmem_heap_alloc(heap.get(), kQuota);
    ASSERT_OK(pinmem_heap_free_after(heap.get(), block, fence.get()));
    const std::jthread device([&] {
        // The first acquire, four refusals, and then the one that waits.
        EXPECT_EVENTUALLY(stats_of(heap.get()).daemon_calls >= 6);
        fence.complete();
    });
    EXPECT_EQ(pinmem_heap_alloc(heap.get(), kQuota), block) << pinmem_last_error();
}

TEST_F(FenceTest, AHeapNeverReusesABlockBehindAFailedOne) {
    const HeapPtr heap = make_heap({.max_bytes = 2 * kMiB});
    ManualFence fence;
    ASSERT_OK(
        pinmem_heap_free_after(heap.get(), pinmem_heap_alloc(heap.get(), 2 * kMiB), fence.get()));
    fence.complete(-EIO);
    EXPECT_REFUSED(pinmem_heap_alloc(heap.get(), 1), ENOMEM);
    EXPECT_EQ(stats_of(heap.get()).deferred_bytes, 2 * kMiB);
}

}  // namespace
}  // namespace pinmem::test
