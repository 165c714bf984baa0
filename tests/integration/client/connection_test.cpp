// Threads, fork, interrupts, and a daemon that restarts or stops answering.
#include <sys/mman.h>
#include <sys/resource.h>

#include <future>
#include <thread>

#include "tests/integration/client/helpers.hpp"

namespace pinmem::test::connection_tests {
namespace {

constexpr size_t kPool = 64 * kMiB;
constexpr pinmem_acquire_options kWait{.timeout_ms = PINMEM_WAIT_FOREVER};

// Fails the test if another thread's bytes show up.
void use_a_slice(const Client& client, size_t bytes, uint64_t mark) {
    const Slice slice = client.acquire(bytes, kWait);
    for (const pinmem_range& extent : slice.extents()) {
        auto& word = slice.as<volatile uint64_t>()[extent.offset / sizeof(uint64_t)];
        EXPECT_EQ(uint64_t{word}, 0U);
        word = mark;
        std::this_thread::yield();
        EXPECT_EQ(uint64_t{word}, mark);
    }
}

std::future<Slice> acquire_later(const Client& client, size_t bytes,
                                 const pinmem_acquire_options& options = kWait) {
    return std::async(std::launch::async,
                      [&client, bytes, options] { return client.acquire(bytes, options); });
}

TEST(Threads, ManyShareOneClientWithFewFdsAndNoLockedMemory) {
    const Daemon daemon;
    const auto body = [&] {
        set_limit(RLIMIT_NOFILE, 64);
        set_limit(RLIMIT_MEMLOCK, 0);
        const Client client = client_of(daemon);
        std::vector<std::jthread> threads;
        for (uint64_t id = 1; id <= 80; ++id) {
            threads.emplace_back([&client, id] {
                for (uint64_t i = 0; i < 5; ++i) {
                    use_a_slice(client, (1 + ((id + i) % 3)) * kHugePage, id);
                }
            });
        }
        threads.clear();
        EXPECT_EQ(client.stats().process_bytes, 0U);
    };
    EXPECT_EQ(in_child(body, unprivileged()), 0);
}

TEST(Threads, OneThatWaitsHoldsUpNoOther) {
    const Daemon daemon;
    Waiter waiter;
    const Client client = client_of(daemon, waiter.options());
    Slice all = client.acquire(kPool);
    auto next = acquire_later(client, kPool);
    ASSERT_TRUE(waiter.seen_waiting());
    EXPECT_EQ(client.stats().process_bytes, kPool);
    all.release();
    EXPECT_EQ(next.get().size(), kPool);
}

TEST(Waits, EndAtTheirTimeoutOrWhenTheHookSaysSo) {
    const Daemon daemon;
    Waiter waiter;
    const Client client = client_of(daemon, waiter.options());
    Slice all = client.acquire(kPool);
    EXPECT_EQ(errno_of([&] { return client.acquire(1, {.timeout_ms = 20}); }), ETIMEDOUT);

    auto leader = acquire_later(client, 1);
    auto follower = acquire_later(client, 1);
    ASSERT_TRUE(waiter.seen_waiting());
    waiter.stop = true;
    EXPECT_EQ(errno_of([&] { return leader.get(); }), EINTR);
    EXPECT_EQ(errno_of([&] { return follower.get(); }), EINTR);
    waiter.stop = false;
    all.release();
    daemon.wait_until_idle();
    EXPECT_EQ(client.acquire(kPool).size(), kPool);
}

TEST(Waits, GoOnThroughSignalsWithoutAHook) {
    const Daemon daemon;
    const auto body = [&] {
        static std::atomic<int> signals = 0;
        struct sigaction action {};
        action.sa_handler = [](int) { ++signals; };
        ::sigaction(SIGUSR1, &action, nullptr);
        const Client client = client_of(daemon);
        Slice all = client.acquire(kPool);
        std::thread waiting([&] { EXPECT_NO_THROW(use_a_slice(client, 1, 1)); });
        EXPECT_EVENTUALLY(::pthread_kill(waiting.native_handle(), SIGUSR1) == 0 && signals > 5);
        all.release();
        waiting.join();
    };
    EXPECT_EQ(in_child(body), 0);
}

TEST(Threads, ACancelTakesEffectAfterTheCall) {
    const auto body = [](void*) -> void* {
        ::pthread_cancel(::pthread_self());
        pinmem_client* client = nullptr;
        const int code = pinmem_connect(nullptr, &client);
        ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
        EXPECT_EQ(code, -ECONNREFUSED);
        return nullptr;
    };
    pthread_t thread{};
    ASSERT_EQ(::pthread_create(&thread, nullptr, body, nullptr), 0);
    ::pthread_join(thread, nullptr);
}

TEST(Fork, AChildSharesSlicesAndHasItsOwnConnection) {
    const Daemon daemon;
    const Client client = client_of(daemon);
    Slice slice = client.acquire(1);
    Child child([&](Link& parent) {
        EXPECT_TRUE(has_flag(slice, PINMEM_SLICE_INHERITED));
        slice.as<int>()[0] = 42;
        const Slice own = client.acquire(4 * kMiB);
        EXPECT_FALSE(has_flag(own, PINMEM_SLICE_INHERITED));
        EXPECT_EQ(client.stats().process_bytes, 4 * kMiB);
        parent.meet();
        parent.meet();
        slice.release();
        EXPECT_EQ(client.stats().leased_bytes, 4 * kMiB);
    });
    child.meet();
    EXPECT_EQ(slice.as<int>()[0], 42);
    slice.release();
    EXPECT_EQ(client.stats().leased_bytes, 6 * kMiB);
    child.meet();
    EXPECT_EQ(child.wait(), 0);
}

TEST(Fork, ReleasingAKeptSliceInTheChildUnmapsNothing) {
    const Daemon daemon;
    const Client client = client_of(daemon);
    Slice slice = client.acquire(1, {.flags = PINMEM_DONTFORK});
    const auto body = [&] {
        void* other = ::mmap(slice.data(), 4096, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
        ASSERT_EQ(other, slice.data());
        slice.release();
        EXPECT_EQ(::msync(other, 4096, MS_ASYNC), 0);
    };
    EXPECT_EQ(in_child(body), 0);
    EXPECT_EQ(client.stats().process_bytes, slice.size());
}

TEST(Fork, InheritsNothingOfOtherThreadsUnfinishedWork) {
    SKIP_UNLESS(!kSanitized, "a sanitizer's malloc can deadlock in a threaded process's child");
    const Daemon daemon;
    const Client client = client_of(daemon);
    const size_t fds = count_fds(::getpid());
    std::vector<std::jthread> threads;
    for (int i = 0; i < 3; ++i) {
        threads.emplace_back([&](const std::stop_token& token) {
            while (!token.stop_requested()) {
                const Slice slice = client.acquire(
                    6 * kMiB, {.flags = PINMEM_DONTFORK, .timeout_ms = PINMEM_WAIT_FOREVER});
            }
        });
    }
    for (int i = 0; i < 60; ++i) {
        const auto body = [&] {
            EXPECT_EQ(mapped_memfds(), 0U);
            // It lacks the client's socket, and has the line to its parent.
            EXPECT_EQ(count_fds(::getpid()), fds);
            use_a_slice(client, 1, 1);
        };
        ASSERT_EQ(in_child(body), 0);
    }
}

TEST(Restart, ACallInTheGapWaitsAndSucceeds) {
    Daemon daemon;
    Waiter waiter;
    const Client client = client_of(daemon, waiter.options());
    Slice before = client.acquire(1);
    before.as<int>()[0] = 42;
    daemon.stop();
    auto during = acquire_later(client, 1, {});
    ASSERT_TRUE(waiter.seen_waiting());
    daemon.start();
    const Slice after = during.get();
    EXPECT_EQ(before.as<int>()[0], 42);
    before.release();
    // A worker ends a lease from before a stop, and release waits only briefly for that.
    EXPECT_EVENTUALLY(client.stats().leased_bytes == after.size());
}

TEST(Restart, AWaitingCallAsksAgain) {
    Daemon daemon;
    Waiter waiter;
    const Client client = client_of(daemon, waiter.options());
    auto opened = std::async(std::launch::async, [&] {
        return client.open("late", {.timeout_ms = PINMEM_WAIT_FOREVER});
    });
    ASSERT_TRUE(waiter.seen_waiting());
    daemon.kill();
    daemon.start();
    const Slice made = client.acquire(1, {.name = "late"});
    made.publish("here");
    EXPECT_EQ(opened.get().metadata(), "here");
}

TEST(Restart, ADaemonThatStaysAwayEndsCallsButNotSlices) {
    Daemon daemon;
    const Client hasty = hasty_client_of(daemon, {.reconnect_ms = 20});
    const Client patient = client_of(daemon, {.reconnect_ms = PINMEM_WAIT_FOREVER});
    Slice slice = patient.acquire(1);
    daemon.stop();
    EXPECT_FAILS(hasty.acquire(1), ECONNREFUSED, "cannot reach pinmemd");
    EXPECT_FAILS(patient.acquire(1, {.timeout_ms = 20}), ETIMEDOUT, "cannot reach pinmemd");
    slice.as<int>()[0] = 42;
    slice.release();
    EXPECT_EQ(mapped_memfds(), 0U);
    daemon.start();
}

TEST(Restart, ARelativePathSurvivesAChangeOfDirectory) {
    const Daemon daemon;
    const auto body = [&] {
        ASSERT_EQ(::chdir(daemon.dir().path().c_str()), 0);
        const Client client = client_of("socket");
        ASSERT_EQ(::chdir("/"), 0);
        EXPECT_EQ(in_child([&] { use_a_slice(client, 1, 1); }), 0);
    };
    EXPECT_EQ(in_child(body), 0);
}

TEST(StoppedDaemon, ReleaseReturnsAndTheRefundFollows) {
    const Daemon daemon;
    const Client client = client_of(daemon);
    std::vector<Slice> slices(5);
    for (Slice& slice : slices) slice = client.acquire(1);
    daemon.process().suspend();
    slices.clear();
    EXPECT_EQ(mapped_memfds(), 0U);
    daemon.process().signal(SIGCONT);
    EXPECT_EVENTUALLY(client.stats().process_bytes == 0);
}

TEST(StoppedDaemon, AnAcquireGivesUpAndLeavesNoLease) {
    const Daemon daemon;
    const Client client = hasty_client_of(daemon, {.reconnect_ms = 1});
    daemon.process().suspend();
    EXPECT_FAILS(client.acquire(1), ETIMEDOUT, "has not answered");
    daemon.process().signal(SIGCONT);
    EXPECT_EVENTUALLY(errno_of([&] { return client.acquire(kPool, kWait); }) == 0);
}

// The hook holds its thread up, as a suspended job or a busy interpreter lock would.
TEST(StoppedClient, TakesAnAnswerThatCameWhileItCouldNotRun) {
    const Daemon daemon;
    std::function<void()> hold_up;
    const auto hook = [](void* user) {
        if (const auto once = std::exchange(*static_cast<std::function<void()>*>(user), {})) once();
        return 0;
    };
    const Client client =
        hasty_client_of(daemon, {.reconnect_ms = 1, .interrupted = hook, .user = &hold_up});
    hold_up = [&] {
        const auto patience_ends = std::chrono::steady_clock::now() + std::chrono::seconds(2);
        daemon.process().signal(SIGCONT);
        daemon.wait_until_idle();
        EXPECT_TRUE(wait_until([&] { return std::chrono::steady_clock::now() > patience_ends; }));
    };
    daemon.process().suspend();
    EXPECT_EQ(client.stats().capacity_bytes, kPool);
}

TEST(Limits, ARefusedConnectionSaysWhy) {
    const Daemon daemon({.config = pool_toml("16M") + "[limits]\nconnections = 2\n"});
    const auto body = [&] {
        std::vector<Client> clients;
        const auto connect_many = [&] {
            while (clients.size() < 10) clients.push_back(client_of(daemon));
        };
        EXPECT_FAILS(connect_many(), EDQUOT, "connections");
    };
    EXPECT_EQ(in_child(body, unprivileged()), 0);
}

}  // namespace
}  // namespace pinmem::test::connection_tests
