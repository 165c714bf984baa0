// The calls to the daemon that one heap's threads have under way.
//
// Acquires go one at a time while the daemon is prompt, so that one slice serves all who need it.
// But no lock is held across them, and nobody queues behind one that is overdue: each thread then
// makes its own, which has its own deadline and can be interrupted.
//
// The supply's lock guards all of this, and the waits drop it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "libclient/src/alloc/heap/counting_mutex.hpp"
#include "libclient/src/alloc/interrupts.hpp"

namespace pinmem::heap {

class DaemonCalls {
public:
    using Lock = std::unique_lock<CountingMutex>;

    // Drops the lock for as long as it exists. Allocates nothing, since frees make calls too.
    class Call {
    public:
        // `bytes` is what it acquires, or 0 for a release.
        Call(DaemonCalls& calls, Lock& lock, size_t bytes);
        Call(const Call&) = delete;
        Call& operator=(const Call&) = delete;
        ~Call();

    private:
        friend DaemonCalls;

        DaemonCalls& calls_;
        Lock& lock_;
        const size_t bytes_;
        const uint64_t number_;
        const client::Clock::time_point start_ = client::Clock::now();
        Call* older_;
    };

    // Whether this thread is in a callback of any heap's call. It must then wait neither for memory
    // nor for other threads' acquires, since either may depend on the call that it holds up.
    static bool inside_one();

    bool any() const { return newest_ != nullptr; }
    size_t bytes_on_their_way() const { return bytes_; }
    // Rises whenever a call begins beside another.
    uint64_t overlaps() const { return overlaps_; }
    uint64_t waits() const { return waits_.load(std::memory_order_relaxed); }

    // Waits until no acquire is under way, or the calls that are under way now are overdue. Asks
    // `served` after each call, and returns true as soon as that does.
    bool give_way(Lock& lock, const std::function<bool()>& served);
    // These wait for the calls that are under way now. A release takes a bounded time.
    Status await_all(Lock& lock, Interrupts interrupts);
    void await_releases(Lock& lock);

private:
    bool any_before(uint64_t number, bool releases_only) const;

    std::condition_variable_any ended_;
    Call* newest_ = nullptr;
    size_t bytes_ = 0;
    uint64_t begun_ = 0;
    uint64_t overlaps_ = 0;
    std::atomic<uint64_t> waits_{0};
};

}  // namespace pinmem::heap
