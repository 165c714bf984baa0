#include <algorithm>
#include <map>
#include <random>
#include <vector>

#include "tests/integration/allocators/fixture.hpp"

namespace pinmem::test {
namespace {

class HeapTest : public AllocatorTest {
protected:
    void remake(const pinmem_heap_options& options) {
        owned = make_heap(options);
        heap = owned.get();
    }
    void* alloc(size_t bytes) const {
        void* block = pinmem_heap_alloc(heap, bytes);
        if (block == nullptr) give_up(pinmem_last_error());
        return block;
    }
    void free(void* block) const { pinmem_heap_free(heap, block); }
    size_t usable(const void* block) const { return pinmem_heap_usable_size(heap, block); }
    pinmem_heap_stats stats() const { return stats_of(heap); }

    LimitedPinner pinner;
    HeapPtr owned = make_heap();
    pinmem_heap* heap = owned.get();
};

TEST_F(HeapTest, BlocksLieInASliceOfTheDaemon) {
    void* block = alloc(100);
    const pinmem_slice* slice = pinmem_heap_slice_of(heap, block);
    pinmem_slice_info info{.struct_size = sizeof info};
    ASSERT_OK(pinmem_slice_get_info(slice, &info));
    EXPECT_NE(info.id, 0U);
    EXPECT_LT(address_of(block) - address_of(pinmem_slice_data(slice)), info.size);
    EXPECT_EQ(charged(), 2 * kMiB);
    EXPECT_EQ(stats().fallback_bytes, 0U);
}

TEST_F(HeapTest, WasteIsAtMostAnEighthAndUnderAPage) {
    for (size_t bytes = 1; bytes < 6 * kMiB; bytes += bytes < 70'000 ? 1 : bytes / 97) {
        void* block = alloc(bytes);
        const size_t waste = usable(block) - bytes;
        ASSERT_LE(waste, std::max<size_t>(15, bytes / 8)) << bytes;
        ASSERT_LT(waste, 4096U) << bytes;
        ASSERT_EQ(address_of(block) % 16, 0U);
        free(block);
    }
}

TEST_F(HeapTest, BlocksArePackedWithoutGaps) {
    for (const size_t bytes : {size_t{80}, size_t{1152}, 36 * kKiB, 1028 * kKiB}) {
        remake({.max_bytes = 16 * kMiB, .slice_bytes = 16 * kMiB});
        size_t count = 0;
        while (pinmem_heap_alloc(heap, bytes) != nullptr) ++count;
        EXPECT_GT((count + 1) * bytes + 36 * kKiB, 16 * kMiB) << bytes;
    }
}

TEST_F(HeapTest, ZeroBytesGivesUniqueBlocksAndNullIsIgnored) {
    EXPECT_NE(alloc(0), alloc(0));
    free(nullptr);
    EXPECT_OK(pinmem_heap_free_after(heap, nullptr, nullptr));
    pinmem_heap_destroy(nullptr);
    EXPECT_EQ(stats().bad_frees, 0U);
}

TEST_F(HeapTest, EveryAlignmentIsHonoured) {
    for (size_t alignment = 1; alignment <= 8 * kMiB; alignment *= 2) {
        for (const size_t bytes : {0, 1, 100, 4097, 50'000, 300'000}) {
            void* first = pinmem_heap_alloc_aligned(heap, bytes, alignment);
            void* second = pinmem_heap_alloc_aligned(heap, bytes, alignment);
            ASSERT_TRUE(first != nullptr && second != nullptr) << pinmem_last_error();
            EXPECT_EQ((address_of(first) | address_of(second)) % alignment, 0U);
            EXPECT_GE(usable(second), bytes);
            free(first);
            free(second);
        }
    }
    for (const uint32_t alignment : {512, 65536}) {
        remake({.alignment = alignment});
        for (const size_t bytes : {1, 700, 700, 9000}) {
            EXPECT_EQ(address_of(alloc(bytes)) % alignment, 0U);
            EXPECT_EQ(address_of(pinmem_heap_realloc(heap, alloc(1), bytes)) % alignment, 0U);
        }
    }
}

TEST_F(HeapTest, ImpossibleRequestsAreRefused) {
    EXPECT_REFUSED(pinmem_heap_alloc(heap, SIZE_MAX), ENOMEM);
    EXPECT_REFUSED(pinmem_heap_alloc_aligned(heap, SIZE_MAX - 100, 4096), ENOMEM);
    EXPECT_REFUSED(pinmem_heap_calloc(heap, SIZE_MAX / 2 + 2, 2), ENOMEM);
    EXPECT_REFUSED(pinmem_heap_alloc_aligned(heap, 8, 48), EINVAL);
    EXPECT_CONTAINS(pinmem_last_error(), "power of two");
    EXPECT_REFUSED(pinmem_heap_alloc_aligned(heap, 8, 0), EINVAL);
    EXPECT_REFUSED(pinmem_heap_alloc(nullptr, 8), EINVAL);
}

TEST_F(HeapTest, BadOptionsAreRefused) {
    const pinmem_acquire_options named{.struct_size = sizeof named, .name = "shared"};
    for (pinmem_heap_options options : {pinmem_heap_options{.flags = 1},
                                        {.alignment = 24},
                                        {.initial_bytes = 4 * kMiB, .max_bytes = 2 * kMiB},
                                        {.acquire = &named}}) {
        options.struct_size = sizeof options;
        pinmem_heap* made = nullptr;
        EXPECT_EQ(pinmem_heap_create(client, &options, &made), -EINVAL);
        EXPECT_EQ(made, nullptr);
    }
}

TEST_F(HeapTest, CallocZeroesWhatWasUsedBefore) {
    remake({.initial_bytes = 16 * kMiB});
    for (const size_t bytes : {size_t{100}, 20 * kKiB, kMiB, 3 * kMiB}) {
        void* dirty = std::memset(alloc(bytes), 0xff, bytes);
        free(dirty);
        // A large one is partly on used pages and partly on new ones.
        const size_t wanted = bytes < kMiB ? bytes : 2 * bytes;
        void* zeroed = pinmem_heap_calloc(heap, wanted / 4, 4);
        EXPECT_EQ(zeroed, dirty);
        EXPECT_TRUE(all_bytes_are(zeroed, wanted, 0)) << bytes;
        free(zeroed);
    }
}

TEST_F(HeapTest, LargeBlocksResizeInPlace) {
    remake({.initial_bytes = 8 * kMiB});
    void* block = alloc(kMiB);
    EXPECT_EQ(pinmem_heap_realloc(heap, block, 7 * kMiB), block);
    EXPECT_EQ(usable(block), 7 * kMiB);
    std::memset(block, 1, 7 * kMiB);
    EXPECT_EQ(pinmem_heap_realloc(heap, block, 2 * kMiB), block);
    EXPECT_EQ(stats().live_bytes, 2 * kMiB);
    EXPECT_TRUE(all_bytes_are(pinmem_heap_calloc(heap, 6, kMiB), 6 * kMiB, 0));
    EXPECT_EQ(stats().daemon_calls, 1U);
}

TEST_F(HeapTest, FailedReallocLeavesTheBlockIntact) {
    for (const size_t bytes : {size_t{100}, kMiB}) {
        void* block = std::memset(alloc(bytes), 7, bytes);
        EXPECT_REFUSED(pinmem_heap_realloc(heap, block, kQuota + kMiB), EDQUOT);
        EXPECT_REFUSED(pinmem_heap_realloc(heap, block, SIZE_MAX), ENOMEM);
        EXPECT_GE(usable(block), bytes);
        EXPECT_TRUE(all_bytes_are(block, bytes, 7));
    }
}

TEST_F(HeapTest, ShrinkingWorksInAFullHeap) {
    remake({.max_bytes = 2 * kMiB});
    void* block = alloc(2 * kMiB);
    EXPECT_EQ(pinmem_heap_realloc(heap, block, 0), block);
    EXPECT_EQ(usable(block), 4096U);
}

// Every block is filled to its usable size, so any metadata in the pinned pages would be ruined.
TEST_F(HeapTest, RandomOperationsMatchAModel) {
    remake({.cache_bytes = 4 * kMiB, .thread_cache_bytes = 256 * kKiB});
    std::mt19937 random(5);
    std::map<uintptr_t, size_t> extents;
    std::vector<void*> slots(300);
    uint64_t live = 0;
    for (int step = 0; step < 6000; ++step) {
        const size_t slot = random() % slots.size();
        const auto mark = static_cast<int>(slot % 255 + 1);
        const size_t bytes = random() % (size_t{2} << random() % 20);
        void*& block = slots[slot];
        const size_t before = usable(block);
        ASSERT_TRUE(all_bytes_are(block, before, mark));
        extents.erase(address_of(block));
        live -= before;

        const unsigned choice = random() % 4;
        if (choice != 0) free(block);
        if (choice == 0) block = pinmem_heap_realloc(heap, block, bytes);
        if (choice == 1) block = pinmem_heap_calloc(heap, 1, bytes);
        if (choice == 2) block = pinmem_heap_alloc_aligned(heap, bytes, 1U << random() % 16);
        if (choice == 3) block = pinmem_heap_alloc(heap, bytes);
        ASSERT_NE(block, nullptr) << pinmem_last_error();
        ASSERT_TRUE(choice != 0 || all_bytes_are(block, std::min(before, bytes), mark));
        ASSERT_TRUE(choice != 1 || all_bytes_are(block, bytes, 0));

        const size_t after = usable(block);
        ASSERT_GE(after, bytes);
        const auto next = extents.lower_bound(address_of(block));
        ASSERT_TRUE(next == extents.end() || address_of(block) + after <= next->first);
        ASSERT_TRUE(next == extents.begin() || std::prev(next)->second <= address_of(block));
        extents[address_of(block)] = address_of(block) + after;
        std::memset(block, mark, after);
        live += after;

        if (step % 1000 == 0) pinmem_heap_trim(heap);
        const pinmem_heap_stats now = stats();
        ASSERT_EQ(now.live_bytes, live);
        ASSERT_LE(now.thread_cache_bytes, 256 * kKiB);
        ASSERT_LE(now.cached_bytes, 4 * kMiB);
    }
    for (void* block : slots) free(block);
    ASSERT_OK(pinmem_heap_trim(heap));
    EXPECT_EQ(charged(), 0U);
    EXPECT_EQ(stats().bad_frees, 0U);
}

TEST_F(HeapTest, BadFreesAreReportedAndHarmless) {
    std::vector<const void*> reported;
    remake({.on_bad_free =
                [](void* user, const void* block, const char* message) {
                    EXPECT_CONTAINS(message, "double or foreign free");
                    static_cast<std::vector<const void*>*>(user)->push_back(block);
                },
            .user = &reported});
    const HeapPtr other = make_heap();
    auto* small = static_cast<char*>(alloc(48));
    auto* large = static_cast<char*>(alloc(kMiB));
    void* freed_small = alloc(48);
    void* freed_large = alloc(300 * kKiB);
    free(freed_small);
    free(freed_large);
    const uint64_t live = stats().live_bytes;

    const std::vector<const void*> bad{
        freed_small,
        freed_large,
        small + 16,
        small + 4800,  // a block of the same span that was never handed out
        large + 16,
        large + 8192,
        &reported,
        pinmem_heap_alloc(other.get(), 48),
        reinterpret_cast<void*>(address_of(small) | uintptr_t{1} << 60),
        reinterpret_cast<void*>(UINTPTR_MAX)};
    for (const void* block : bad) {
        EXPECT_EQ(usable(block), 0U);
        EXPECT_EQ(pinmem_heap_slice_of(heap, block), nullptr);
        free(const_cast<void*>(block));
    }
    EXPECT_EQ(reported, bad);
    EXPECT_CONTAINS(pinmem_last_error(), "0xffffffffffffffff");
    EXPECT_REFUSED(pinmem_heap_realloc(heap, freed_small, 10), EINVAL);
    EXPECT_EQ(pinmem_heap_free_after(heap, freed_small, nullptr), -EINVAL);
    EXPECT_EQ(stats().bad_frees, bad.size() + 2);
    EXPECT_EQ(stats().live_bytes, live);
    EXPECT_NE(alloc(48), alloc(48));
}

TEST_F(HeapTest, ASteadyLoopMakesNoDaemonCall) {
    const auto loop = [&] {
        std::vector<void*> blocks;
        for (size_t bytes = 64; bytes <= 4 * kMiB; bytes *= 2) blocks.push_back(alloc(bytes));
        for (void* block : blocks) free(block);
    };
    loop();
    const pinmem_heap_stats warm = stats();
    EXPECT_GT(warm.daemon_calls, 0U);
    for (int i = 0; i < 1000; ++i) loop();
    EXPECT_EQ(stats().daemon_calls, warm.daemon_calls);
    EXPECT_EQ(stats().lock_waits, 0U);
}

TEST_F(HeapTest, TheCacheIsBoundedAndTrimReturnsTheRest) {
    remake({.cache_bytes = 16 * kMiB});
    std::vector<void*> blocks(4);
    for (void*& block : blocks) block = alloc(8 * kMiB);
    void* small = alloc(10);
    const uint64_t peak = charged();
    for (void* block : blocks) free(block);
    EXPECT_GE(stats().cached_bytes, 8 * kMiB);
    EXPECT_LE(stats().cached_bytes, 16 * kMiB);

    free(small);
    ASSERT_OK(pinmem_heap_trim(heap));
    EXPECT_EQ(charged(), 0U);
    EXPECT_EQ(stats().held_bytes, 0U);
    EXPECT_EQ(stats().slices, 0U);
    EXPECT_EQ(stats().peak_bytes, peak);
}

TEST_F(HeapTest, TheInitialSliceStaysUntilATrim) {
    remake({.initial_bytes = 8 * kMiB, .cache_bytes = 1});
    free(alloc(kMiB));
    free(alloc(10 * kMiB));
    EXPECT_EQ(charged(), 8 * kMiB);
    ASSERT_OK(pinmem_heap_trim(heap));
    EXPECT_EQ(charged(), 0U);
}

TEST_F(HeapTest, ASmallBlockDoesNotKeepAHugeSliceAlive) {
    void* huge = alloc(80 * kMiB + 1);
    EXPECT_EQ(usable(huge), 80 * kMiB + 4096);
    alloc(100);
    free(huge);
    alloc(3 * kMiB);
    const uint64_t before = charged();
    ASSERT_OK(pinmem_heap_trim(heap));
    EXPECT_EQ(charged(), before - 82 * kMiB);
}

TEST_F(HeapTest, TheWholeQuotaCanBeUsed) {
    alloc(kQuota - kMiB);
    alloc(kMiB - 4096);
    alloc(16);
    EXPECT_EQ(charged(), kQuota);
    EXPECT_REFUSED(pinmem_heap_alloc(heap, 5000), EDQUOT);
    EXPECT_CONTAINS(pinmem_last_error(), "128 MiB");
    EXPECT_EQ(last_error_info().limit, kQuota);
}

TEST_F(HeapTest, CachesGoBackBeforeAQuotaError) {
    const HeapPtr other = make_heap();
    pinmem_heap_free(other.get(), pinmem_heap_alloc(other.get(), 100));
    free(alloc(100));
    free(alloc(60 * kMiB));
    EXPECT_GT(charged(), 60 * kMiB);
    EXPECT_NE(pinmem_heap_alloc(heap, kQuota), nullptr) << pinmem_last_error();
}

TEST_F(HeapTest, ItsOwnLimitGivesTheFigures) {
    remake({.max_bytes = 8 * kMiB});
    alloc(6 * kMiB);
    EXPECT_REFUSED(pinmem_heap_alloc(heap, 4 * kMiB), ENOMEM);
    EXPECT_CONTAINS(pinmem_last_error(), "holds 6 MiB of 8 MiB and needs a slice of 4 MiB");
    EXPECT_EQ(last_error_info().used, 6 * kMiB);

    remake({.max_bytes = 3 * kMiB});
    EXPECT_REFUSED(pinmem_heap_alloc(heap, 3 * kMiB), ENOMEM);
    EXPECT_CONTAINS(pinmem_last_error(), "needs a slice of 4 MiB");
    EXPECT_EQ(charged(), 0U);
}

TEST_F(HeapTest, AtItsMaximumItGivesUpSlicesOnlyIfThatHelps) {
    remake({.initial_bytes = 4 * kMiB, .max_bytes = 10 * kMiB});
    EXPECT_REFUSED(pinmem_heap_alloc(heap, 11 * kMiB), ENOMEM);
    EXPECT_EQ(charged(), 4 * kMiB);

    void* other = alloc(6 * kMiB);
    EXPECT_REFUSED(pinmem_heap_alloc(heap, 5 * kMiB), ENOMEM);
    EXPECT_EQ(charged(), 10 * kMiB);
    EXPECT_EQ(stats_of(heap).daemon_calls, 2U);

    free(other);
    EXPECT_NE(pinmem_heap_alloc(heap, 10 * kMiB), nullptr) << pinmem_last_error();
}

TEST_F(HeapTest, ItOutlivesADisconnect) {
    void* before = std::memset(alloc(100), 3, 100);
    pinmem_disconnect(std::exchange(client, nullptr));
    std::memset(alloc(8 * kMiB), 4, 8 * kMiB);
    EXPECT_TRUE(all_bytes_are(before, 100, 3));
}

TEST_F(HeapTest, AForkedChildCannotAllocateAndFreesNothing) {
    void* block = std::memset(alloc(100), 1, 100);
    free(alloc(100));
    EXPECT_EQ(in_child([&] {
                  EXPECT_REFUSED(pinmem_heap_alloc(heap, 100), EPERM);
                  EXPECT_CONTAINS(pinmem_last_error(), "fork");
                  EXPECT_REFUSED(pinmem_heap_realloc(heap, block, 100), EPERM);
                  EXPECT_EQ(pinmem_heap_trim(heap), -EPERM);
                  free(block);
                  EXPECT_EQ(usable(block), 112U);
                  std::memset(block, 2, 100);
                  EXPECT_NE(pinmem_heap_alloc(make_heap().get(), 100), nullptr);
              }),
              0);
    EXPECT_TRUE(all_bytes_are(block, 100, 2));
}

TEST_F(HeapTest, AChildThatDestroysItsCopyEndsItsHold) {
    alloc(100);
    Child child([&](Link& parent) {
        owned.reset();
        parent.meet_and_stay();
    });
    child.meet();
    owned.reset();
    EXPECT_EQ(charged(), 0U);
}

TEST_F(HeapTest, TheInterruptCallbackMayUseTheHeapThatWaits) {
    static pinmem_heap* waiting = nullptr;
    static void* inner = nullptr;
    reconnect({.interrupted = [](void*) {
        if (pinmem_heap* same = std::exchange(waiting, nullptr)) {
            shared_daemon().process().signal(SIGCONT);
            inner = pinmem_heap_alloc(same, 4 * kMiB);
            EXPECT_OK(pinmem_heap_trim(same));
        }
        return 0;
    }});
    remake({});
    waiting = heap;
    shared_daemon().process().suspend();
    void* outer = alloc(4 * kMiB);
    EXPECT_EQ(usable(inner), 4 * kMiB);
    EXPECT_NE(outer, inner);
    EXPECT_EQ(stats().held_bytes, charged());
}

TEST_F(HeapTest, TheInterruptCallbackIsRefusedRatherThanWaitUnderTheHeapsLock) {
    static pinmem_heap* waiting = nullptr;
    static int refusal = 0;
    reconnect({.interrupted = [](void*) {
        if (pinmem_heap* same = std::exchange(waiting, nullptr)) {
            shared_daemon().process().signal(SIGCONT);
            refusal = pinmem_heap_alloc(same, kQuota) == nullptr ? errno : 0;
        }
        return 0;
    }});
    const pinmem_acquire_options patient{.struct_size = sizeof patient, .timeout_ms = 20'000};
    remake({.acquire = &patient});
    waiting = heap;
    shared_daemon().process().suspend();
    EXPECT_EQ(usable(alloc(4 * kMiB)), 4 * kMiB);
    EXPECT_EQ(refusal, EDQUOT);
}

TEST_F(HeapTest, AFallbackIsReported) {
    const std::string nobody = shared_daemon().dir() / "nobody";
    reconnect({.socket_path = nobody.c_str(), .fallback = PINMEM_FALLBACK_PAGEABLE});
    remake({});
    EXPECT_EQ(address_of(pinmem_heap_alloc_aligned(heap, 2 * kMiB, kMiB)) % kMiB, 0U);
    EXPECT_GE(stats().fallback_bytes, 2 * kMiB);
    EXPECT_EQ(stats().fallback_bytes, stats().held_bytes);
}

TEST_F(HeapTest, BlocksNeverSpanARegistration) {
    pinner.largest = 4 * kMiB;
    reconnect(pinner.options());
    remake({.slice_bytes = 16 * kMiB});
    for (int round = 0; round < 2; ++round) {
        std::vector<void*> blocks;
        for (size_t bytes = 1000; bytes < 2 * kMiB; bytes += bytes / 16) {
            blocks.push_back(pinmem_heap_realloc(heap, alloc(bytes / 2), bytes));
            const pinmem_slice* slice = pinmem_heap_slice_of(heap, blocks.back());
            ASSERT_GT(pinmem_slice_registrations(slice, nullptr, 0), 1U);
            ASSERT_TRUE(within_one_registration(slice, blocks.back(), bytes)) << bytes;
        }
        for (void* block : blocks) free(block);
    }
    EXPECT_REFUSED(pinmem_heap_alloc(heap, 5 * kMiB), E2BIG);
    EXPECT_EQ(stats().registered_bytes, pinner.pinned);
    owned.reset();
    EXPECT_EQ(pinner.pinned, 0U);
}

TEST_F(HeapTest, ALateRegistrationThatCutsABlockIsReported) {
    pinner.largest = 4 * kMiB;
    reconnect(pinner.options());
    const pinmem_acquire_options off{.struct_size = sizeof off,
                                     .registration = PINMEM_REGISTER_OFF};
    remake({.initial_bytes = 16 * kMiB, .acquire = &off});
    void* across = alloc(6 * kMiB);
    const pinmem_slice* cut = pinmem_heap_slice_of(heap, across);
    EXPECT_EQ(pinmem_heap_register(heap), -E2BIG);
    free(across);
    EXPECT_NE(pinmem_heap_slice_of(heap, alloc(kMiB)), cut);
}

}  // namespace
}  // namespace pinmem::test
