// An allocation that the fast path could not serve, from the cheapest remedy to the dearest.
#include <cstring>

#include "libclient/src/alloc/heap/heap.hpp"
#include "libclient/src/alloc/limits.hpp"
#include "libclient/src/session/deadline.hpp"

using namespace pinmem;
using namespace pinmem::heap;

class pinmem_heap::Allocation {
public:
    Allocation(pinmem_heap& heap, size_t bytes, size_t alignment, bool growing)
        : heap_(heap), dirty_(bytes) {
        const size_t last_byte = (bytes - 1) | (std::min(alignment, kPage) - 1);
        if (last_byte < kMaxSmall && alignment <= kPage) {
            size_ = class_of_last_byte(last_byte);
            cache_ = &heap.my_cache();
        } else {
            size_ = {kLargeClass, round_up(bytes, kPage)};
            alignment_ = std::max(alignment, kPage);
            // Or a block that grows bit by bit would be copied every 2 MiB.
            if (growing) headroom_ = std::min<size_t>(bytes / 2, excess_over(kMaxStep, bytes));
        }
    }

    Status run() {
        if (cache_ != nullptr && (block_ = cache_->pop(size_)) != nullptr) return {};
        if (attempt()) return {};
        if (heap_.deferred_.pending_bytes() != 0) heap_.deferred_.collect_all();

        const client::OneCall call;
        Status status = grow(Supply::Effort::kStep);
        const auto is_short = [&] { return is_shortage(status.code()); };
        if (is_short()) status = grow(Supply::Effort::kExact);
        // Trading an unused slice for a smaller one is safe only while the pool has room: from a
        // full one, a waiting client would take what the heap releases.
        if (status.code() == ENOSPC) reach_ = Reach::kAnywhere;
        if (is_short()) status = reclaim_and_grow();
        if (is_short() && status.code() != ENOMEM && reclaim_from_heaps(&heap_)) {
            status = grow(Supply::Effort::kExact);
        }
        reach_ = Reach::kAnywhere;
        if (is_short() && attempt()) return {};
        if (DaemonCalls::inside_one()) return status;
        if (is_short() && heap_.deferred_.pending_bytes() != 0) status = wait_for_fences();
        if (is_short() && heap_.supply_.source().may_wait()) status = wait_for_release();
        const size_t deferred = heap_.deferred_.bytes();
        if (deferred == 0 || !(is_short() || status.code() == ETIMEDOUT)) return status;
        return fail(status.code(), status.error().figures, status.error().message, "; ",
                    format_size(deferred), " of the heap still waits for fences");
    }

    void* block() const { return block_; }
    size_t dirty_bytes() const { return dirty_; }

private:
    bool attempt() {
        if (cache_ != nullptr) {
            block_ = cache_->allocate(size_, reach_);
        } else if (const auto [span, dirty] =
                       heap_.pages_.take(kLargeClass, size_.bytes, alignment_, reach_);
                   span != nullptr) {
            block_ = Block{span->base, span->live.data()}.hand_out();
            dirty_ = std::min(dirty_, dirty);
        }
        return block_ != nullptr;
    }

    size_t span_bytes() const {
        return size_.bytes * (cache_ != nullptr ? blocks_in_span(size_.index) : 1);
    }

    Status grow(Supply::Effort effort, uint32_t timeout_ms = 0) {
        return heap_.supply_.grow({span_bytes(), alignment_, headroom_, timeout_ms}, effort,
                                  [this] { return attempt(); });
    }

    bool scavenge() {
        heap_.caches_.drain_all();
        if (attempt()) return true;
        return cache_ != nullptr && (block_ = heap_.caches_.steal(size_.index)) != nullptr;
    }

    // Ends with a try at growing, so that a failure is the daemon's own refusal.
    Status reclaim_and_grow() {
        if (scavenge()) return {};
        heap_.supply_.make_room(span_bytes());
        return grow(Supply::Effort::kExact);
    }

    Status wait_for_fences() {
        Deferred& deferred = heap_.deferred_;
        client::Backoff backoff(client::Deadline(heap_.fence_wait_ms_));
        Interrupts interrupts = heap_.supply_.source().interrupts();
        for (;;) {
            if (Status status = interrupts.check("a fence"); !status) return status;
            const uint64_t collected = deferred.collected();
            const bool last_try = !backoff.pause() || deferred.pending_bytes() == 0;
            deferred.collect_all();
            if (!last_try && deferred.collected() == collected) continue;
            Status status = reclaim_and_grow();
            if (last_try || !is_shortage(status.code())) return status;
        }
    }

    // The daemon cannot see a fence complete. So while any is pending, the wait is made in rounds,
    // although each one starts again at the back of the daemon's queue.
    Status wait_for_release() {
        constexpr uint32_t kRoundMs = 50;
        const uint32_t timeout_ms = heap_.supply_.source().options().timeout_ms;
        const client::Deadline deadline(timeout_ms);
        Interrupts interrupts = heap_.supply_.source().interrupts();
        for (bool first = true;; first = false) {
            // A round can end just before the session would have asked.
            if (Status status = interrupts.check("pinmemd"); !status) return status;
            const uint32_t left = deadline.left_ms();
            const bool last = left <= kRoundMs || heap_.deferred_.pending_bytes() == 0;
            Status status = grow(Supply::Effort::kWait, last ? left : kRoundMs);
            if (status.code() != ETIMEDOUT) return status;
            heap_.deferred_.collect_all();
            if (scavenge()) return {};
            if ((first && last) || (is_unanswered(status.error()) && deadline.passed())) {
                return status;
            }
            if (!last) continue;
            return fail(ETIMEDOUT, status.error().figures, "the last round of a wait of ",
                        timeout_ms, " ms ", status.error().message);
        }
    }

    pinmem_heap& heap_;
    SizeClass size_{};
    size_t alignment_ = kPage;
    size_t headroom_ = 0;
    Reach reach_ = Reach::kPreferred;
    ThreadCache* cache_ = nullptr;  // for a small block
    void* block_ = nullptr;
    size_t dirty_;
};

Result<void*> pinmem_heap::allocate(Request request) {
    if (inherited()) return refuse_inherited_heap();
    if (const Status status = check_size(request.bytes); !status) return status.error();
    Allocation allocation(*this, std::max<size_t>(request.bytes, 1),
                          std::max(request.alignment, alignment_), request.growing);
    const Status status = allocation.run();
    supply_.release_surplus();
    if (!status) return status.error();
    if (request.zeroed) std::memset(allocation.block(), 0, allocation.dirty_bytes());
    return allocation.block();
}
