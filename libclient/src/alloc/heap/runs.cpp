#include "libclient/src/alloc/heap/runs.hpp"

#include <algorithm>

#include "common/size.hpp"
#include "libclient/src/alloc/heap/size_classes.hpp"

namespace pinmem::heap {
namespace {

bool fits(const FreeRun& run, size_t bytes, size_t alignment) {
    return round_up(run.start, alignment) + bytes <= run.start + run.bytes;
}

}  // namespace

void Runs::add(Region& region) {
    stock_records();
    Run& run = new_record();
    run.start = region.base;
    run.bytes = region.bytes;
    run.region = &region;
    list(run);
    region.first = &run;
    region.zero_from = region.base;
    region.idle_since = ++clock_;
    idle_of(region) += region.bytes;
}

void Runs::remove(Region& region) {
    while (Run* run = region.first) {
        region.first = run->next;
        unlist(*run);
        retire(*run);
    }
    idle_of(region) -= region.bytes;
}

bool Runs::add_seam(Region& region, uintptr_t address) {
    Run* run = region.first;
    while (run->start + run->bytes <= address) run = run->next;
    if (run->start != address) {
        if (!run->free) {
            assign(region, kClosed);
            return false;
        }
        stock_records();
        unlist(*run);
        Run& tail = split(*run, address - run->start);
        list(*run);
        list(tail);
        run = &tail;
    }
    run->after_seam = true;
    return true;
}

// A closed region stays closed.
void Runs::assign(Region& region, unsigned serves) {
    if (region.serves == serves || region.serves == kClosed) return;
    for (Run* run = region.first; run != nullptr; run = run->next) {
        if (!run->free) continue;
        run->position = indexes_[serves].insert(index_of(*run).extract(run->position)).position;
    }
    if (region.serves < kBands) {
        BandUsage& from = usage_[region.serves];
        from = {from.slices - 1, from.held - region.bytes, from.used - region.used};
    }
    if (serves < kBands) {
        BandUsage& to = usage_[serves];
        to = {to.slices + 1, to.held + region.bytes, to.used + region.used};
    }
    region.serves = serves;
}

void Runs::set_used(Region& region, size_t bytes) {
    if (region.serves < kBands) usage_[region.serves].used += bytes - region.used;
    region.used = bytes;
}

Run* Runs::best_fit(const Index& index, size_t bytes, size_t alignment, Reach reach) {
    // Whether a tight run suits an alignment is luck, so only the last resort tries them all.
    constexpr int kTightTries = 16;
    int tries = 0;
    for (auto it = index.lower_bound({bytes}); it != index.end(); ++it) {
        if (fits(*it, bytes, alignment)) return it->run;
        if (reach == Reach::kPreferred && ++tries == kTightTries) {
            const auto roomy = index.lower_bound({padded_bytes(bytes, alignment)});
            return roomy != index.end() ? roomy->run : nullptr;
        }
    }
    return nullptr;
}

Run* Runs::best_unused(size_t bytes, size_t alignment) const {
    const Index& index = indexes_[kUnused];
    const auto found = std::find_if(index.lower_bound({bytes}), index.end(), [&](const auto& each) {
        return padded_bytes(bytes, alignment) >= each.run->region->least_block &&
               fits(each, bytes, alignment);
    });
    return found != index.end() ? found->run : nullptr;
}

// Of each index's best fit, the one that keeps the least alive.
Run* Runs::in_smallest_region(size_t bytes, size_t alignment) const {
    Run* best = nullptr;
    for (unsigned serves = 0; serves < kClosed; ++serves) {
        Run* run = best_fit(indexes_[serves], bytes, alignment, Reach::kAnywhere);
        if (run == nullptr) continue;
        if (best == nullptr || run->region->bytes < best->region->bytes) best = run;
    }
    return best;
}

Runs::Taken Runs::take(size_t bytes, size_t alignment, Reach reach) {
    unsigned serves = band_of(padded_bytes(bytes, alignment));
    Run* run = best_fit(indexes_[serves], bytes, alignment, reach);
    if (run == nullptr) run = best_fit(indexes_[kAnyBand], bytes, alignment, reach);
    if (run == nullptr) run = best_unused(bytes, alignment);
    if (run == nullptr && reach == Reach::kAnywhere) {
        run = in_smallest_region(bytes, alignment);
        serves = kAnyBand;
    }
    if (run == nullptr) return {};
    stock_records();
    unlist(*run);
    Region& region = *run->region;
    if (region.serves != kAnyBand) assign(region, region.mixed ? kAnyBand : serves);
    if (const size_t gap = round_up(run->start, alignment) - run->start; gap != 0) {
        Run& aligned = split(*run, gap);
        list(*run);
        run = &aligned;
    }
    if (run->bytes > bytes) list(split(*run, bytes));

    if (region.used == 0) idle_of(region) -= region.bytes;
    set_used(region, region.used + bytes);
    const size_t dirty = std::min<size_t>(excess_over(region.zero_from, run->start), bytes);
    region.zero_from = std::max(region.zero_from, run->start + bytes);
    return {run, dirty};
}

bool Runs::resize(Run& run, size_t bytes) {
    stock_records();
    const size_t before = run.bytes;
    if (bytes > before) {
        Run* next = run.next;
        if (next == nullptr || !next->free || next->after_seam) return false;
        if (run.region->serves == kClosed || before + next->bytes < bytes) return false;
        unlist(*next);
        absorb_next(run);
    }
    if (run.bytes > bytes) list_merged(split(run, bytes));
    Region& region = *run.region;
    set_used(region, region.used - before + bytes);
    region.zero_from = std::max(region.zero_from, run.start + bytes);
    return true;
}

void Runs::give_back(Run& run) {
    Region& region = *run.region;
    set_used(region, region.used - run.bytes);
    if (region.used == 0) {
        idle_of(region) += region.bytes;
        region.idle_since = ++clock_;
        assign(region, kUnused);
    }
    list_merged(run);
}

void Runs::list(Run& run) {
    run.free = true;
    run.node.value() = {run.bytes, run.start, &run};
    run.position = index_of(run).insert(std::move(run.node)).position;
}

void Runs::unlist(Run& run) {
    run.free = false;
    run.node = index_of(run).extract(run.position);
}

void Runs::list_merged(Run& run) {
    if (run.next != nullptr && run.next->free && !run.next->after_seam) {
        unlist(*run.next);
        absorb_next(run);
    }
    Run* merged = &run;
    if (run.previous != nullptr && run.previous->free && !run.after_seam) {
        merged = run.previous;
        unlist(*merged);
        absorb_next(*merged);
    }
    list(*merged);
}

Run& Runs::split(Run& run, size_t head_bytes) {
    Run& tail = new_record();
    tail.start = run.start + head_bytes;
    tail.bytes = run.bytes - head_bytes;
    tail.region = run.region;
    tail.previous = &run;
    tail.next = run.next;
    if (tail.next != nullptr) tail.next->previous = &tail;
    run.next = &tail;
    run.bytes = head_bytes;
    return tail;
}

void Runs::absorb_next(Run& run) {
    Run& next = *run.next;
    run.bytes += next.bytes;
    run.next = next.next;
    if (run.next != nullptr) run.next->previous = &run;
    retire(next);
}

// No operation splits more than twice.
void Runs::stock_records() {
    while (spare_records_ == nullptr || spare_records_->next == nullptr) {
        Index scratch{FreeRun{}};
        Run& run = records_.emplace_back();
        run.node = scratch.extract(scratch.begin());
        retire(run);
    }
}

Run& Runs::new_record() {
    Run& run = *spare_records_;
    spare_records_ = run.next;
    run.previous = run.next = nullptr;
    run.after_seam = false;
    return run;
}

void Runs::retire(Run& run) {
    run.next = spare_records_;
    spare_records_ = &run;
}

}  // namespace pinmem::heap
