#include "libclient/src/alloc/slice_source.hpp"

#include <algorithm>

#include "libclient/src/alloc/heap/daemon_calls.hpp"
#include "libclient/src/alloc/heap/presence.hpp"

namespace pinmem::heap {

OwnedSlice::OwnedSlice(SliceSource& source, client::SliceHandle& slice)
    : source_(source),
      slice_(std::move(slice)),
      base_(reinterpret_cast<uintptr_t>(slice_->data())),
      size_(slice_->mapping.size()) {
    SliceSource::Totals& totals = source_.totals_;
    const uint64_t held = totals.held += size();
    uint64_t peak = totals.peak;
    while (peak < held && !totals.peak.compare_exchange_weak(peak, held)) {
    }
    totals.unregistered += size();
    ++totals.slices;
    const pinmem_slice_info info = slice_->describe();
    fallback_ = info.backing == PINMEM_BACKING_LOCAL || info.backing == PINMEM_BACKING_PAGEABLE;
    refused_ = (info.flags & PINMEM_SLICE_REGISTER_FAILED) != 0;
    if (fallback_) totals.fallback += size();
}

OwnedSlice::~OwnedSlice() {
    client::quietly([this] { return client::release(std::move(slice_)); });
    SliceSource::Totals& totals = source_.totals_;
    if (!registered_) totals.unregistered -= size_;
    if (fallback_) totals.fallback -= size_;
    totals.held -= size_;
    --totals.slices;
    ++totals.calls;
}

Status OwnedSlice::register_now(bool require) {
    Status status = slice_->register_now(require);
    refresh();
    return status;
}

void OwnedSlice::register_if_wanted() {
    if (registered_ || refused_ || source_.registration_ == PINMEM_REGISTER_OFF) return;
    refused_ = !client::quietly([this] { return register_now(false); });
}

void OwnedSlice::refresh() {
    const auto pieces = slice_->registrations();
    if (registered_ || pieces.empty()) return;
    for (size_t i = 1; i < pieces.size(); ++i) seams_.push_back(base() + pieces[i].offset);
    registered_ = true;
    source_.totals_.unregistered -= size();
}

uintptr_t OwnedSlice::registration_end(uintptr_t address) const {
    const auto seam = std::ranges::upper_bound(seams_, address);
    return seam != seams_.end() ? *seam : base() + size();
}

uintptr_t OwnedSlice::place(uintptr_t from, size_t bytes, size_t alignment) const {
    while (from < base() + size()) {
        const uintptr_t end = registration_end(from);
        const uintptr_t start = (from + alignment - 1) & ~(alignment - 1);
        if (start + bytes <= end) return start;
        from = end;
    }
    return 0;
}

Result<SlicePtr> SliceSource::request(size_t bytes, uint32_t timeout_ms, bool may_queue,
                                      bool tentative) {
    pinmem_acquire_options options = options_;
    options.registration = registration_;
    options.timeout_ms = timeout_ms;
    if (tentative) options.flags |= PINMEM_TENTATIVE;

    ++totals_.calls;
    auto acquired = client::acquire(*client_, bytes, options, may_queue);
    if (!acquired) return acquired.error();
    SlicePtr slice;
    try {
        slice = std::make_unique<OwnedSlice>(*this, *acquired);
    } catch (const std::bad_alloc&) {
        static_cast<void>(client::release(std::move(*acquired)));
        throw;
    }
    slice->refresh();
    return slice;
}

Result<SlicePtr> SliceSource::acquire_or_reclaim(size_t bytes, const client::Deadline& deadline) {
    const client::OneCall call;
    auto slice = acquire(bytes);
    if (slice || !is_shortage(slice.error().code)) return slice;
    const bool reclaimed = reclaim_from_heaps(nullptr);
    if (may_wait() && !DaemonCalls::inside_one()) return acquire_waiting(bytes, deadline.left_ms());
    return reclaimed ? acquire(bytes) : std::move(slice);
}

Error refuse_across_seams(size_t bytes) {
    return fail(E2BIG, "a block of ", format_size(bytes),
                " would span two registrations, because the driver takes only smaller ones "
                "(use smaller blocks, or pinmem_acquire and pinmem_slice_registrations)");
}

}  // namespace pinmem::heap
