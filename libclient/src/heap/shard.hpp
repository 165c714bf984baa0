// The spans of one thread cache that have blocks to spare.
//
// A thread refills only from its own shard, so threads share neither a lock nor the cache lines of
// their blocks' flags. Another thread takes the lock only to return a batch that it has freed.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "libclient/src/heap/counting_mutex.hpp"
#include "libclient/src/heap/page_store.hpp"

namespace pinmem::heap {

class alignas(64) Shard {
public:
    explicit Shard(PageStore& pages) : pages_(pages) {}

    // Both fill the front of `blocks`, and return how many there were.
    size_t take_spare(unsigned size_class, std::span<Block> blocks);
    size_t take(unsigned size_class, std::span<Block> blocks, Reach reach);

    // Returns each block to the shard that it came from. Overwrites `blocks`.
    static void give_back(PageStore& pages, std::span<Block> blocks);

    // Live, cached or deferred.
    size_t out_bytes() const { return out_bytes_.load(std::memory_order_relaxed); }
    uint64_t lock_waits() const { return mutex_.waits(); }

private:
    size_t take_listed(unsigned size_class, std::span<Block> blocks);
    void put(Span& span, const Block& block);
    void list(Span& span);
    void unlist(Span& span);

    CountingMutex mutex_;
    PageStore& pages_;
    std::atomic<size_t> out_bytes_{0};
    std::array<Span*, kClasses> listed_{};
};

}  // namespace pinmem::heap
