#include "libclient/src/alloc/heap/page_store.hpp"

#include <algorithm>

namespace pinmem::heap {
namespace {

// A large block is only ever looked up by its start.
size_t mapped_bytes(const Span& span) {
    return span.large() ? kPage : span.small_bytes;
}

}  // namespace

PageStore::Taken PageStore::take(unsigned size_class, size_t bytes, size_t alignment, Reach reach) {
    const std::lock_guard lock(mutex_);
    Span*& spare = spare_records_[size_class];
    if (spare == nullptr) spare = &records_.emplace_back(size_class);
    const auto [run, dirty_bytes] = runs_.take(bytes, alignment, reach);
    if (run == nullptr) return {};

    Span& span = *spare;
    spare = span.next;
    span.run = run;
    span.base.store(run->start, std::memory_order_relaxed);
    if (span.large()) {
        span.large_bytes.store(bytes, std::memory_order_relaxed);
        large_bytes_ += bytes;
    }
    map_.set(run->start, mapped_bytes(span), &span);
    publish();
    return {&span, dirty_bytes};
}

bool PageStore::resize(Span& span, size_t bytes) {
    const std::lock_guard lock(mutex_);
    const size_t before = span.run->bytes;
    if (!runs_.resize(*span.run, bytes)) return false;
    span.large_bytes.store(bytes, std::memory_order_relaxed);
    large_bytes_ = large_bytes_ - before + bytes;
    return true;
}

void PageStore::give_back(Span& span) {
    const std::lock_guard lock(mutex_);
    if (span.large()) large_bytes_ -= span.run->bytes;
    map_.set(span.run->start, mapped_bytes(span), nullptr);
    runs_.give_back(*span.run);
    span.next = spare_records_[span.size_class];
    spare_records_[span.size_class] = &span;
    publish();
}

void PageStore::add(Region& region, std::span<const uintptr_t> seams) {
    const std::lock_guard lock(mutex_);
    map_.cover(region.base, region.bytes);
    runs_.add(region);
    try {
        for (const uintptr_t seam : seams) runs_.add_seam(region, seam);
    } catch (...) {
        runs_.remove(region);
        throw;
    }
    publish();
}

bool PageStore::add_seams(Region& region, std::span<const uintptr_t> seams) {
    const std::lock_guard lock(mutex_);
    return std::ranges::all_of(seams, [&](uintptr_t seam) { return runs_.add_seam(region, seam); });
}

size_t PageStore::idle_bytes() {
    const std::lock_guard lock(mutex_);
    return runs_.idle_bytes();
}

size_t PageStore::large_bytes() {
    const std::lock_guard lock(mutex_);
    return large_bytes_;
}

BandUsage PageStore::usage(unsigned band) {
    const std::lock_guard lock(mutex_);
    return runs_.usage(band);
}

// Other threads keep the line cached, so it is written only when it changes.
void PageStore::publish() {
    if (surplus_bytes() == runs_.surplus_bytes()) return;
    surplus_bytes_.store(runs_.surplus_bytes(), std::memory_order_relaxed);
}

}  // namespace pinmem::heap
