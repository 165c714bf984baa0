// Heaps, workspaces and rings on the test drivers, whose copies really complete later. A driver
// cannot be unloaded, so each test runs in a child.
#include <pinmem/pinmem.hpp>
#include <thread>

#include "tests/integration/allocators/fixture.hpp"
#include "tests/support/drivers/control.hpp"

namespace pinmem::test {
namespace {

using gpu::Vendor;

constexpr size_t kBytes = 64 * kKiB;

class DriverTest : public testing::TestWithParam<Vendor> {
protected:
    using Body = std::function<void(const TestGpu&, const Client&)>;

    static void with_driver_loaded(const Body& body) {
        EXPECT_EQ(in_child([&] {
                      const TestGpu gpu(GetParam());
                      const std::string socket = shared_daemon().socket();
                      body(gpu, Client({.socket_path = socket.c_str()}));
                      EXPECT_EQ(gpu.board().registered_bytes, 0);
                      EXPECT_EQ(gpu.board().unregistered_in_flight, 0);
                      EXPECT_EQ(gpu.board().staged_copies, 0);
                  }),
                  0);
    }

    static void with_copies_held(const Body& body) {
        with_driver_loaded([&](const TestGpu& gpu, const Client& client) {
            gpu.start();
            gpu.hold();
            body(gpu, client);
        });
    }

    // Fills `host` with ones, and starts its copy.
    Fence upload(const TestGpu& gpu, void* host) {
        EXPECT_EQ(gpu.copy_async(device.data(), std::memset(host, 1, kBytes), kBytes), 0);
        void* event = gpu.record_event();
        return GetParam() == Vendor::kCuda ? Fence::cuda(event) : Fence::hip(event);
    }
    bool arrived_intact() const { return all_bytes_are(device.data(), kBytes, 1); }

    std::string device = std::string(kBytes, 0);
};

// The control for the tests below: without a fence, this driver does show the damage.
TEST_P(DriverTest, APlainFreeLetsTheNextOwnerSpoilTheCopy) {
    with_copies_held([&](const TestGpu& gpu, const Client& client) {
        const Heap heap(client);
        void* block = heap.allocate(kBytes);
        const Fence copied = upload(gpu, block);
        heap.free(block);
        std::memset(heap.allocate(kBytes), 2, kBytes);
        gpu.resume();
        copied.wait();
        EXPECT_TRUE(all_bytes_are(device.data(), kBytes, 2));
    });
}

TEST_P(DriverTest, AHeapKeepsABlockUntilItsCopyIsOver) {
    with_copies_held([&](const TestGpu& gpu, const Client& client) {
        const Heap heap(client);
        void* block = heap.allocate(kBytes);
        const Fence copied = upload(gpu, block);
        heap.free_after(block, copied);
        heap.trim();
        for (int i = 0; i < 100; ++i) std::memset(heap.allocate(kBytes), 2, kBytes);
        EXPECT_FALSE(copied.done());
        gpu.resume();
        copied.wait();
        EXPECT_TRUE(arrived_intact());
        heap.trim();
        EXPECT_EQ(heap.stats().deferred_bytes, 0U);
    });
}

TEST_P(DriverTest, AWorkspaceKeepsAScopeUntilItsCopyIsOver) {
    with_copies_held([&](const TestGpu& gpu, const Client& client) {
        const auto workspace = Workspace::unnamed(client, {.initial_bytes = kBytes, .buffers = 2});
        {
            auto scope = workspace.enter();
            scope.leave_after(upload(gpu, scope.allocate(kBytes)));
        }
        std::memset(workspace.enter().allocate(kBytes), 2, kBytes);
        const int64_t calls = gpu.board().calls;
        const std::jthread release([&] {
            EXPECT_EVENTUALLY(gpu.board().calls != calls);
            gpu.resume();
        });
        std::memset(workspace.enter().allocate(kBytes), 3, kBytes);
        EXPECT_TRUE(arrived_intact());
    });
}

TEST_P(DriverTest, ARingKeepsABatchUntilItsCopyIsOver) {
    with_copies_held([&](const TestGpu& gpu, const Client& client) {
        const Ring ring(client, {kBytes}, {.depth = 1});
        std::optional<Draft> draft = ring.begin();
        void* data = draft.value().set_field(0, kBytes).data();
        draft->commit();
        ring.next().value().recycle(upload(gpu, data));
        EXPECT_THROW(std::ignore = ring.begin(3), Exception);
        gpu.resume();
        std::memset(ring.begin().value().set_field(0, kBytes).data(), 2, kBytes);
        EXPECT_TRUE(arrived_intact());
    });
}

TEST_P(DriverTest, DestroyWaitsForTheCopyBeforeItUnregisters) {
    with_copies_held([&](const TestGpu& gpu, const Client& client) {
        std::optional<Heap> heap(std::in_place, client);
        void* block = heap->allocate(kBytes);
        heap->free_after(block, upload(gpu, block));
        const int64_t calls = gpu.board().calls;
        const std::jthread release([&] {
            EXPECT_EVENTUALLY(gpu.board().calls != calls);
            gpu.resume();
        });
        heap.reset();
        EXPECT_TRUE(arrived_intact());
    });
}

TEST_P(DriverTest, SlicesAreRegisteredOnceTheDriverComesUp) {
    with_driver_loaded([&](const TestGpu& gpu, const Client& client) {
        const Heap asked(client, {.initial_bytes = 2 * kMiB});
        const Heap growing(client, {.initial_bytes = 2 * kMiB});
        const auto workspace = Workspace::unnamed(client, {.initial_bytes = 2 * kMiB});
        const Ring ring(client, {kBytes}, {.depth = 1});
        asked.register_if_active();
        EXPECT_EQ(asked.stats().registered_bytes, 0U);
        EXPECT_EQ(gpu.board().initialised, 0);

        gpu.start();
        asked.register_if_active();
        growing.free(growing.allocate(4 * kMiB));
        std::ignore = workspace.enter();
        ring.begin().value().commit();
        std::ignore = ring.next();
        EXPECT_EQ(asked.stats().registered_bytes, 2 * kMiB);
        EXPECT_EQ(growing.stats().registered_bytes, 6 * kMiB);
        EXPECT_EQ(workspace.stats().registered_bytes, 2 * kMiB);
        EXPECT_EQ(ring.stats().registered_bytes, 2 * kMiB);
        EXPECT_EQ(gpu.board().registered_bytes, int64_t{12 * kMiB});
    });
}

TEST_P(DriverTest, AnEventThatFailsGivesTheDriversWords) {
    with_driver_loaded([&](const TestGpu& gpu, const Client&) {
        gpu.start();
        const bool cuda = GetParam() == Vendor::kCuda;
        const Fence fence = cuda ? Fence::cuda(gpu.record_event()) : Fence::hip(gpu.record_event());
        const char* query = cuda ? "cuEventQuery" : "hipEventQuery";
        gpu.board().fail(query, 709);
        EXPECT_THROW(fence.done(), Exception);
        EXPECT_CONTAINS(pinmem_last_error(), query);
    });
}

INSTANTIATE_TEST_SUITE_P(Vendors, DriverTest, testing::Values(Vendor::kCuda, Vendor::kHip),
                         [](const auto& test) {
                             return test.param == Vendor::kCuda ? "Cuda" : "Hip";
                         });

}  // namespace
}  // namespace pinmem::test
