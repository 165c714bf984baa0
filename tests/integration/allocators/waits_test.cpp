// Every wait of the allocators has its own deadline, and can be interrupted.
#include <latch>
#include <thread>
#include <vector>

#include "tests/integration/allocators/fixture.hpp"

namespace pinmem::test {
namespace {

constexpr size_t kThreads = 20;

// The client's callback interrupts the threads that set this.
thread_local bool wants_out = false;

class StoppedDaemon {
public:
    StoppedDaemon() { shared_daemon().process().suspend(); }
    StoppedDaemon(const StoppedDaemon&) = delete;
    StoppedDaemon& operator=(const StoppedDaemon&) = delete;
    ~StoppedDaemon() { shared_daemon().process().signal(SIGCONT); }
};

// Threads that each allocate once, and count how that ended.
class Crowd {
public:
    Crowd(pinmem_heap* heap, size_t count, int expected, bool interrupted = false) {
        for (size_t i = 0; i < count; ++i) {
            threads_.emplace_back([=, this] {
                wants_out = interrupted;
                const int code = pinmem_heap_alloc(heap, kMiB) != nullptr ? 0 : errno;
                EXPECT_EQ(code, expected) << pinmem_last_error();
                ++ended_;
            });
        }
    }
    size_t ended() const { return ended_; }

private:
    std::atomic<size_t> ended_ = 0;
    std::vector<std::jthread> threads_;
};

class WaitsTest : public AllocatorTest {
protected:
    WaitsTest() {
        reconnect({.interrupted = [](void*) { return wants_out ? 1 : 0; }});
    }
    ~WaitsTest() override {
        wants_out = false;
        // A grant that crossed an interruption comes back a moment later.
        EXPECT_EVENTUALLY(charged() == 0);
    }

    // A daemon that is gone costs only the timeout, where a stopped one gets seconds of courtesy.
    Daemon& connect_to_own_daemon() {
        const std::string socket = own_daemon.emplace(DaemonOptions{pool_toml("8M")}).socket();
        reconnect({.socket_path = socket.c_str()});
        return *own_daemon;
    }

