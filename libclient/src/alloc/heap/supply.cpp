#include "libclient/src/alloc/heap/supply.hpp"

#include <algorithm>

#include "libclient/src/alloc/limits.hpp"

namespace pinmem::heap {
namespace {

// Other threads' calls may never cease, and a request that cannot fit must still fail.
constexpr int kMostDisputedRefusals = 8;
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
    return excess_over(max_bytes_, source_.totals().held + calls_.bytes_on_their_way());
}

Status Supply::acquire_initial(size_t bytes) {
    auto acquired = source_.acquire_or_reclaim(bytes, source_.deadline());
    if (!acquired) return acquired.error();
    SlicePtr& slice = *acquired;
    if (source_.totals().held > max_bytes_) {
        const size_t rounded = slice->size();
        slice.reset();
        return refuse_full(rounded);
    }
    const std::lock_guard lock(mutex_);
    return adopt(slice, {.mixed = true, .kept = true});
}

Status Supply::grow(Need need, Effort effort, const std::function<bool()>& attempt) {
    Lock lock(mutex_);
    if (calls_.give_way(lock, attempt)) return {};
    // A thread that was already running can take the new pages first, hence the loop.
    for (int disputed = 0; !attempt();) {
        const bool began_alone = !calls_.any();
        const uint64_t overlaps = calls_.overlaps();
        Status status = add_slice(need, effort, lock);
        if (status) continue;

        // Threads at the edge of a limit must not fail each other: another one's call may bring
        // the pages that this one needs, or make room for them.
        const bool alone = began_alone && overlaps == calls_.overlaps();
        if (alone || effort != Effort::kExact || !is_shortage(status.code()) ||
            DaemonCalls::inside_one() || ++disputed > kMostDisputedRefusals) {
            return status;
        }
        const uint64_t unanswered = unanswered_calls_;
        if (Status waited = calls_.await_all(lock, source_.interrupts()); !waited) return waited;
        // To ask now would be to wait out a second timeout.
        if (unanswered != unanswered_calls_) return attempt() ? Status() : last_unanswered_;
        if (calls_.give_way(lock, attempt)) break;
    }
    return {};
}

Status Supply::add_slice(Need need, Effort effort, Lock& lock) {
    const size_t padded = padded_bytes(need.bytes, need.alignment);
    const unsigned band = band_of(padded);
    const BandUsage usage = pages_.usage(band);
    const size_t step = slice_bytes_ != 0 ? slice_bytes_ : step_of(band, usage);

    for (size_t least = need.alignment > kMinStep ? padded : need.bytes;; least = padded) {
        if (least > room()) return refuse_full(least);
        size_t bytes = least;
        // Beside an overdue call, a step for each thread would add up to far too much.
        if (effort == Effort::kStep && calls_.bytes_on_their_way() == 0) {
            const size_t wanted = slice_for(least + need.headroom, step, usage);
            bytes = std::max<size_t>(least, std::min(wanted, round_down(room(), kMinStep)));
        }
        auto acquired = effort == Effort::kWait ? acquire_waiting(bytes, need.timeout_ms, lock)
                                                : acquire(bytes, effort == Effort::kStep, lock);
        if (!acquired) return acquired.error();

        SlicePtr& slice = *acquired;
        const size_t got = slice->size();
        const bool too_much = source_.totals().held > max_bytes_;
        if (too_much || slice->place(slice->base(), need.bytes, need.alignment) == 0) {
            discard(std::move(slice), lock);
            if (too_much) return refuse_full(got);
            if (least == padded) return refuse_across_seams(need.bytes);
            continue;
        }
        const bool mixed = serves_all_bands(bytes, got);
        const size_t least_block = mixed || got <= step ? 0 : padded / 2;
        Status status = adopt(slice, {.least_block = least_block, .mixed = mixed});
        if (!status) discard(std::move(slice), lock);
        return status;
    }
}

Result<SlicePtr> Supply::acquire(size_t bytes, bool ample, Lock& lock) {
    auto acquired = [&] {
        const DaemonCalls::Call call(calls_, lock, round_up(bytes, kMinStep));
        return source_.acquire(bytes, ample);
    }();
    if (!acquired && is_unanswered(acquired.error())) {
        last_unanswered_ = acquired.error();
        ++unanswered_calls_;
    }
    return acquired;
}

// It is not among `calls_`, since it may take for ever.
Result<SlicePtr> Supply::acquire_waiting(size_t bytes, uint32_t timeout_ms, Lock& lock) {
    ++waiters_;
    const client::ScopeExit resume([&] {
        --waiters_;
        if (!lock) lock.lock();
    });
    release_locked(Release::kAll, lock);
    lock.unlock();
    return source_.acquire_waiting(bytes, timeout_ms);
}

// Where a slice for each band would cost more than it saves.
bool Supply::serves_all_bands(size_t asked, size_t got) const {
    const size_t rounded = round_up(asked, kMinStep);
    const bool has_larger_pages = got >= rounded + std::min(rounded, kMaxStep);
    if (has_larger_pages || asked <= slice_bytes_) return true;
    // The first of the smallest slices, so that a small heap needs no second.
    return got <= kMinStep &&
           std::ranges::none_of(holdings_, [](const Holding& each) { return each.region.mixed; });
}

// If it fails, the caller still has the slice.
Status Supply::adopt(SlicePtr& slice, Region region) {
    if ((uint64_t{slice->base()} + slice->size()) >> PageMap::kAddressBits != 0) {
        return fail(ENOTSUP, "a slice was mapped above the 48 address bits that a heap covers");
    }
    // That may have been asked for while the slice was on its way.
    if (source_.requires_registration() && !slice->registered()) {
        if (Status status = slice->register_now(true); !status) return status;
    }
    region.slice = slice->get();
    region.base = slice->base();
    region.bytes = round_down(slice->size(), kPage);
    std::list<Holding> added;
    Holding& holding = added.emplace_back(Holding{std::move(slice), region});
    pages_.add(holding.region, holding.slice->seams());
    holdings_.splice(holdings_.end(), added);

    // A driver has come up since the older slices came. If one of them cannot follow, the
    // statistics say so, and it is no reason to fail this allocation.
    if (holding.slice->registered() && source_.totals().unregistered != 0)
        static_cast<void>(register_locked(false));
    return {};
}

Status Supply::register_all(bool require) {
    if (!require && source_.totals().unregistered == 0) return {};
    const std::lock_guard lock(mutex_);
    Status status = register_locked(require);
    if (status && require) source_.require_registration();
    return status;
}

Status Supply::register_locked(bool require) {
    Status straddled;
    for (Holding& holding : holdings_) {
        if (holding.slice->registered()) continue;
        if (Status status = holding.slice->register_now(require); !status) return status;
        if (!holding.slice->registered()) break;  // there is no driver yet
        if (!pages_.add_seams(holding.region, holding.slice->seams())) {
            straddled =
                fail(E2BIG, "the driver took a slice of ", format_size(holding.region.bytes),
                     " only in pieces, and blocks that are in use lie across them "
                     "(start the driver before allocating)");
        }
    }
    return straddled;
}

void Supply::release(Release which) {
    Lock lock(mutex_);
    calls_.give_way(lock, [] { return false; });
    release_locked(which, lock);
    calls_.await_releases(lock);
}

void Supply::make_room(size_t bytes) {
    Lock lock(mutex_);
    calls_.await_releases(lock);
    const uint64_t in_use = excess_over(source_.totals().held, pages_.idle_bytes());
    if (bytes <= excess_over(max_bytes_, in_use)) release_locked(Release::kAll, lock);
}

void Supply::release_locked(Release which, Lock& lock) {
    while (const Region* region = pages_.withdraw([&] { return next_to_release(which); })) {
        const auto holding = std::ranges::find_if(
            holdings_, [region](const Holding& each) { return &each.region == region; });
        SlicePtr slice = std::move(holding->slice);
        holdings_.erase(holding);
        discard(std::move(slice), lock);
    }
}

void Supply::discard(SlicePtr slice, Lock& lock) {
    const DaemonCalls::Call call(calls_, lock, 0);
    slice.reset();
}

// First one that the cache could never hold, or that is of no more use; then the oldest.
Region* Supply::next_to_release(Release which) {
    if (which == Release::kSurplus && pages_.surplus_bytes() <= cache_limit()) return nullptr;
    Region* oldest = nullptr;
    for (Holding& holding : holdings_) {
        Region& region = holding.region;
        if (region.used != 0 || (region.kept && which != Release::kAll)) continue;
        if (region.bytes > cache_bytes_ || region.serves == kClosed) return &region;
        if (oldest == nullptr || region.idle_since < oldest->idle_since) oldest = &region;
    }
    return oldest;
}

void Supply::release_inherited() {
    if (!mutex_.try_lock()) return;
    holdings_.clear();
    mutex_.unlock();
}

Error Supply::refuse_full(size_t bytes) const {
    const uint64_t held = source_.totals().held;
    return fail(ENOMEM, Figures{.requested = bytes, .used = held, .limit = max_bytes_},
                "heap full: it holds ", format_size(held), " of ", format_size(max_bytes_),
                " and needs a slice of ", format_size(bytes),
                " (free blocks, or raise max_bytes in its options)");
}

}  // namespace pinmem::heap
