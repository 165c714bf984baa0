// The pages that a heap holds, and the spans that are cut from them.
//
// One lock guards it, and nothing slow is done under that lock: slices come and go in Supply.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <span>

#include "libclient/src/alloc/heap/counting_mutex.hpp"
#include "libclient/src/alloc/heap/page_map.hpp"
#include "libclient/src/alloc/heap/runs.hpp"
#include "libclient/src/alloc/heap/span.hpp"

namespace pinmem::heap {

class PageStore {
public:
    struct Taken {
        Span* span = nullptr;    // null if nothing fits
        size_t dirty_bytes = 0;  // the rest is still zero
    };

    Span* find(uintptr_t address) const { return map_.find(address); }

    Taken take(unsigned size_class, size_t bytes, size_t alignment, Reach reach);
    // Grows or shrinks a large block where it is.
    bool resize(Span& span, size_t bytes);
    void give_back(Span& span);

    void add(Region& region, std::span<const uintptr_t> seams);
    // False if pages that are in use lie across one of them.
    bool add_seams(Region& region, std::span<const uintptr_t> seams);
    // Withdraws and returns the region that `choose` picks, which must be unused, or null. Only
    // in there may it look at the regions.
    template <typename Choose>
    Region* withdraw(Choose choose) {
        const std::lock_guard lock(mutex_);
        Region* region = choose();
        if (region != nullptr) {
            runs_.remove(*region);
            publish();
        }
        return region;
    }

    size_t surplus_bytes() const { return surplus_bytes_.load(std::memory_order_relaxed); }
    size_t idle_bytes();
    size_t large_bytes();
    BandUsage usage(unsigned band);
    uint64_t lock_waits() const { return mutex_.waits(); }

private:
    void publish();

    PageMap map_;
    std::atomic<size_t> surplus_bytes_{0};
    alignas(64) CountingMutex mutex_;  // apart from what every free reads
    Runs runs_;
    std::deque<Span> records_;
    std::array<Span*, kClasses + 1> spare_records_{};
    size_t large_bytes_ = 0;
};

}  // namespace pinmem::heap