    const pinmem_acquire_options brief{.struct_size = sizeof brief, .timeout_ms = 200};
    std::optional<Daemon> own_daemon;
};

TEST_F(WaitsTest, ThreadsAskAStoppedDaemonSideBySide) {
    const HeapPtr heap = make_heap();
    std::optional<StoppedDaemon> stopped(std::in_place);
    const Crowd crowd(heap.get(), kThreads, 0);
    // A request that has been sent is on its own deadline.
    EXPECT_EVENTUALLY(stats_of(heap.get()).daemon_calls == kThreads);
    EXPECT_EQ(crowd.ended(), 0U);
    stopped.reset();
}

TEST_F(WaitsTest, OneThreadsGivingUpDoesNotStartTheOthersWaitAnew) {
    Daemon& daemon = connect_to_own_daemon();
    const std::string socket = daemon.socket();
    reconnect({.socket_path = socket.c_str(), .reconnect_ms = 1});
    const auto count_sockets = [&] { return run({"grep", "-cF", socket, "/proc/net/unix"}).out; };
    ASSERT_EVENTUALLY(count_sockets() == "2\n");  // the listener, and this client's
    daemon.process().suspend();
    std::latch together(4);
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) {
        threads.emplace_back([&] {
            together.arrive_and_wait();
            pinmem_slice* slice = nullptr;
            EXPECT_EQ(pinmem_acquire(client, kMiB, nullptr, &slice), -ETIMEDOUT);
        });
    }
    threads.clear();
    // A second try would have left a connection waiting to be accepted.
    EXPECT_EQ(count_sockets(), "2\n");
    daemon.process().signal(SIGCONT);
}

TEST_F(WaitsTest, ThreadsBehindAStalledOneCanBeInterrupted) {
    // At its maximum they cannot ask for themselves, and so wait for the first one's slice.
    const HeapPtr heap = make_heap({.max_bytes = 2 * kMiB});
    std::optional<StoppedDaemon> stopped(std::in_place);
    const Crowd first(heap.get(), 1, 0);
    EXPECT_EVENTUALLY(stats_of(heap.get()).daemon_calls == 1);
    const Crowd patient(heap.get(), 1, 0);
    const Crowd others(heap.get(), kThreads, EINTR, true);
    EXPECT_EVENTUALLY(others.ended() == kThreads);
    EXPECT_EQ(first.ended() + patient.ended(), 0U);
    EXPECT_EQ(stats_of(heap.get()).daemon_calls, 1U);
    stopped.reset();
}

TEST_F(WaitsTest, AStalledAllocationHoldsUpNoTrimOrRegistration) {
    const HeapPtr heap = make_heap();
    ASSERT_NE(pinmem_heap_alloc(heap.get(), 2 * kMiB), nullptr);
    std::optional<StoppedDaemon> stopped(std::in_place);
    const Crowd stalled(heap.get(), 1, 0);
    EXPECT_EVENTUALLY(stats_of(heap.get()).daemon_calls == 2);
    EXPECT_OK(pinmem_heap_trim(heap.get()));
    EXPECT_OK(pinmem_heap_register_if_active(heap.get()));
    EXPECT_EQ(stalled.ended(), 0U);
    stopped.reset();
}

TEST_F(WaitsTest, ThreadsThatCannotAskEndWithTheOneThatDid) {
    Daemon& daemon = connect_to_own_daemon();
    const pinmem_acquire_options longer{.struct_size = sizeof longer, .timeout_ms = 500};
    const HeapPtr heap = make_heap({.max_bytes = 2 * kMiB, .acquire = &longer});
    daemon.stop();
    { const Crowd crowd(heap.get(), kThreads, ETIMEDOUT); }
    // One, unless a thread was late.
    EXPECT_LT(stats_of(heap.get()).daemon_calls, kThreads / 2);
}

TEST_F(WaitsTest, AWorkspaceWaitsOnceForAnAbsentDaemonAndKeepsItsLearnedSize) {
    Daemon& daemon = connect_to_own_daemon();
    const pinmem_workspace_options options{
        .struct_size = sizeof options, .overallocation_percent = 200, .acquire = &brief};
    pinmem_workspace* workspace = nullptr;
    ASSERT_OK(pinmem_workspace_get(client, "step", &options, &workspace));
    ASSERT_OK(pinmem_workspace_enter(workspace));
    ASSERT_NE(pinmem_workspace_alloc(workspace, 2 * kMiB), nullptr);
    ASSERT_OK(pinmem_workspace_leave(workspace));
    pinmem_workspace_stats before{.struct_size = sizeof before};
    ASSERT_OK(pinmem_workspace_get_stats(workspace, &before));

    daemon.stop();
    EXPECT_EQ(pinmem_workspace_enter(workspace), -ETIMEDOUT) << pinmem_last_error();
    pinmem_workspace_stats after{.struct_size = sizeof after};
    ASSERT_OK(pinmem_workspace_get_stats(workspace, &after));
    EXPECT_EQ(after.size_bytes, 6 * kMiB);
    EXPECT_EQ(after.daemon_calls, before.daemon_calls + 1);
}

TEST_F(WaitsTest, ARingKeepsItsTimeoutWithAnAbsentDaemon) {
    connect_to_own_daemon().stop();
    const pinmem_ring_options options{.struct_size = sizeof options, .acquire = &brief};
    const size_t field = 100;
    pinmem_ring* ring = nullptr;
    EXPECT_EQ(pinmem_ring_create(client, &field, 1, &options, &ring), -ETIMEDOUT);
    EXPECT_CONTAINS(pinmem_last_error(), "after 200 ms");
}

TEST_F(WaitsTest, AHeapsWaitForAFenceCanBeInterrupted) {
    const HeapPtr heap = make_heap({.max_bytes = 2 * kMiB, .fence_wait_ms = kPatience.count()});
    ManualFence fence;
    void* block = pinmem_heap_alloc(heap.get(), 2 * kMiB);
    ASSERT_OK(pinmem_heap_free_after(heap.get(), block, fence.get()));
    wants_out = true;
    EXPECT_REFUSED(pinmem_heap_alloc(heap.get(), 2 * kMiB), EINTR);
    fence.complete();
    EXPECT_EQ(pinmem_heap_alloc(heap.get(), 2 * kMiB), block);
}

TEST_F(WaitsTest, AWorkspacesWaitsForAFenceCanBeInterrupted) {
    pinmem_workspace* workspace = nullptr;
    ASSERT_OK(pinmem_workspace_get(client, "step", nullptr, &workspace));
    ManualFence fence(true);
    ASSERT_OK(pinmem_workspace_enter(workspace));
    ASSERT_OK(pinmem_workspace_enter(workspace));
    ASSERT_NE(pinmem_workspace_alloc(workspace, 100), nullptr);
    ASSERT_OK(pinmem_workspace_leave_after(workspace, fence.get()));
    wants_out = true;
    EXPECT_REFUSED(pinmem_workspace_alloc(workspace, 100), EINTR);
    ASSERT_OK(pinmem_workspace_leave(workspace));
    ASSERT_EQ(pinmem_workspace_enter(workspace), -EINTR);

    wants_out = false;
    fence.complete();
    ASSERT_OK(pinmem_workspace_enter(workspace));
    ASSERT_OK(pinmem_workspace_leave(workspace));
    ASSERT_OK(pinmem_workspace_destroy(workspace));
}

TEST_F(WaitsTest, ARingsWaitsCanBeInterrupted) {
    const pinmem_ring_options options{.struct_size = sizeof options, .depth = 1};
    const size_t field = 100;
    pinmem_ring* ring = nullptr;
    ASSERT_OK(pinmem_ring_create(client, &field, 1, &options, &ring));
    pinmem_batch* batch = nullptr;
    pinmem_batch* other = nullptr;
    EXPECT_OK(pinmem_ring_begin(ring, 0, &batch));
    wants_out = true;
    EXPECT_EQ(pinmem_ring_begin(ring, kPatience.count(), &other), -EINTR);
    EXPECT_EQ(pinmem_ring_next(ring, kPatience.count(), &other), -EINTR);
    EXPECT_OK(pinmem_ring_commit(ring, batch));
    EXPECT_OK(pinmem_ring_next(ring, 0, &other));
    EXPECT_EQ(other, batch);
    pinmem_ring_destroy(ring);
}

}  // namespace
}  // namespace pinmem::test
