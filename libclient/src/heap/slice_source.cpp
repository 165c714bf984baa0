#include "libclient/src/heap/slice_source.hpp"

#include <algorithm>

#include "common/size.hpp"
#include "libclient/src/checks.hpp"
#include "libclient/src/heap/presence.hpp"

namespace pinmem::heap {

OwnedSlice::OwnedSlice(SliceSource& source, pinmem_slice* slice)
    : source_(source),
      slice_(slice),
      base_(reinterpret_cast<uintptr_t>(pinmem_slice_data(slice))),
      size_(pinmem_slice_size(slice)) {
    SliceSource::Totals& totals = source_.totals_;
    const uint64_t held = totals.held += size();
    uint64_t peak = totals.peak;
    while (peak < held && !totals.peak.compare_exchange_weak(peak, held)) {
    }
    totals.unregistered += size();
    ++totals.slices;
    pinmem_slice_info info{.struct_size = sizeof info};
    pinmem_slice_get_info(slice_, &info);
    fallback_ = info.backing == PINMEM_BACKING_LOCAL || info.backing == PINMEM_BACKING_PAGEABLE;
    refused_ = (info.flags & PINMEM_SLICE_REGISTER_FAILED) != 0;
    if (fallback_) totals.fallback += size();
}

OwnedSlice::~OwnedSlice() {
    pinmem_release(slice_);
    SliceSource::Totals& totals = source_.totals_;
    if (!registered_) totals.unregistered -= size_;
    if (fallback_) totals.fallback -= size_;
    totals.held -= size_;
    --totals.slices;
    ++totals.calls;
}

int OwnedSlice::register_now(bool require) {
    const int code =
        require ? pinmem_slice_register(slice_) : pinmem_slice_register_if_active(slice_);
    refresh();
    return code;
}

void OwnedSlice::register_if_wanted() {
    if (registered_ || refused_ || source_.registration_ == PINMEM_REGISTER_OFF) return;
    refused_ = guarded([this] { return register_now(false); }) != 0;
}

bool OwnedSlice::inherited() const {
    return source_.inherited();
}

void OwnedSlice::refresh() {
    std::vector<pinmem_range> pieces(pinmem_slice_registrations(slice_, nullptr, 0));
    if (registered_ || pieces.empty()) return;
    pinmem_slice_registrations(slice_, pieces.data(), pieces.size());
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

uint64_t SliceSource::Totals::registered() const {
    return excess_over(held, unregistered);
}

int SliceSource::read(const pinmem_acquire_options* given, pinmem_acquire_options& options) {
    if (const int code = read_into(given, options)) return code;
    if (options.name != nullptr || (options.flags & ~(PINMEM_STRICT | PINMEM_DONTFORK)) != 0) {
        return refuse(EINVAL,
                      "the slices of a heap, workspace or ring are private: their acquire options "
                      "take no name, and no flag but PINMEM_STRICT and PINMEM_DONTFORK");
    }
    if (options.registration > PINMEM_REGISTER_OFF) {
        return refuse(EINVAL, "unknown registration mode ", options.registration);
    }
    if (options.placement > PINMEM_PLACE_SPREAD) {
        return refuse(EINVAL, "unknown placement ", options.placement);
    }
    return 0;
}

SliceSource::SliceSource(pinmem_client* client, const pinmem_acquire_options& options)
    : client_(client),
      options_(options),
      registration_(options.registration),
      generation_(client::fork_generation()) {
    client::retain(client_);
}

SliceSource::~SliceSource() {
    pinmem_disconnect(client_);
}

bool SliceSource::inherited() const {
    return generation_ != client::fork_generation();
}

int SliceSource::acquire(size_t bytes, uint32_t timeout_ms, SlicePtr& slice) {
    pinmem_acquire_options options = options_;
    options.registration = registration_;
    options.timeout_ms = timeout_ms;

    ++totals_.calls;
    pinmem_slice* acquired = nullptr;
    if (const int code = pinmem_acquire(client_, bytes, &options, &acquired)) return code;
    try {
        slice = std::make_unique<OwnedSlice>(*this, acquired);
    } catch (...) {
        pinmem_release(acquired);
        throw;
    }
    slice->refresh();
    return 0;
}

int SliceSource::acquire_or_reclaim(size_t bytes, SlicePtr& slice) {
    const int code = acquire(bytes, 0, slice);
    if (!is_shortage(code) || LockedCall::on_this_thread()) return code;
    const bool try_again = reclaim_from_heaps(nullptr) || may_wait();
    return try_again ? acquire(bytes, options_.timeout_ms, slice) : code;
}

int refuse_across_seams(size_t bytes) {
    return refuse(E2BIG, "a block of ", format_size(bytes),
                  " would span two registrations, because the driver takes only smaller ones "
                  "(use smaller blocks, or pinmem_acquire and pinmem_slice_registrations)");
}

}  // namespace pinmem::heap
