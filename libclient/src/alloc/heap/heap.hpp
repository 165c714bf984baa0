// The heap: thread caches over shards of spans, over runs of pages, over slices.
//
// Each layer is asked only when the one above has nothing. Locks are taken in this order: a
// heap's anchor, its supply or its deferred list, its cache set, a cache, a shard, the page store.
#pragma once

#include <pinmem/heap.h>

#include "libclient/src/alloc/heap/cache_set.hpp"
#include "libclient/src/alloc/heap/deferred.hpp"
#include "libclient/src/alloc/heap/presence.hpp"
#include "libclient/src/alloc/heap/supply.hpp"

struct pinmem_heap {
public:
    using Block = pinmem::heap::Block;
    using Span = pinmem::heap::Span;
    using ThreadCache = pinmem::heap::ThreadCache;

    struct Request {
        size_t bytes;
        size_t alignment;
        bool zeroed = false;
        bool growing = false;  // it is likely to be reallocated to a larger size
    };

    // In a forked child only the slices go: the rest may have been caught halfway through a change.
    struct Destroy {
        void operator()(pinmem_heap* heap) const;
    };
    using Handle = std::unique_ptr<pinmem_heap, Destroy>;

    // Acquires the initial size.
    static pinmem::Result<Handle> create(pinmem_client* client, const pinmem_heap_options& options,
                                         const pinmem_acquire_options& acquire);

    pinmem_heap(pinmem_client* client, const pinmem_heap_options& options,
                const pinmem_acquire_options& acquire);
    pinmem_heap(const pinmem_heap&) = delete;
    pinmem_heap& operator=(const pinmem_heap&) = delete;
    ~pinmem_heap();

    // The fast paths. Null or false means that nothing has happened.
    [[gnu::always_inline]] void* try_allocate(size_t bytes, size_t alignment_mask = 0) {
        const size_t last_byte = (bytes - 1) | alignment_mask | small_mask_;
        if (last_byte >= pinmem::heap::kMaxSmall) [[unlikely]]
            return nullptr;
        ThreadCache* cache = caches_.mine();
        if (cache == nullptr) [[unlikely]]
            return nullptr;
        return cache->pop(pinmem::heap::class_of_last_byte(last_byte));
    }

    [[gnu::always_inline]] bool try_free(uintptr_t address) {
        ThreadCache* cache = caches_.mine();
        Span* span = pages_.find(address);
        if (cache == nullptr || span == nullptr) [[unlikely]]
            return false;
        std::atomic<bool>* flag = span->claim_small(address);
        if (flag == nullptr) [[unlikely]]
            return false;
        if (!cache->push({span->size_class, span->block_bytes}, {address, flag})) [[unlikely]] {
            free_claimed(*span, {address, flag});
        }
        return true;
    }

    pinmem::Result<void*> allocate(Request request);
    pinmem::Result<void*> reallocate(uintptr_t address, size_t bytes);
    pinmem::Status free(uintptr_t address, pinmem_fence* fence);
    // Null unless a live block starts there.
    Span* live_span(uintptr_t address) const;

    pinmem::Status trim();
    pinmem::Status register_slices(bool require);
    pinmem_heap_stats stats();

    bool inherited() const { return supply_.source().inherited(); }

    // For presence.hpp.
    ThreadCache& attach() { return caches_.attach(); }
    void detach(ThreadCache& cache);
    void give_back_cache();

private:
    class Allocation;

    ThreadCache& my_cache();
    void free_claimed(Span& span, Block block) noexcept;
    pinmem::Error report_bad_free(uintptr_t address);

    const size_t alignment_;
    const size_t small_mask_;  // all ones if no size class is aligned enough
    pinmem::heap::PageStore pages_;
    pinmem::heap::CacheSet caches_;
    pinmem::heap::Supply supply_;
    pinmem::heap::Deferred deferred_;
    pinmem::heap::Presence presence_;
    const uint32_t fence_wait_ms_;
    const pinmem_bad_free_fn on_bad_free_;
    void* const user_;
    std::atomic<uint64_t> bad_frees_{0};
};

namespace pinmem::heap {

Error refuse_inherited_heap();

}  // namespace pinmem::heap
