#include <list>
#include <map>
#include <numeric>
#include <pinmem/pinmem.hpp>
#include <thread>
#include <vector>

#include "tests/integration/allocators/fixture.hpp"

namespace pinmem::test {
namespace {

class CppTest : public AllocatorTest {
protected:
    const std::string socket = shared_daemon().socket();
    const Client connection{{.socket_path = socket.c_str()}};
};

struct alignas(1024) Tile {
    char first;
};

TEST_F(CppTest, StandardContainersLiveInTheHeap) {
    const pinmem_acquire_options unsized{.flags = PINMEM_DONTFORK};
    const Heap heap(connection, {.acquire = &unsized});
    {
        std::vector<int, Allocator<int>> numbers(heap);
        for (int i = 0; i < 100'000; ++i) numbers.push_back(i);
        EXPECT_GE(heap.usable_size(numbers.data()), 400'000U);
        const std::list<Tile, Allocator<Tile>> tiles(3, Tile{}, heap);
        for (const Tile& tile : tiles) EXPECT_EQ(address_of(&tile) % 1024, 0U);
        EXPECT_TRUE(tiles.get_allocator() == numbers.get_allocator());

        HeapResource resource(heap);
        std::pmr::map<int, std::pmr::string> names(&resource);
        names[1].assign(5000, 'x');
        EXPECT_GT(heap.usable_size(names[1].data()), 5000U);
    }
    EXPECT_EQ(heap.stats().live_bytes, 0U);
}

TEST_F(CppTest, ContainersGetBadAllocAndOtherCallersAnException) {
    const Heap heap(connection);
    std::vector<char, Allocator<char>> bytes(heap);
    try {
        bytes.reserve(2 * kQuota);
        ADD_FAILURE();
    } catch (const std::bad_alloc& error) {
        EXPECT_CONTAINS(error.what(), "quota");
    }
    try {
        heap.free(heap.allocate(2 * kQuota));
        ADD_FAILURE();
    } catch (const Exception& error) {
        EXPECT_EQ(error.code().value(), EDQUOT);
        EXPECT_EQ(error.limit(), kQuota);
    }
    EXPECT_THROW(std::ignore = Allocator<int>(heap).allocate(SIZE_MAX), std::bad_array_new_length);
}

TEST_F(CppTest, ALambdaIsAFenceAndIsFreedWithIt) {
    const Heap heap(connection);
    const auto done = std::make_shared<bool>(false);
    heap.free_after(heap.reallocate(heap.allocate_zeroed(10), 100),
                    Fence::when([done] { return *done; }));
    heap.trim();
    EXPECT_EQ(done.use_count(), 2);
    *done = true;
    heap.trim();
    EXPECT_EQ(done.use_count(), 1);
    EXPECT_EQ(charged(), 0U);
    EXPECT_THROW(Fence::when([]() -> bool { throw std::runtime_error("lost"); }).done(), Exception);
}

TEST_F(CppTest, AScopeIsLeftAlsoByAnException) {
    const Heap heap(connection);
    Workspace workspace(connection, "step");
    std::span<int> kept;
    try {
        auto scope = workspace.enter();
        std::pmr::vector<int> numbers(100, &scope);
        std::iota(numbers.begin(), numbers.end(), 0);
        kept = scope.keep(std::span(numbers).last(2), heap);
        EXPECT_EQ(address_of(scope.array<Tile>(2).data()) % 1024, 0U);
        std::ignore = scope.array<int>(SIZE_MAX / 2);
        ADD_FAILURE();
    } catch (const Exception& error) {
        EXPECT_EQ(error.code(), std::errc::not_enough_memory);
    }
    EXPECT_EQ(Workspace(connection, "step").stats().cycles, 1U);
    workspace.destroy();
    EXPECT_EQ(kept[0] + kept[1], 98 + 99);
}

TEST_F(CppTest, AnUnnamedWorkspaceGoesWithItsObjectAfterItsFence) {
    int queries = 0;
    {
        const auto workspace = Workspace::unnamed(connection, {.initial_bytes = 2 * kMiB});
        workspace.enter().leave_after(Fence::when([&] { return ++queries == 3; }));
        EXPECT_EQ(charged(), 2 * kMiB);
    }
    EXPECT_EQ(queries, 3);
    EXPECT_EQ(charged(), 0U);
}

TEST_F(CppTest, TheConsumerCatchesWhatTheProducerThrew) {
    Ring ring(connection, {100, 10});
    ring.start([](const BatchWriter& batch) {
        if (batch.sequence() == 5) throw std::out_of_range("record 5");
        batch.set_field<int>(0, 1)[0] = static_cast<int>(batch.sequence());
        return true;
    });
    for (int i = 0; i < 5; ++i) {
        const std::optional<Batch> batch = ring.next();
        EXPECT_EQ(batch.value().field<int>(0).value()[0], i);
        EXPECT_FALSE(batch->field(1));
    }
    EXPECT_THROW(std::ignore = ring.next(), std::out_of_range);
    ring.reset();
    ring.start([](const BatchWriter&) { return false; });
    EXPECT_FALSE(ring.next());
}

TEST_F(CppTest, DroppedDraftsAndBatchesGoBack) {
    const Ring ring(connection, {100}, {.depth = 1});
    ring.begin(0).value().set_rows(1);
    for (uint64_t rows = 2; rows < 4; ++rows) {
        std::optional<Draft> draft = ring.begin(0);
        draft.value().set_rows(rows);
        EXPECT_TRUE(draft->commit());
        EXPECT_EQ(ring.next(0).value().rows(), rows);
    }
    ring.finish();
    EXPECT_FALSE(ring.begin());
    EXPECT_FALSE(ring.next());
}

}  // namespace
}  // namespace pinmem::test
