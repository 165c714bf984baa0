#include "libclient/src/heap/supply.hpp"

#include <algorithm>

#include "libclient/src/checks.hpp"
#include "libclient/src/heap/presence.hpp"

namespace pinmem::heap {
namespace {

constexpr uint64_t kMinStep = 2 * kMiB;  // also the alignment of every slice from a daemon
constexpr uint64_t kMaxStep = 64 * kMiB;
constexpr uint64_t kDefaultCache = 256 * kMiB;

}  // namespace

Supply::Supply(PageStore& pages, pinmem_client* client, const pinmem_heap_options& options,
               const pinmem_acquire_options& acquire)
    : pages_(pages),
      max_bytes_(options.max_bytes != 0 ? options.max_bytes : kUnlimited),
      slice_bytes_(options.slice_bytes),
      cache_bytes_(options.cache_bytes != 0 ? options.cache_bytes : kDefaultCache),
      source_(client, acquire) {}

size_t Supply::room() const {
    return excess_over(max_bytes_, source_.totals().held);
}

size_t Supply::step() const {
    const uint64_t half_again = round_up(source_.totals().held / 2, kMinStep);
    const uint64_t wanted =
        slice_bytes_ != 0 ? slice_bytes_ : std::clamp(half_again, kMinStep, kMaxStep);
    return std::min(wanted, round_down(room(), kMinStep));
}

int Supply::acquire_initial(size_t bytes) {
    SlicePtr slice;
    if (const int code = source_.acquire_or_reclaim(bytes, slice)) return code;
    if (source_.totals().held > max_bytes_) {
        const size_t rounded = slice->size();
        slice.reset();
        return refuse_full(rounded);
    }
    const std::lock_guard lock(mutex_);
    return adopt(std::move(slice), false, true);
}

int Supply::grow(Need need, Effort effort, const std::function<bool(Reach)>& attempt) {
    const size_t padded = need.bytes + need.alignment - kPage;
    size_t least = need.alignment > kMinStep ? padded : need.bytes;

    std::unique_lock lock(mutex_);
    // A thread that was already running can take the new pages first, hence the loop.
    Reach reach = effort == Effort::kStep ? Reach::kPreferred : Reach::kAnywhere;
    while (!attempt(reach)) {
        if (least > room()) return refuse_full(least);
        const size_t bytes = effort == Effort::kStep ? std::max(least, step()) : least;
        SlicePtr slice;
        const int code = effort == Effort::kWait
                             ? acquire_waiting(bytes, need.timeout_ms, lock, slice)
                             : acquire_locked(bytes, slice);
        if (code != 0) return code;

        const size_t got = slice->size();
        if (source_.totals().held > max_bytes_) {
            slice.reset();
            return refuse_full(got);
        }
        if (slice->place(slice->base(), need.bytes, need.alignment) == 0) {
            slice.reset();
            if (least == padded) return refuse_across_seams(need.bytes);
            least = padded;
            continue;
        }
        const uint64_t usual = std::max(kMaxStep, slice_bytes_);
        const bool dedicated = least > usual && got - least < usual;
        if (const int failure = adopt(std::move(slice), dedicated, false)) return failure;
        reach = Reach::kAnywhere;
    }
    return 0;
}

int Supply::acquire_locked(size_t bytes, SlicePtr& slice) {
    const LockedCall call;
    return source_.acquire(bytes, 0, slice);
}

int Supply::acquire_waiting(size_t bytes, uint32_t timeout_ms, std::unique_lock<Mutex>& lock,
                            SlicePtr& slice) {
    ++waiters_;
    release_locked(Release::kAll);
    lock.unlock();
    const int code = guarded([&] { return source_.acquire(bytes, timeout_ms, slice); });
    --waiters_;
    lock.lock();
    return code;
}

int Supply::adopt(SlicePtr slice, bool dedicated, bool kept) {
    if ((uint64_t{slice->base()} + slice->size()) >> PageMap::kAddressBits != 0) {
        return refuse(ENOTSUP, "a slice was mapped above the 48 address bits that a heap covers");
    }
    const Region region{.slice = slice->get(),
                        .base = slice->base(),
                        .bytes = round_down(slice->size(), kPage),
                        .dedicated = dedicated,
                        .kept = kept};
    std::list<Holding> added;
    Holding& holding = added.emplace_back(Holding{std::move(slice), region});
    pages_.add(holding.region, holding.slice->seams());
    holdings_.splice(holdings_.end(), added);

    // A driver has come up since the older slices came. If one of them cannot follow, the
    // statistics say so, and it is no reason to fail this allocation.
    if (holding.slice->registered() && source_.totals().unregistered != 0) register_locked(false);
    return 0;
}

int Supply::register_all(bool require) {
    if (!require && source_.totals().unregistered == 0) return 0;
    const std::lock_guard lock(mutex_);
    const int code = register_locked(require);
    if (code == 0 && require) source_.require_registration();
    return code;
}

int Supply::register_locked(bool require) {
    int straddled = 0;
    for (Holding& holding : holdings_) {
        if (holding.slice->registered()) continue;
        if (const int code = holding.slice->register_now(require)) return code;
        if (!holding.slice->registered()) break;  // there is no driver yet
        if (!pages_.add_seams(holding.region, holding.slice->seams())) {
            straddled =
                refuse(E2BIG, "the driver took a slice of ", format_size(holding.region.bytes),
                       " only in pieces, and blocks that are in use lie across them "
                       "(start the driver before allocating)");
        }
    }
    return straddled;
}

void Supply::release(Release which) {
    const std::lock_guard lock(mutex_);
    release_locked(which);
}

void Supply::make_room(size_t bytes) {
    const std::lock_guard lock(mutex_);
    const uint64_t in_use = excess_over(source_.totals().held, pages_.idle_bytes());
    if (bytes <= excess_over(max_bytes_, in_use)) release_locked(Release::kAll);
}

void Supply::release_locked(Release which) {
    while (const Region* region = pages_.withdraw([&] { return next_to_release(which); })) {
        holdings_.remove_if([region](const Holding& each) { return &each.region == region; });
    }
}

// First one that the cache could never hold, or that is of no more use; then the oldest.
Region* Supply::next_to_release(Release which) {
    if (which == Release::kSurplus && pages_.surplus_bytes() <= cache_limit()) return nullptr;
    Region* oldest = nullptr;
    for (Holding& holding : holdings_) {
        Region& region = holding.region;
        if (region.used != 0 || (region.kept && which != Release::kAll)) continue;
        if (region.bytes > cache_bytes_ || region.closed) return &region;
        if (oldest == nullptr || region.idle_since < oldest->idle_since) oldest = &region;
    }
    return oldest;
}

void Supply::release_inherited() {
    if (!mutex_.try_lock()) return;
    holdings_.clear();
    mutex_.unlock();
}

int Supply::refuse_full(size_t bytes) const {
    const uint64_t held = source_.totals().held;
    return refuse_over_limit({.requested = bytes, .used = held, .limit = max_bytes_},
                             "heap full: it holds ", format_size(held), " of ",
                             format_size(max_bytes_), " and needs a slice of ", format_size(bytes),
                             " (free blocks, or raise max_bytes in its options)");
}

}  // namespace pinmem::heap
