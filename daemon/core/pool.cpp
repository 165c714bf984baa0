#include "daemon/core/pool.hpp"

#include <cassert>

namespace pinmem::core {
namespace {

constexpr uint64_t kLargestOrder = 32 * kMiB;
constexpr uint64_t kWorstFit = 16;
constexpr uint64_t kSpareExtents = 16;

// The smallest of the sizes in `mask` that covers `bytes`, or 0.
uint64_t best_fit(uint64_t mask, uint64_t bytes) {
    const uint64_t covering = mask & ~(std::bit_ceil(bytes) - 1);
    return covering & -covering;
}

}  // namespace

uint64_t Pool::stock_extents() const {
    uint64_t count = 0;
    for (const SizeClass& sized : classes_) count += sized.stock.size();
    return count;
}

uint64_t Pool::stocked_sizes() const {
    uint64_t mask = 0;
    for (uint64_t size = unit_; size <= ready_; size *= 2) {
        if (!size_class(size).stock.empty()) mask |= size;
    }
    return mask;
}

uint64_t Pool::spare(uint64_t evicted, bool with_missing) const {
    const uint64_t present = ready_ + refilling() + evicted;
    const uint64_t all = excess_over(present + missing_, excess());
    return with_missing ? all : std::min(all, present);
}

bool Pool::must_evict() const {
    return evictable_ > 0 && (promised_ > available_without_eviction() || leased_ > target_);
}

void Pool::add(uint64_t reserved, uint64_t missing) {
    capacity_ += reserved + missing;
    debt_ += reserved;
    missing_ += missing;
}

void Pool::adopt_stock(ExtentId extent, uint64_t bytes) {
    capacity_ += bytes;
    ready_ += bytes;
    size_class(bytes).stock.push_back(extent);
}

void Pool::adopt_leased(uint64_t bytes) {
    capacity_ += bytes;
    leased_ += bytes;
    ++leased_extents_;
}

void Pool::compose(uint64_t bytes, const Ladder& ladder, std::vector<Piece>& pieces) const {
    assert(bytes <= ready_);
    uint64_t sizes = stocked_sizes();
    size_t taken = 0;  // from the largest size that is left
    const uint64_t ordinary = ready_ - size_class(Ladder::kGiant).stock.size() * Ladder::kGiant;
    const bool spare_giants = has_giants(ladder);
    while (bytes > 0) {
        if (spare_giants && std::bit_floor(sizes) == Ladder::kGiant && bytes < Ladder::kGiant &&
            bytes <= ordinary) {
            sizes &= ~Ladder::kGiant;
            taken = 0;
        }
        const uint64_t largest = std::bit_floor(sizes);
        // A few more fds cost a hand-out less than a trim does, while there is room for extents.
        const bool exact = !ladder.crowded && (bytes & ~sizes) == 0;
        const uint64_t fit = exact ? std::bit_floor(bytes) : best_fit(sizes, bytes);
        const uint64_t size = fit != 0 ? fit : largest;
        const std::vector<ExtentId>& stock = size_class(size).stock;
        const uint64_t used = std::min(size, bytes);
        const size_t index = stock.size() - 1 - (size == largest ? taken : 0);
        pieces.push_back({stock[index], id_, used, size - used});
        bytes -= used;
        if (size == largest && ++taken == stock.size()) {
            sizes &= ~size;
            taken = 0;
        }
    }
}

void Pool::take(const Piece& piece) {
    ++leased_extents_;
    std::vector<ExtentId>& stock = size_class(piece.bytes + piece.trimmed).stock;
    assert(stock.back() == piece.extent);
    stock.pop_back();
    ready_ -= piece.bytes + piece.trimmed;
    leased_ += piece.bytes;
    returning_ += piece.trimmed;
}

bool Pool::better_to_order(uint64_t bytes) const {
    return bytes <= kLargestOrder && std::bit_ceil(bytes) <= spendable() &&
           best_fit(stocked_sizes(), bytes) > kWorstFit * bytes;
}

std::optional<uint64_t> Pool::next_build(const Ladder& ladder, bool idle) const {
    const uint64_t debt = spendable();
    if (debt < unit_) return std::nullopt;
    const uint64_t full = full_extent(ladder);
    const uint64_t largest = std::min(full, std::bit_floor(debt));

    if (const uint64_t lacking = excess_over(demand_, ready_ + building_); lacking > 0) {
        return std::min(largest, std::bit_ceil(lacking));
    }

    uint64_t emptiest = 0;
    double lowest = 1;
    const auto consider = [&](uint64_t size, uint64_t wanted) {
        const SizeClass& sized = size_class(size);
        const uint64_t there = sized.stock.size() + sized.building;
        if (size > debt || static_cast<double>(there) >= lowest * static_cast<double>(wanted))
            return;
        lowest = static_cast<double>(there) / static_cast<double>(wanted);
        emptiest = size;
    };
    // First, because only a large release leaves enough debt for one.
    if (has_giants(ladder)) consider(Ladder::kGiant, Ladder::wanted_giants(unleased()));
    for (uint64_t size = unit_; size < full; size *= 2)
        consider(size, ladder.wanted(size, unleased()));
    if (emptiest != 0) return emptiest;
    if (largest == full || (idle && returning_ == 0)) return largest;
    if (paced_ > building_)
        return std::min(largest, std::bit_ceil(std::max(paced_ - building_, unit_)));
    return std::nullopt;
}

void Pool::begin_build(uint64_t bytes) {
    assert(bytes <= debt_ && std::has_single_bit(bytes));
    debt_ -= bytes;
    building_ += bytes;
    ++size_class(bytes).building;
}

void Pool::built(ExtentId extent, uint64_t bytes) {
    building_ -= bytes;
    zeroed_ += bytes;
    ready_ += bytes;
    --size_class(bytes).building;
    size_class(bytes).stock.push_back(extent);
}

void Pool::build_failed(uint64_t bytes) {
    building_ -= bytes;
    missing_ += bytes;
    --size_class(bytes).building;
}

Piece Pool::drop(uint64_t size) {
    std::vector<ExtentId>& stock = size_class(size).stock;
    const Piece piece{stock.back(), id_, size};
    stock.pop_back();
    ready_ -= size;
    returning_ += size;
    return piece;
}

std::vector<Piece> Pool::take_surplus(const Ladder& ladder, bool idle) {
    std::vector<Piece> surplus;
    while (ready_ > 0) {
        const uint64_t lacking = excess_over(excess(), missing_ + refilling());
        if (lacking == 0) break;
        const uint64_t sizes = stocked_sizes();
        const uint64_t fit = best_fit(sizes, lacking);
        surplus.push_back(drop(fit != 0 ? fit : std::bit_floor(sizes)));
    }
    while (giants_ == Giants::kAvoided && stocked_sizes() >= Ladder::kGiant) {
        surplus.push_back(drop(std::bit_floor(stocked_sizes())));
    }
    if (!idle) return surplus;

    while (has_giants(ladder) &&
           size_class(Ladder::kGiant).stock.size() > 2 * Ladder::wanted_giants(unleased())) {
        surplus.push_back(drop(Ladder::kGiant));
    }

    const uint64_t full = full_extent(ladder);
    for (uint64_t size = unit_; size < full; size *= 2) {
        const uint64_t most = 2 * ladder.wanted(size, unleased()) + kSpareExtents;
        // In pairs, so that they come back as something larger.
        while (size_class(size).stock.size() > most) {
            surplus.push_back(drop(size));
            surplus.push_back(drop(size));
        }
    }
    return surplus;
}

Shed Pool::take_shed() {
    const uint64_t unfound = searching_ ? 0 : std::min(excess(), missing_);
    const uint64_t reserved = std::min(excess_over(excess(), missing_), debt_);
    missing_ -= unfound;
    debt_ -= reserved;
    capacity_ -= unfound + reserved;
    return {unfound + reserved, reserved};
}

void Pool::end_lease(uint64_t bytes) {
    --leased_extents_;
    leased_ -= bytes;
    returning_ += bytes;
}

void Pool::returned(uint64_t bytes, uint64_t reserved) {
    assert(reserved <= bytes && bytes <= returning_);
    returning_ -= bytes;
    debt_ += reserved;
    missing_ += bytes - reserved;
}

uint64_t Pool::begin_search() {
    if (searching_ || missing_ == 0) return 0;
    searching_ = true;
    return missing_;
}

void Pool::found(uint64_t bytes) {
    assert(searching_ && bytes <= missing_);
    searching_ = false;
    missing_ -= bytes;
    debt_ += bytes;
}

bool Pool::balanced() const {
    uint64_t stocked = 0;
    uint64_t in_the_making = 0;
    for (size_t shift = 0; shift < classes_.size(); ++shift) {
        stocked += classes_.at(shift).stock.size() << shift;
        in_the_making += classes_.at(shift).building << shift;
    }
    const uint64_t largest_part =
        std::max({debt_, building_, ready_, leased_, returning_, missing_});
    return stocked == ready_ && in_the_making == building_ && largest_part <= capacity_ &&
           capacity_ == ready_ + refilling() + leased_ + missing_;
}

}  // namespace pinmem::core
