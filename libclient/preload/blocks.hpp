// The pinned blocks that the program has, by address.
//
// A block leaves the table before the driver is asked to free it, and goes back if the driver
// refuses. The other way round, another thread could get the same address in between.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "libclient/preload/charges.hpp"

namespace pinmem::preload {

enum class Kind : uint8_t {
    kServed,      // a slice, in place of an allocation
    kAllocated,   // the driver's own memory
    kRegistered,  // the program's own memory
};

struct BlockInfo {
    Kind kind = Kind::kAllocated;
    size_t bytes = 0;
    unsigned flags = 0;
    uintptr_t owner = 0;  // whose end frees it: a CUDA context, or HIP's device ordinal plus 1
};

struct Block {
    Block(const BlockInfo& about, Charges& charges) : info(about), claim(charges) {}

    BlockInfo info;
    Slice slice;
    Claim claim;
};

class Blocks {
public:
    using Table = std::map<uintptr_t, Block>;
    // A block outside the table. Destroying it releases or refunds it.
    using Loose = Table::node_type;

    // Comes before the driver's call, so that nothing can fail after it.
    static Loose make(const BlockInfo& info, Charges& charges);

    // A block that was there is refunded: the driver has freed it in a way that we did not see.
    void put(const void* base, Loose block) noexcept;
    // Empty unless a block of this kind starts there.
    Loose take(const void* base, Kind kind) noexcept;
    // The last block that has a byte of the range.
    std::optional<BlockInfo> overlapping(const void* base, size_t bytes) const noexcept;
    bool empty() const noexcept;
    // Ends those blocks of an owner that are `gone`.
    void drop(uintptr_t owner, const std::function<bool(uintptr_t base)>& gone) noexcept;

private:
    mutable std::mutex mutex_;  // never held while a block ends, which may wait for the daemon
    Table table_;
};

}  // namespace pinmem::preload
