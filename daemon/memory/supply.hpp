// Where one pool's pages come from. Safe on any thread, and for workers.
//
// Free hugepages are anyone's, so a pool keeps those that it has not yet made into extents
// reserved, in a memfd that has reservations and no pages. Shmem has nothing to reserve.
#pragma once

#include <memory>
#include <optional>

#include "daemon/memory/extent.hpp"
#include "daemon/memory/hugepages.hpp"

namespace pinmem::memory {

class Supply {
public:
    // Without `kernel` it is a supply that only takes pages back: that of a pool which is left over
    // from before a restart.
    Supply(std::string pool, int node, Material material, KernelPools* kernel)
        : pool_(std::move(pool)),
          node_(node),
          material_(material),
          kernel_(material.is_hugetlb() ? kernel : nullptr) {}

    const std::string& pool() const { return pool_; }
    Material material() const { return material_; }
    int node() const { return node_; }

    struct Growth {
        uint64_t reserved = 0;
        std::string shortfall;  // why that is not everything
    };
    // Adds `bytes` new ones, and `held` bytes that are in extents already, to the pool.
    Growth grow(uint64_t bytes, uint64_t held);
    // Takes `bytes` out of the pool, of which `reserved` are reserved.
    void shrink(uint64_t bytes, uint64_t reserved);

    // Reserves as much of `bytes` as the kernel has free, and returns how much.
    uint64_t reserve(uint64_t bytes);
    // The same for missing bytes, which the kernel's pool may be too small for.
    uint64_t search(uint64_t bytes);
    // Spends `bytes` of the reserve, even if it fails.
    Result<std::shared_ptr<Extent>> create(uint64_t bytes);

private:
    bool reserve_exactly(uint64_t bytes);
    void unreserve(uint64_t bytes);

    std::string pool_;
    int node_;
    Material material_;
    KernelPools* kernel_;
    Fd reserve_;
    uint64_t reserved_ = 0;
};

struct Source {
    std::shared_ptr<Supply> supply;
    uint64_t reserved = 0;
    std::string fallback;  // why it is not the best, or not whole
};

struct SourceRequest {
    std::string pool;
    int node = 0;
    uint64_t page_size = 0;
    std::optional<Backing> backing;
    uint64_t bytes = 0;
    // How many bytes of a material the pool has in extents from before a restart.
    std::function<uint64_t(Material)> held = [](Material) { return 0; };
};

// The best material that can make up the pool, with the pages that it still needs reserved.
Result<Source> open_source(const SourceRequest& request, KernelPools& kernel);

}  // namespace pinmem::memory
