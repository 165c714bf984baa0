#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <barrier>
#include <latch>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "tests/integration/allocators/fixture.hpp"

namespace pinmem::test {
namespace {

using HeapThreadsTest = AllocatorTest;

// A thread that has left a block in its cache of each heap, and then does nothing.
class IdleThread {
public:
    explicit IdleThread(const std::vector<pinmem_heap*>& heaps)
        : thread_([this, heaps] {
              for (pinmem_heap* heap : heaps) pinmem_heap_free(heap, pinmem_heap_alloc(heap, 1000));
              step_.arrive_and_wait();
              step_.arrive_and_wait();
          }) {
        step_.arrive_and_wait();
    }
    ~IdleThread() { step_.arrive_and_wait(); }

private:
    std::barrier<> step_{2};
    std::jthread thread_;
};

// Threads swap blocks through shared slots, so most frees are of another thread's block.
void churn(pinmem_heap* heap, std::vector<std::atomic<void*>>& slots, unsigned seed, int steps) {
    std::mt19937 random(seed);
    for (int step = 0; step < steps; ++step) {
        const size_t bytes = 1 + random() % (size_t{16} << random() % 16);
        void* block = pinmem_heap_alloc(heap, bytes);
        ASSERT_NE(block, nullptr) << pinmem_last_error();
        const size_t marked = std::min<size_t>(pinmem_heap_usable_size(heap, block), 256);
        std::memset(block, static_cast<int>(random()), marked);
        void* old = slots[random() % slots.size()].exchange(block);
        if (old == nullptr) continue;
        const size_t size = std::min<size_t>(pinmem_heap_usable_size(heap, old), 256);
        ASSERT_NE(size, 0U);
        ASSERT_TRUE(all_bytes_are(old, size, *static_cast<unsigned char*>(old)));
        pinmem_heap_free(heap, old);
    }
}

void churn_while_trimming(pinmem_heap* heap, int steps) {
    std::vector<std::atomic<void*>> slots(200);
    std::atomic<int> running = 3;
    {
        std::vector<std::jthread> threads;
        for (unsigned seed = 0; seed < 3; ++seed) {
            threads.emplace_back([&, seed] {
                churn(heap, slots, seed, steps);
                --running;
            });
        }
        while (running != 0) {
            EXPECT_OK(pinmem_heap_trim(heap));
            std::this_thread::yield();
        }
    }
    for (void* block : slots) pinmem_heap_free(heap, block);
    EXPECT_OK(pinmem_heap_trim(heap));
    EXPECT_EQ(stats_of(heap).held_bytes, 0U);
    EXPECT_EQ(stats_of(heap).bad_frees, 0U);
}

TEST_F(HeapThreadsTest, CrossThreadFreesAndTrimsLoseNothing) {
    churn_while_trimming(make_heap({.thread_cache_bytes = kMiB}).get(), 12'000);
}

TEST_F(HeapThreadsTest, ThreadsOnTheirOwnBlocksWaitOnNoLock) {
    const HeapPtr heap = make_heap();
    std::barrier step(3);
    const auto work = [&] {
        const auto loop = [&] {
            for (size_t bytes = 64; bytes <= 64 * kKiB; bytes += bytes / 3) {
                pinmem_heap_free(heap.get(), pinmem_heap_alloc(heap.get(), bytes));
            }
        };
        loop();
        step.arrive_and_wait();
        step.arrive_and_wait();
        for (int i = 0; i < 5000; ++i) loop();
        step.arrive_and_wait();
        step.arrive_and_wait();
    };
    const std::jthread first(work);
    const std::jthread second(work);
    step.arrive_and_wait();
    const pinmem_heap_stats warm = stats_of(heap.get());
    step.arrive_and_wait();
    step.arrive_and_wait();
    EXPECT_EQ(stats_of(heap.get()).lock_waits, warm.lock_waits);
    EXPECT_EQ(stats_of(heap.get()).daemon_calls, warm.daemon_calls);
    step.arrive_and_wait();
}

TEST_F(HeapThreadsTest, AWaitOnALockIsCounted) {
    static std::atomic<pinmem_heap*> watched;
    static std::jthread rival;
    // The hook runs while the heap grows, so the rival finds that lock taken.
    reconnect({.pin =
                   [](void*, void*, size_t, int, void**) {
                       rival = std::jthread([] { pinmem_heap_trim(watched); });
                       EXPECT_EVENTUALLY(stats_of(watched).lock_waits != 0);
                       return 0;
                   },
               .unpin = [](void*, void*, size_t, void*) { return 0; }});
    const HeapPtr heap = make_heap();
    watched = heap.get();
    EXPECT_NE(pinmem_heap_alloc(heap.get(), 1), nullptr);
    rival.join();
}

TEST_F(HeapThreadsTest, OfTwoRacingFreesExactlyOneCounts) {
    const HeapPtr heap = make_heap({.thread_cache_bytes = 16 * kKiB});
    std::vector<void*> blocks(20'000);
    for (size_t i = 0; i < blocks.size(); ++i) {
        blocks[i] = pinmem_heap_alloc(heap.get(), i % 1000 == 0 ? 300 * kKiB : 16 + i % 500);
    }
    std::latch start(2);
    const auto free_all = [&] {
        start.arrive_and_wait();
        for (void* block : blocks) pinmem_heap_free(heap.get(), block);
    };
    std::jthread other(free_all);
    free_all();
    other.join();
    EXPECT_EQ(stats_of(heap.get()).bad_frees, blocks.size());

    std::set<void*> again;
    for (size_t i = 0; i < blocks.size(); ++i) again.insert(pinmem_heap_alloc(heap.get(), 100));
    EXPECT_EQ(again.size(), blocks.size());
    EXPECT_EQ(stats_of(heap.get()).live_bytes, blocks.size() * 112);
}

TEST_F(HeapThreadsTest, AThreadThatExitsGivesItsCacheBack) {
    const HeapPtr heap = make_heap({.cache_bytes = 1});
    {
        const IdleThread idle({heap.get()});
        EXPECT_GT(stats_of(heap.get()).thread_cache_bytes, 0U);
        EXPECT_EQ(charged(), 2 * kMiB);
    }
    EXPECT_EQ(stats_of(heap.get()).thread_cache_bytes, 0U);
    EXPECT_EQ(charged(), 0U);
}

TEST_F(HeapThreadsTest, ItWorksInAThreadsLastDestructors) {
    const HeapPtr heap = make_heap({.cache_bytes = 1});
    pinmem_heap_free(heap.get(), pinmem_heap_alloc(heap.get(), kMiB));
    std::jthread([&] { pinmem_heap_free(heap.get(), pinmem_heap_alloc(heap.get(), 1)); }).join();
    // Made after the heap's own key, so its destructor runs later.
    pthread_key_t key{};
    ASSERT_EQ(pthread_key_create(&key,
                                 [](void* value) {
                                     auto* late = static_cast<pinmem_heap*>(value);
                                     void* block = pinmem_heap_alloc(late, 10);
                                     EXPECT_NE(block, nullptr);
                                     pinmem_heap_free(late, block);
                                 }),
              0);
    std::jthread([&] {
        pinmem_heap_free(heap.get(), pinmem_heap_alloc(heap.get(), 10));
        pthread_setspecific(key, heap.get());
    }).join();
    pthread_key_delete(key);
    EXPECT_EQ(charged(), 0U);
}

TEST_F(HeapThreadsTest, AnIdleThreadsCacheGoesBackBeforeAQuotaError) {
    const HeapPtr heap = make_heap();
    const IdleThread idle({heap.get()});
    EXPECT_NE(pinmem_heap_alloc(heap.get(), kQuota), nullptr) << pinmem_last_error();
}

TEST_F(HeapThreadsTest, AFullHeapUsesAnotherThreadsSpareBlocks) {
    const HeapPtr heap = make_heap({.max_bytes = 2 * kMiB});
    ASSERT_NE(pinmem_heap_alloc(heap.get(), 16), nullptr);
    ASSERT_NE(pinmem_heap_alloc(heap.get(), 2 * kMiB - 4096), nullptr);
    std::jthread([&] { EXPECT_NE(pinmem_heap_alloc(heap.get(), 16), nullptr); }).join();
}

TEST_F(HeapThreadsTest, ThreadsAtTheEdgeOfAQuotaDoNotFailEachOther) {
    const HeapPtr heap = make_heap();
    std::latch start(4);
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
        thread = std::jthread([&] {
            start.arrive_and_wait();
            for (uint64_t i = 0; i < kQuota / kMiB / 4; ++i) {
                ASSERT_NE(pinmem_heap_alloc(heap.get(), kMiB), nullptr) << pinmem_last_error();
            }
        });
    }
    threads.clear();
    EXPECT_EQ(stats_of(heap.get()).live_bytes, kQuota);
}

TEST_F(HeapThreadsTest, ACacheThatAnotherThreadGivesBackServesBoth) {
    struct Rival {
        std::atomic<pinmem_heap*> heap{nullptr};
        std::jthread thread;
    } rival;
    // The hook runs before the refund, so the rival is refused, and then finds no cache left.
    reconnect({.pin = [](void*, void*, size_t, int, void**) { return 0; },
               .unpin =
                   [](void* user, void*, size_t, void*) {
                       Rival& other = *static_cast<Rival*>(user);
                       pinmem_heap* heap = other.heap.exchange(nullptr);
                       if (heap == nullptr) return 0;
                       other.thread = std::jthread([heap] {
                           EXPECT_NE(pinmem_heap_alloc(heap, kMiB), nullptr) << pinmem_last_error();
                       });
                       EXPECT_EVENTUALLY(stats_of(heap).daemon_calls == 6);
                       EXPECT_EQ(charged(), kQuota);
                       return 0;
                   },
               .user = &rival});
    const HeapPtr idle = make_heap();
    const HeapPtr busy = make_heap();
    pinmem_heap_free(idle.get(), pinmem_heap_alloc(idle.get(), kQuota));
    rival.heap = busy.get();
    EXPECT_NE(pinmem_heap_alloc(busy.get(), kMiB), nullptr) << pinmem_last_error();
    rival.thread.join();
}

TEST_F(HeapThreadsTest, AWaitingAllocationGetsWhatAnotherThreadFrees) {
    const pinmem_acquire_options patient{.struct_size = sizeof patient, .timeout_ms = 60'000};
    const HeapPtr heap = make_heap({.acquire = &patient});
    void* all = pinmem_heap_alloc(heap.get(), kQuota);
    const std::jthread waiter([&] {
        EXPECT_NE(pinmem_heap_alloc(heap.get(), 4 * kMiB), nullptr) << pinmem_last_error();
    });
    // The first acquire, three refusals, and then the one that waits.
    EXPECT_EVENTUALLY(stats_of(heap.get()).daemon_calls == 5);
    pinmem_heap_free(heap.get(), all);
}

TEST_F(HeapThreadsTest, ItCanBeDestroyedUnderThreadsThatHaveCaches) {
    for (int round = 0; round < 20; ++round) {
        HeapPtr heap = make_heap();
        const IdleThread stays({heap.get()});
        auto exits = std::make_unique<IdleThread>(std::vector{heap.get()});
        const std::jthread race([&] { exits.reset(); });
        heap.reset();
        EXPECT_EQ(charged(), 0U);
    }
}

TEST_F(HeapThreadsTest, ManyHeapsAreIndependent) {
    std::vector<HeapPtr> owned;
    std::vector<pinmem_heap*> heaps(40);
    for (pinmem_heap*& heap : heaps) heap = owned.emplace_back(make_heap()).get();
    const IdleThread idle(heaps);
    for (size_t i = 0; i < heaps.size(); ++i) {
        void* block = pinmem_heap_alloc(heaps[i], 64);
        EXPECT_EQ(pinmem_heap_usable_size(heaps[(i + 1) % heaps.size()], block), 0U);
        EXPECT_EQ(stats_of(heaps[i]).live_bytes, 64U);
    }
    EXPECT_EQ(charged(), heaps.size() * 2 * kMiB);
}

// Enough threads that some share a slot of the heap's table.
TEST_F(HeapThreadsTest, HundredsOfThreadsGetTheirOwnBlocks) {
    const HeapPtr heap = make_heap();
    std::vector<void*> blocks(200);
    std::latch together(static_cast<ptrdiff_t>(blocks.size()));
    {
        std::vector<std::jthread> threads;
        for (void*& block : blocks) {
            threads.emplace_back([&] {
                pinmem_heap_free(heap.get(), pinmem_heap_alloc(heap.get(), 16));
                together.arrive_and_wait();
                block = pinmem_heap_alloc(heap.get(), 16);
            });
        }
    }
    EXPECT_EQ(std::set(blocks.begin(), blocks.end()).size(), blocks.size());
    EXPECT_EQ(stats_of(heap.get()).live_bytes, blocks.size() * 16);
    EXPECT_EQ(stats_of(heap.get()).thread_cache_bytes, 0U);
}

TEST_F(HeapThreadsTest, ItWorksWhereMembarrierIsForbidden) {
    EXPECT_EQ(in_child([&] {
                  std::array<sock_filter, 4> code{{
                      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
                      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                  }};
                  const sock_fprog program{code.size(), code.data()};
                  const HeapPtr made_before = make_heap();
                  must_call(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
                  must_call(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
                  const HeapPtr made_after = make_heap();
                  for (pinmem_heap* heap : {made_before.get(), made_after.get()}) {
                      const IdleThread idle({heap});
                      EXPECT_OK(pinmem_heap_trim(heap));
                      EXPECT_EQ(stats_of(heap).held_bytes, 0U);
                      churn_while_trimming(heap, 3000);
                  }
              }),
              0);
}

}  // namespace
}  // namespace pinmem::test
