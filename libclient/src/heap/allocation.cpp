// An allocation that the fast path could not serve, from the cheapest remedy to the dearest.
#include <cstring>

#include "libclient/src/checks.hpp"
#include "libclient/src/fence/deadline.hpp"
#include "libclient/src/heap/heap.hpp"

using namespace pinmem;
using namespace pinmem::heap;

class pinmem_heap::Allocation {
public:
    Allocation(pinmem_heap& heap, size_t bytes, size_t alignment) : heap_(heap), dirty_(bytes) {
        const size_t last_byte = (bytes - 1) | (std::min(alignment, kPage) - 1);
        if (last_byte < kMaxSmall && alignment <= kPage) {
            size_ = class_of_last_byte(last_byte);
            cache_ = &heap.my_cache();
        } else {
            size_ = {kLargeClass, round_up(bytes, kPage)};
            alignment_ = std::max(alignment, kPage);
        }
    }

    int run() {
        if (cache_ != nullptr && (block_ = cache_->pop(size_)) != nullptr) return 0;
        if (attempt(Reach::kPreferred)) return 0;
        if (heap_.deferred_.pending_bytes() != 0) heap_.deferred_.collect_all();

        int code = grow(Supply::Effort::kStep);
        if (is_shortage(code)) code = grow(Supply::Effort::kExact);
        if (is_shortage(code)) code = reclaim_and_grow();
        if (is_shortage(code) && code != -ENOMEM && reclaim_from_heaps(&heap_)) {
            code = grow(Supply::Effort::kExact);
        }
        if (LockedCall::on_this_thread()) return code;
        if (is_shortage(code) && heap_.deferred_.pending_bytes() != 0) code = wait_for_fences();
        if (is_shortage(code) && heap_.supply_.source().may_wait()) code = wait_for_release();
        if (const size_t deferred =
                is_shortage(code) || code == -ETIMEDOUT ? heap_.deferred_.bytes() : 0) {
            return refuse(-code, client::last_error().message, "; ", format_size(deferred),
                          " of the heap still waits for fences");
        }
        return code;
    }

    void* block() const { return block_; }
    size_t dirty_bytes() const { return dirty_; }

private:
    bool attempt(Reach reach) {
        if (cache_ != nullptr) {
            block_ = cache_->allocate(size_, reach);
        } else if (const auto [span, dirty] =
                       heap_.pages_.take(kLargeClass, size_.bytes, alignment_, reach);
                   span != nullptr) {
            block_ = Block{span->base, span->live.data()}.hand_out();
            dirty_ = std::min(dirty_, dirty);
        }
        return block_ != nullptr;
    }

    size_t span_bytes() const {
        return size_.bytes * (cache_ != nullptr ? blocks_in_span(size_.index) : 1);
    }

    int grow(Supply::Effort effort, uint32_t timeout_ms = 0) {
        return heap_.supply_.grow({span_bytes(), alignment_, timeout_ms}, effort,
                                  [this](Reach reach) { return attempt(reach); });
    }

    bool scavenge() {
        heap_.caches_.drain_all();
        if (attempt(Reach::kAnywhere)) return true;
        return cache_ != nullptr && (block_ = heap_.caches_.steal(size_.index)) != nullptr;
    }

    // Ends with a try at growing, so that a failure leaves that refusal as the last error.
    int reclaim_and_grow() {
        if (scavenge()) return 0;
        heap_.supply_.make_room(span_bytes());
        return grow(Supply::Effort::kExact);
    }

    int wait_for_fences() {
        Deferred& deferred = heap_.deferred_;
        Backoff backoff(Deadline(heap_.fence_wait_ms_));
        for (;;) {
            const uint64_t collected = deferred.collected();
            const bool last_try = !backoff.pause() || deferred.pending_bytes() == 0;
            deferred.collect_all();
            if (!last_try && deferred.collected() == collected) continue;
            const int code = reclaim_and_grow();
            if (last_try || !is_shortage(code)) return code;
        }
    }

    // The daemon cannot see a fence complete. So while any is pending, the wait is made in rounds,
    // although each one starts again at the back of the daemon's queue.
    int wait_for_release() {
        constexpr uint32_t kRoundMs = 50;
        const uint32_t timeout_ms = heap_.supply_.source().options().timeout_ms;
        const Deadline deadline(timeout_ms);
        for (bool first = true;; first = false) {
            const uint32_t left = deadline.left_ms();
            const bool last = left <= kRoundMs || heap_.deferred_.pending_bytes() == 0;
            const int code = grow(Supply::Effort::kWait, last ? left : kRoundMs);
            if (code != -ETIMEDOUT) return code;
            heap_.deferred_.collect_all();
            if (scavenge()) return 0;
            if (!last) continue;
            if (first) return code;
            return refuse(ETIMEDOUT, "the last round of a wait of ", timeout_ms, " ms ",
                          client::last_error().message);
        }
    }

    pinmem_heap& heap_;
    SizeClass size_{};
    size_t alignment_ = kPage;
    ThreadCache* cache_ = nullptr;  // for a small block
    void* block_ = nullptr;
    size_t dirty_;
};

int pinmem_heap::allocate(Request request, void*& block) {
    if (inherited()) return refuse_inherited_heap();
    if (const int code = check_size(request.bytes)) return code;
    Allocation allocation(*this, std::max<size_t>(request.bytes, 1),
                          std::max(request.alignment, alignment_));
    const int code = allocation.run();
    supply_.settle();
    if (code != 0) return code;
    block = allocation.block();
    if (request.zeroed) std::memset(block, 0, allocation.dirty_bytes());
    return 0;
}
