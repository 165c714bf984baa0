#include "daemon/memory/supply.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <tuple>
#include <vector>

#include "common/page_sizes.hpp"
#include "daemon/memory/numa.hpp"
#include "daemon/memory/ram.hpp"

namespace pinmem::memory {
namespace {

// The kernel counts reservations for the whole machine. While a pool moves pages from its reserve
// to an extent they are briefly free, and this keeps the other pools from taking them.
std::mutex reservation_mutex;

// Shmem that pools count on and have not made yet, so that the kernel still shows it as available.
std::atomic<uint64_t> unmade_shmem = 0;
// The same for hugetlb, which a cgroup is charged for when it is made, not when it is reserved.
std::atomic<uint64_t> unmade_hugetlb = 0;

// Why the daemon's cgroup has no room for `bytes` more of a material, or "".
std::string cgroup_shortfall(Material material, uint64_t bytes) {
    const bool hugetlb_counts = cgroups_count_hugetlb();
    if (material.is_hugetlb() && !hugetlb_counts) return "";
    const uint64_t unmade = unmade_shmem + (hugetlb_counts ? unmade_hugetlb.load() : 0);
    const uint64_t spare = excess_over(spare_in_cgroup(), unmade);
    if (bytes <= spare) return "";
    return concat("it needs ", format_size(bytes), " more, and the daemon's cgroup allows only ",
                  format_size(spare), " (raise MemoryMax= for pinmemd, or choose a smaller size)");
}

// The same for the machine's RAM.
std::string ram_shortfall(uint64_t needed) {
    const uint64_t spare = excess_over(spare_ram(), unmade_shmem);
    if (needed <= spare) return "";
    return concat("it needs ", format_size(needed), " more RAM, and only ", format_size(spare),
                  " can be spared now (free memory, or choose a smaller size)");
}

// What to do about too few hugepages of a size.
std::string hugepage_remedy(uint64_t page_size) {
    const std::vector<uint64_t> offered = hugepage_sizes();
    if (offered.empty() || std::ranges::count(offered, page_size) > 0) {
        return "set them aside at boot with hugepagesz= and hugepages=";
    }
    std::string sizes;
    for (const uint64_t size : offered) {
        sizes += concat(sizes.empty() ? "" : " or ", format_size(size));
    }
    return "this kernel has no such pages: set page_size to " + sizes;
}

// Shmem cannot be reserved, so this only checks for free RAM and keeps count.
class ShmemSupply : public Supply {
public:
    using Supply::Supply;

    Growth grow(uint64_t bytes, uint64_t /*held*/) override {
        std::string shortfall = cgroup_shortfall(material(), bytes);
        if (shortfall.empty()) shortfall = ram_shortfall(bytes);
        return {shortfall.empty() ? reserve(bytes) : 0, shortfall};
    }
    void shrink(uint64_t /*bytes*/, uint64_t reserved) override { unmade_shmem -= reserved; }
    uint64_t reserve(uint64_t bytes) override {
        unmade_shmem += bytes;
        return bytes;
    }
    Result<std::shared_ptr<Extent>> create(uint64_t bytes) override {
        unmade_shmem -= bytes;
        return Extent::create(pool(), material(), bytes);
    }
};

class ThpSupply final : public ShmemSupply {
public:
    using ShmemSupply::ShmemSupply;

    Status probe() const override {
        // MADV_COLLAPSE may even report success for a range that is too small to hold one.
        if (const uint64_t size = transparent_hugepage_size(); size != material().unit) {
            return fail(ENOTSUP, "this kernel's transparent hugepages have ", format_size(size),
                        ", and a pool needs ones of ", format_size(material().unit),
                        " (use hugetlb or shmem)");
        }
        auto extent = Extent::create(pool(), material(), material().unit);
        if (!extent) return extent.error();
        if (Status status = (*extent)->fill([] { return true; }); !status) return status;
        if ((*extent)->material() == material()) return {};
        return fail(ENOTSUP,
                    "MADV_COLLAPSE gives no transparent hugepages here (it needs Linux 6.1, and "
                    "shmem_enabled other than deny)");
    }
};

// Free hugepages are anyone's, so the reserve is a memfd that has reservations and no pages.
class HugetlbSupply final : public Supply {
public:
    HugetlbSupply(std::string pool, int node, Material material, KernelPools& kernel)
        : Supply(std::move(pool), node, material), kernel_(kernel), unit_(material.unit) {}

