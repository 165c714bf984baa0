// What a heap holds against what is live in it.
#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "tests/integration/allocators/fixture.hpp"

namespace pinmem::test {
namespace {

class HeapSlicesTest : public AllocatorTest {
protected:
    void* alloc(size_t bytes) const {
        void* block = pinmem_heap_alloc(heap.get(), bytes);
        if (block == nullptr) give_up("allocating ", bytes, " bytes: ", pinmem_last_error());
        return block;
    }
    void free(void* block) const { pinmem_heap_free(heap.get(), block); }
    pinmem_heap_stats stats() const { return stats_of(heap.get()); }
    uint64_t held_after_trim() const {
        must_succeed(pinmem_heap_trim(heap.get()));
        return stats().held_bytes;
    }
    void keep_small_blocks_between_large_ones(size_t first_mib, size_t last_mib, size_t stride) {
        for (size_t n = first_mib; n <= last_mib; n += stride) {
            void* large = alloc(n * kMiB);
            alloc(64 * kKiB);
            free(large);
        }
    }

    HeapPtr heap = make_heap();
};

TEST_F(HeapSlicesTest, SmallBlocksDoNotKeepTheSlicesOfEverLargerOnes) {
    keep_small_blocks_between_large_ones(25, 100, 15);
    EXPECT_EQ(held_after_trim(), 2 * kMiB);
}

TEST_F(HeapSlicesTest, NorDoTheyInAHeapWithAMaximum) {
    heap = make_heap({.max_bytes = 16 * kMiB});
    free(alloc(16 * kMiB));
    keep_small_blocks_between_large_ones(3, 13, 2);
    EXPECT_EQ(held_after_trim(), 2 * kMiB);
}

TEST_F(HeapSlicesTest, SmallBlocksStayOutOfTheGapsBesideLargerOnes) {
    std::vector<void*> large(16);
    for (void*& block : large) {
        block = alloc(1900 * kKiB);
        alloc(100 * kKiB);
    }
    for (void* block : large) free(block);
    EXPECT_LE(held_after_trim(), 4 * kMiB);
}

TEST_F(HeapSlicesTest, BuffersFreedAtRandomGiveTheirSlicesBack) {
    std::mt19937 random(1);
    std::vector<void*> blocks(30);
    for (size_t i = 0; i < blocks.size(); ++i) {
        blocks[i] = alloc(static_cast<size_t>(std::exp2(18 + (static_cast<double>(i) / 5))));
    }
    std::ranges::shuffle(blocks, random);
    for (size_t i = 0; i < 24; ++i) free(blocks[i]);
    // Each survivor keeps no more than its own size in whole slices.
    uint64_t rounded = 0;
    for (size_t i = 24; i < blocks.size(); ++i) {
        rounded += round_up(pinmem_heap_usable_size(heap.get(), blocks[i]), 2 * kMiB);
    }
    EXPECT_LE(held_after_trim(), rounded);
}

TEST_F(HeapSlicesTest, ABlockThatShrinksToASliverLeavesItsSlice) {
    ASSERT_NE(pinmem_heap_realloc(heap.get(), alloc(20 * kMiB), kMiB), nullptr);
    EXPECT_EQ(held_after_trim(), 2 * kMiB);
}

TEST_F(HeapSlicesTest, BlocksOfAnAwkwardSizeShareSlices) {
    for (int i = 0; i < 24; ++i) alloc(2 * kMiB + 4096);
    EXPECT_LE(stats().held_bytes, stats().live_bytes * 3 / 2);
}

TEST_F(HeapSlicesTest, SlicesGrowWithTheirNumber) {
    while (stats().held_bytes < 64 * kMiB) alloc(256 * kKiB);
    EXPECT_LT(stats().slices, 32U);
}

TEST_F(HeapSlicesTest, ABlockThatGrowsBitByBitSeldomMoves) {
    void* block = nullptr;
    int moves = 0;
    for (size_t bytes = kMiB; bytes <= 24 * kMiB; bytes += kMiB) {
        void* grown = pinmem_heap_realloc(heap.get(), block, bytes);
        ASSERT_NE(grown, nullptr) << pinmem_last_error();
        moves += std::exchange(block, grown) != grown ? 1 : 0;
    }
    EXPECT_LE(moves, 6);
}

TEST_F(HeapSlicesTest, InAFullPoolAnUnusedSliceServesAnyBlock) {
    const Daemon small({.config = pool_toml("8M")});
    const std::string socket = small.socket();
    reconnect({.socket_path = socket.c_str()});
    heap = make_heap();
    void* large = alloc(8 * kMiB);
    free(large);
    EXPECT_EQ(alloc(100), large);
    EXPECT_EQ(stats().held_bytes, 8 * kMiB);

    const uint64_t calls = stats().daemon_calls;
    alloc(3 * kMiB);
    EXPECT_EQ(stats().daemon_calls, calls);
    heap.reset();
}

}  // namespace
}  // namespace pinmem::test
