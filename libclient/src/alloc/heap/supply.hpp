// A heap's slices: when to acquire one and how large, and when to release it.
//
// Its lock is dropped for every call to the daemon: see daemon_calls.hpp. Threads whose needs the
// heap can already meet never take it.
#pragma once

#include <pinmem/heap.h>

#include <functional>
#include <list>

#include "libclient/src/alloc/heap/daemon_calls.hpp"
#include "libclient/src/alloc/heap/page_store.hpp"
#include "libclient/src/alloc/slice_source.hpp"

namespace pinmem::heap {

class Supply {
public:
    struct Need {
        size_t bytes;
        size_t alignment;
        size_t headroom;      // for kStep: what the block may yet grow by
        uint32_t timeout_ms;  // for kWait
    };
    enum class Effort {
        kStep,   // ask for more than is needed
        kExact,  // ask for no more
        kWait,   // the same, and wait for a release
    };
    enum class Release {
        kSurplus,  // what is over the cache's bound
        kCache,    // all that is unused, but the initial slice
        kAll,      // all that is unused
    };

    Supply(PageStore& pages, pinmem_client* client, const pinmem_heap_options& options,
           const pinmem_acquire_options& acquire);

    Status acquire_initial(size_t bytes);
    // Adds slices until `attempt` succeeds.
    Status grow(Need need, Effort effort, const std::function<bool()>& attempt);

    // Cheap unless there is something to do. The caller holds no other lock of the heap.
    void release_surplus() {
        if (pages_.surplus_bytes() <= cache_limit()) return;
        Lock lock(mutex_);
        release_locked(Release::kSurplus, lock);
    }
    // These two also wait for the slices that other threads are releasing.
    void release(Release which);
    // Releases all that is unused, unless `bytes` more would be over the maximum even then.
    void make_room(size_t bytes);
    // In a forked child, where the rest of the heap may have been caught halfway through a change.
    void release_inherited();

    Status register_all(bool require);

    const SliceSource& source() const { return source_; }
    uint64_t lock_waits() const { return mutex_.waits() + calls_.waits(); }

private:
    using Lock = DaemonCalls::Lock;

    struct Holding {
        SlicePtr slice;
        Region region;
    };

    size_t cache_limit() const { return waiters_ != 0 ? 0 : cache_bytes_; }
    size_t room() const;
    Status add_slice(Need need, Effort effort, Lock& lock);
    Result<SlicePtr> acquire(size_t bytes, bool ample, Lock& lock);
    Result<SlicePtr> acquire_waiting(size_t bytes, uint32_t timeout_ms, Lock& lock);
    bool serves_all_bands(size_t asked, size_t got) const;
    // `region` has the slice's policy, and the rest is filled in.
    Status adopt(SlicePtr& slice, Region region);
    Status register_locked(bool require);
    void release_locked(Release which, Lock& lock);
    void discard(SlicePtr slice, Lock& lock);
    Region* next_to_release(Release which);
    Error refuse_full(size_t bytes) const;

    PageStore& pages_;
    const uint64_t max_bytes_;
    const uint64_t slice_bytes_;
    const uint64_t cache_bytes_;
    std::atomic<unsigned> waiters_{0};  // for them, nothing is cached
    SliceSource source_;
    CountingMutex mutex_;
    DaemonCalls calls_;
    std::list<Holding> holdings_;
    uint64_t unanswered_calls_ = 0;
    Error last_unanswered_;
};

}  // namespace pinmem::heap