    Growth grow(uint64_t bytes, uint64_t held) override;
    void shrink(uint64_t bytes, uint64_t reserved) override;
    uint64_t reserve(uint64_t bytes) override;
    uint64_t search(uint64_t bytes) override;
    Result<std::shared_ptr<Extent>> create(uint64_t bytes) override;

private:
    bool reserve_exactly(uint64_t bytes);
    void unreserve(uint64_t bytes);

    KernelPools& kernel_;
    uint64_t unit_;
    Fd reserve_;
    uint64_t reserved_ = 0;
};

class LeftoverSupply final : public Supply {
public:
    using Supply::Supply;

    Growth grow(uint64_t /*bytes*/, uint64_t /*held*/) override { return {}; }
    void shrink(uint64_t /*bytes*/, uint64_t /*reserved*/) override {}
    uint64_t reserve(uint64_t bytes) override { return bytes; }
    Result<std::shared_ptr<Extent>> create(uint64_t /*bytes*/) override {
        return fail(ENOTSUP, "the pool is no longer configured");
    }
};

std::shared_ptr<Supply> make_supply(const config::Pool& pool, Material material,
                                    KernelPools& kernel) {
    if (material.is_hugetlb()) {
        return std::make_shared<HugetlbSupply>(pool.name(), pool.node, material, kernel);
    }
    if (material.backing == Backing::kThp) {
        return std::make_shared<ThpSupply>(pool.name(), pool.node, material);
    }
    return std::make_shared<ShmemSupply>(pool.name(), pool.node, material);
}

std::vector<Material> candidates(const config::Pool& pool, const Held& held) {
    if (pool.backing == Backing::kHugetlb) return {{Backing::kHugetlb, pool.page_size}};
    if (pool.backing) return {{*pool.backing}};
    std::vector<Material> all = {{Backing::kHugetlb}, {Backing::kThp}, {Backing::kShmem}};
    if (pool.page_size != all[0].unit) {
        all.insert(all.begin(), {Backing::kHugetlb, pool.page_size});
    }
    // After a restart, stay with the hugepages that the leases and the stock are made of.
    const auto in_use = std::ranges::find_if(all, [&](Material m) { return held(m) > 0; });
    if (in_use != all.end() && in_use->is_hugetlb()) all.erase(all.begin(), in_use);
    return all;
}

}  // namespace

Supply::Growth HugetlbSupply::grow(uint64_t bytes, uint64_t held) {
    std::string shortfall = cgroup_shortfall(material(), bytes);
    uint64_t got = shortfall.empty() ? reserve(bytes) : 0;
    if (shortfall.empty()) shortfall = ram_shortfall(bytes - got);
    const uint64_t lacking = shortfall.empty() ? bytes - got : 0;
    Status status = kernel_.take(unit_, node(), (bytes + held) / unit_, lacking / unit_);
    if (!shortfall.empty()) return {got, shortfall};
    got += reserve(bytes - got);
    // Another program can take pages between the two steps.
    for (int retry = 0; retry < 2 && status && got < bytes; ++retry) {
        status = kernel_.take(unit_, node(), 0, (bytes - got) / unit_);
        got += reserve(bytes - got);
    }
    if (got == bytes) return {got};
    return {got, concat("node ", node(), " has only ", format_size(got), " of the ",
                        format_size(bytes), " needed in free ", format_size(unit_), " pages, and ",
                        status ? "the kernel finds no more" : status.error().message, " (",
                        hugepage_remedy(unit_), ")")};
}

void HugetlbSupply::shrink(uint64_t bytes, uint64_t reserved) {
    {
        const std::lock_guard lock(reservation_mutex);
        unreserve(reserved);
    }
    kernel_.release(unit_, node(), bytes / unit_);
}

bool HugetlbSupply::reserve_exactly(uint64_t bytes) {
    if (bytes == 0) return false;
    if (!reserve_) {
        auto fd = create_memfd("pinmem-reserve", material());
        if (!fd) return false;
        reserve_ = std::move(*fd);
    }
    // The reservation that a shared mapping makes belongs to the file, and outlives the mapping.
    void* mapping =
        mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, reserve_.get(), static_cast<off_t>(reserved_));
    if (mapping == MAP_FAILED) return false;
    munmap(mapping, bytes);
    reserved_ += bytes;
    unmade_hugetlb += bytes;
    return true;
}

