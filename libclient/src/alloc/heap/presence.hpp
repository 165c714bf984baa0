// How those who do not own a heap reach it: threads that exit, and others that need its cache.
//
// Either can come while the heap is being destroyed, or long after. So they share an anchor with
// it, whose lock the heap takes to leave.
#pragma once

#include <memory>

struct pinmem_heap;

namespace pinmem::heap {

class ThreadCache;
struct Anchor;

class Presence {
public:
    // The heap must be complete: others can reach it from here on.
    void announce(pinmem_heap& heap);
    // Waits for those who are inside.
    void withdraw();

    // The calling thread's cache, which is attached on the first call.
    ThreadCache& my_cache() const;

private:
    std::shared_ptr<Anchor> anchor_;
};

// Quotas count the whole process, so before anything of ours reports a shortage, every other heap
// gives back what it caches. The caller holds no lock of any heap. True if there was such a heap:
// even one with nothing left may have just given it back for another thread.
bool reclaim_from_heaps(const pinmem_heap* except);

}  // namespace pinmem::heap
