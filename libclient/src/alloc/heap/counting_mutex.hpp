// A mutex that counts how often it was found taken, for the heap's statistics.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace pinmem::heap {

class CountingMutex {
public:
    void lock() {
        if (mutex_.try_lock()) return;
        waits_.fetch_add(1, std::memory_order_relaxed);
        // Most holders are done in well under the time that sleeping and waking would take.
        for (int spin = 0; spin < kSpins; ++spin) {
            for (int pause = 0; pause < kPausesPerSpin; ++pause) relax();
            if (mutex_.try_lock()) return;
        }
        mutex_.lock();
    }
    bool try_lock() { return mutex_.try_lock(); }
    void unlock() { mutex_.unlock(); }

    uint64_t waits() const { return waits_.load(std::memory_order_relaxed); }

private:
    static constexpr int kSpins = 32;
    static constexpr int kPausesPerSpin = 8;

    static void relax() {
#ifdef __x86_64__
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        asm volatile("isb");  // "yield" takes no time on a core with one thread
#endif
    }

    std::mutex mutex_;
    std::atomic<uint64_t> waits_{0};
};

}  // namespace pinmem::heap
