// One real daemon for the whole program, a client for each test, and the check that no test leaves
// anything charged.
#pragma once

#include <pinmem/pinmem.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <string>

#include "tests/support/testing.hpp"

#define ASSERT_OK(call) ASSERT_EQ((call), 0) << pinmem_last_error()
#define EXPECT_OK(call) EXPECT_EQ((call), 0) << pinmem_last_error()

// For calls that return a pointer.
#define EXPECT_REFUSED(call, code)   \
    do {                             \
        errno = 0;                   \
        const void* result = (call); \
        const int seen = errno;      \
        EXPECT_EQ(result, nullptr);  \
        EXPECT_EQ(seen, code);       \
    } while (false)

namespace pinmem::test {

inline constexpr uint64_t kPool = 192 * kMiB;
inline constexpr uint64_t kQuota = 128 * kMiB;  // for each process

Daemon& shared_daemon();

inline void must_succeed(int code) {
    if (code != 0) give_up(pinmem_last_error());
}

inline uintptr_t address_of(const void* block) {
    return reinterpret_cast<uintptr_t>(block);
}

bool all_bytes_are(const void* block, size_t bytes, int value);
pinmem_error_info last_error_info();

using HeapPtr = std::unique_ptr<pinmem_heap, decltype(&pinmem_heap_destroy)>;
pinmem_heap_stats stats_of(pinmem_heap* heap);

// A callback fence that the test completes.
class ManualFence {
public:
    // With `completes_when_waited_for`, a blocking wait ends it, as it would a copy.
    explicit ManualFence(bool completes_when_waited_for = false);
    ManualFence(const ManualFence&) = delete;
    ManualFence& operator=(const ManualFence&) = delete;
    ~ManualFence() { release(); }

    pinmem_fence* get() const { return fence_; }
    void release() { pinmem_fence_release(std::exchange(fence_, nullptr)); }
    void complete(int outcome = 0) { state_->outcome = outcome; }
    int queries() const { return state_->queries; }
    int waits() const { return state_->waits; }
    int destructions() const { return state_->destructions; }

private:
    struct State {
        std::atomic<int> outcome{-EAGAIN};
        std::atomic<int> queries{0};
        std::atomic<int> waits{0};
        std::atomic<int> destructions{0};
    };
    using Shared = std::shared_ptr<State>;

    Shared state_ = std::make_shared<State>();
    pinmem_fence* fence_ = nullptr;
};

// Pin hooks that refuse ranges over a limit, as some drivers do.
struct LimitedPinner {
    pinmem_connect_options options();

    size_t largest = SIZE_MAX;
    std::atomic<size_t> pinned{0};
};

bool within_one_registration(const pinmem_slice* slice, const void* block, size_t bytes);

class AllocatorTest : public testing::Test {
protected:
    AllocatorTest() { reconnect({}); }
    ~AllocatorTest() override;

    void reconnect(pinmem_connect_options options);
    HeapPtr make_heap(pinmem_heap_options options = {}) const;
    // To this process, as the daemon counts.
    static uint64_t charged() { return shared_daemon().stats().process_used; }

    pinmem_client* client = nullptr;
};

}  // namespace pinmem::test