uint64_t HugetlbSupply::reserve(uint64_t bytes) {
    if (bytes == 0) return 0;
    const std::lock_guard lock(reservation_mutex);
    // With several nodes the kernel would grant it against another node's pages.
    if (nodes().size() == 1 && reserve_exactly(bytes)) return bytes;
    const uint64_t part =
        std::min(bytes, unclaimed_hugepages(unit_, node(), reserved_ / unit_) * unit_);
    return reserve_exactly(part) ? part : 0;
}

uint64_t HugetlbSupply::search(uint64_t bytes) {
    if (!cgroup_shortfall(material(), bytes).empty()) return 0;
    const uint64_t got = reserve(bytes);
    if (got == bytes || bytes - got > spare_ram()) return got;
    kernel_.restore(unit_, node());
    return got + reserve(bytes - got);
}

void HugetlbSupply::unreserve(uint64_t bytes) {
    unmade_hugetlb -= std::min(bytes, reserved_);
    reserved_ -= std::min(bytes, reserved_);
    // If this fails the reservation stays in the file, where the next one finds it.
    std::ignore = TEMP_FAILURE_RETRY(ftruncate(reserve_.get(), static_cast<off_t>(reserved_)));
}

Result<std::shared_ptr<Extent>> HugetlbSupply::create(uint64_t bytes) {
    const std::lock_guard lock(reservation_mutex);
    unreserve(bytes);
    return Extent::create(pool(), material(), bytes);
}

std::shared_ptr<Supply> leftover_supply(std::string pool, int node, Material material) {
    return std::make_shared<LeftoverSupply>(std::move(pool), node, material);
}

Result<Source> open_source(const config::Pool& pool, KernelPools& kernel, const Held& held_of) {
    std::string reasons;
    const auto note = [&](std::string_view what, const std::string& reason) {
        reasons += concat(reasons.empty() ? "" : "; ", what, ": ", reason);
    };
    for (const Material material : candidates(pool, held_of)) {
        const auto supply = make_supply(pool, material, kernel);
        if (const Status status = supply->probe(); !status) {
            note(concat("no ", backing_name(material.backing)), status.error().message);
            continue;
        }
        const uint64_t held = held_of(material);
        const uint64_t needed = excess_over(pool.bytes, held);
        const auto [reserved, shortfall] = supply->grow(needed, held);
        if (reserved == needed) return Source{supply, reserved, reasons};

        // The rest will be missing bytes. That beats a fallback if hugetlb was asked for by name,
        // or if the pages are ours and only in use.
        if (held > 0 || (material.is_hugetlb() && kernel.covers(material.unit, pool.node)) ||
            (pool.backing && reserved > 0)) {
            note("started short", shortfall);
            return Source{supply, reserved, reasons};
        }
        supply->shrink(needed, reserved);
        note(concat("no ", backing_name(material.backing)), shortfall);
    }
    return fail(ENOMEM, "pool ", pool.name(), ": ", reasons,
                pool.backing == Backing::kHugetlb ? "; or set backing = \"auto\"" : "");
}

}  // namespace pinmem::memory
