// The books of one pool: where each byte is, what is in stock, and what to make next.
//
//   debt -> building -> ready -> leased -> returning -> debt
//
// Debt, building and returning together are "refilling". A step that fails moves its bytes to
// "missing". Stock comes in powers of two only. The pool says what work is due and is told how it
// went; it does none itself.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/ladder.hpp"

namespace pinmem::core {

using PoolId = uint32_t;
using ExtentId = uint64_t;

// Of a charge's one piece, which is an empty file.
inline constexpr PoolId kNoPool = UINT32_MAX;

struct Piece {
    ExtentId extent = 0;
    PoolId pool = 0;
    uint64_t bytes = 0;
    uint64_t trimmed = 0;  // cut off the extent's end, and now returning
};

// capacity = ready + refilling + leased + missing.
struct Bytes {
    uint64_t capacity = 0;
    uint64_t ready = 0;
    uint64_t refilling = 0;
    uint64_t leased = 0;
    uint64_t missing = 0;
    uint64_t evictable = 0;  // of the leased ones: in idle evictable slices
};

struct Shed {
    uint64_t bytes = 0;
    uint64_t reserved = 0;  // the part that was debt; the rest was missing
};

class Pool {
public:
    Pool(PoolId id, std::string name, int node, uint64_t unit)
        : id_(id), name_(std::move(name)), node_(node), unit_(unit) {}

    PoolId id() const { return id_; }
    const std::string& name() const { return name_; }
    int node() const { return node_; }
    uint64_t unit() const { return unit_; }

    uint64_t target() const { return target_; }
    uint64_t capacity() const { return capacity_; }
    uint64_t ready() const { return ready_; }
    uint64_t refilling() const { return debt_ + building_ + returning_; }
    uint64_t leased() const { return leased_; }
    uint64_t missing() const { return missing_; }
    uint64_t evictable() const { return evictable_; }
    Bytes bytes() const { return {capacity_, ready_, refilling(), leased_, missing_, evictable_}; }
    uint64_t stock_extents() const;
    uint64_t zeroed() const { return zeroed_; }  // since the start
    uint64_t leased_extents() const { return leased_extents_; }
    // What may be promised without waiting for a release. A pending shrink is served first.
    uint64_t available(bool with_missing) const { return spare(evictable_, with_missing); }
    uint64_t available_without_eviction() const { return spare(0, false); }
    uint64_t available_after_evicting(uint64_t bytes) const { return spare(bytes, false); }

    void set_target(uint64_t bytes) { target_ = bytes; }
    void set_giants(Giants giants) { giants_ = giants; }
    Giants giants() const { return giants_; }
    void add(uint64_t reserved, uint64_t missing);
    void adopt_stock(ExtentId extent, uint64_t bytes);
    void adopt_leased(uint64_t bytes);

    // The extents that would make up `bytes`, which must be ready. Then `take` leases them.
    void compose(uint64_t bytes, const Ladder& ladder, std::vector<Piece>& pieces) const;
    void take(const Piece& piece);
    // Whether `bytes` is better zeroed afresh than trimmed from what is in stock.
    bool better_to_order(uint64_t bytes) const;
    // How many ready bytes the waiters need in all.
    void set_demand(uint64_t bytes) { demand_ = bytes; }
    bool in_demand() const { return demand_ > ready_; }
    // How many bytes the paced waiters need zeroed, however many are ready.
    void set_paced(uint64_t bytes) { paced_ = bytes; }
    uint64_t paced() const { return paced_; }
    // How many bytes are promised to waiters, paced or not.
    void set_promised(uint64_t bytes) { promised_ = bytes; }

    void add_evictable(uint64_t bytes) { evictable_ += bytes; }
    void remove_evictable(uint64_t bytes) { evictable_ -= bytes; }
    // Whether a promise or a shrink needs bytes of idle evictable slices.
    bool must_evict() const;

    // The size to make next. A remainder below the full size is made only when `idle` or in
    // demand: making it at once would grind the pool into small extents.
    std::optional<uint64_t> next_build(const Ladder& ladder, bool idle) const;
    void begin_build(uint64_t bytes);
    void built(ExtentId extent, uint64_t bytes);
    void build_failed(uint64_t bytes);

    // Takes out stock that a shrink, or when `idle` the ladder, has no use for. It is returning.
    std::vector<Piece> take_surplus(const Ladder& ladder, bool idle);
    // Capacity above the target that can go back to the kernel now. It leaves the books here.
    Shed take_shed();

    void end_lease(uint64_t bytes);
    void returned(uint64_t bytes, uint64_t reserved);
    // One search for missing bytes at a time. Returns how many to look for, or 0.
    uint64_t begin_search();
    void found(uint64_t bytes);

    // Whether the parts add up to the capacity, and the stock to the ready bytes.
    bool balanced() const;

private:
    struct SizeClass {
        std::vector<ExtentId> stock;
        uint64_t building = 0;
    };

    SizeClass& size_class(uint64_t size) { return classes_.at(std::countr_zero(size)); }
    const SizeClass& size_class(uint64_t size) const { return classes_.at(std::countr_zero(size)); }
    uint64_t excess() const { return excess_over(capacity_, target_); }
    uint64_t spare(uint64_t evicted, bool with_missing) const;
    uint64_t spendable() const { return excess_over(debt_, excess()); }
    uint64_t unleased() const { return excess_over(target_, leased_); }
    uint64_t full_extent(const Ladder& ladder) const {
        const uint64_t full = ladder.full_extent(unit_, target_);
        return giants_ == Giants::kAvoided ? std::min(full, Ladder::kGiant / 2) : full;
    }
    // Whether giants are a class of their own, above the full size.
    bool has_giants(const Ladder& ladder) const {
        return giants_ == Giants::kKept && full_extent(ladder) < Ladder::kGiant;
    }
    // The sizes in stock, as a bit mask.
    uint64_t stocked_sizes() const;
    Piece drop(uint64_t size);

    PoolId id_;
    std::string name_;
    int node_;
    uint64_t unit_;

    uint64_t target_ = 0;
    uint64_t capacity_ = 0;
    uint64_t debt_ = 0;
    uint64_t building_ = 0;
    uint64_t ready_ = 0;
    uint64_t leased_ = 0;
    uint64_t returning_ = 0;
    uint64_t missing_ = 0;
    uint64_t demand_ = 0;
    uint64_t paced_ = 0;
    uint64_t promised_ = 0;
    uint64_t evictable_ = 0;
    uint64_t zeroed_ = 0;
    uint64_t leased_extents_ = 0;
    bool searching_ = false;
    Giants giants_ = Giants::kUseless;
    std::array<SizeClass, 48> classes_;
};

}  // namespace pinmem::core
