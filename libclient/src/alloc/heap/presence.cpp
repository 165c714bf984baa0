#include "libclient/src/alloc/heap/presence.hpp"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "libclient/src/alloc/heap/heap.hpp"
#include "libclient/src/alloc/this_thread.hpp"
#include "libclient/src/session/fork_gate.hpp"

namespace pinmem::heap {

struct Anchor {
    std::mutex mutex;
    std::atomic<pinmem_heap*> heap{nullptr};
    const uint64_t generation = client::fork_generation();

    // In a forked child the lock may be held by a thread that is not there.
    bool gone() const { return heap == nullptr || generation != client::fork_generation(); }

    template <typename Visit>
    void visit(Visit with_heap) {
        if (gone()) return;
        const std::lock_guard lock(mutex);
        if (pinmem_heap* alive = heap) with_heap(*alive);
    }
};

namespace {

struct Attachment {
    std::shared_ptr<Anchor> anchor;
    ThreadCache* cache;
};

struct Attachments {
    Attachments() = default;
    Attachments(const Attachments&) = delete;
    Attachments& operator=(const Attachments&) = delete;
    ~Attachments() {
        for (const Attachment& each : all) {
            each.anchor->visit([&](pinmem_heap& heap) { heap.detach(*each.cache); });
        }
    }

    std::vector<Attachment> all;
};

struct Directory {
    std::mutex mutex;
    std::vector<std::shared_ptr<Anchor>> anchors;
};

// Never destroyed: other threads may use heaps while the process exits.
Directory& directory() {
    static Directory* const instance = [] {
        auto* made = new Directory;
        const auto unlock = [] { directory().mutex.unlock(); };
        pthread_atfork([] { directory().mutex.lock(); }, unlock, unlock);
        return made;
    }();
    return *instance;
}

}  // namespace

void Presence::announce(pinmem_heap& heap) {
    anchor_ = std::make_shared<Anchor>();
    anchor_->heap = &heap;
    const std::lock_guard lock(directory().mutex);
    directory().anchors.push_back(anchor_);
}

void Presence::withdraw() {
    if (anchor_ == nullptr) return;
    anchor_->visit([&](pinmem_heap&) { anchor_->heap = nullptr; });
    const std::lock_guard lock(directory().mutex);
    std::erase(directory().anchors, anchor_);
}

ThreadCache& Presence::my_cache() const {
    std::vector<Attachment>& mine = PerThread<Attachments>::get().all;
    for (const Attachment& each : mine) {
        if (each.anchor == anchor_) return *each.cache;
    }
    std::erase_if(mine, [](const Attachment& each) { return each.anchor->gone(); });
    mine.reserve(mine.size() + 1);
    mine.push_back({anchor_, &anchor_->heap.load()->attach()});
    return *mine.back().cache;
}

bool reclaim_from_heaps(const pinmem_heap* except) {
    std::vector<std::shared_ptr<Anchor>> anchors;
    {
        const std::lock_guard lock(directory().mutex);
        anchors = directory().anchors;
    }
    bool any = false;
    for (const auto& anchor : anchors) {
        if (anchor->heap == except) continue;
        anchor->visit([](pinmem_heap& heap) { heap.give_back_cache(); });
        any = true;
    }
    return any;
}

}  // namespace pinmem::heap
