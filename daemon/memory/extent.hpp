// One memfd and the daemon's mapping of it. Every call here can take long, the destructor too, so
// they are for workers. The daemon touches the pages only before anybody else has the fd: a holder
// can shrink the file, and a touch would then be SIGBUS.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>

#include "common/backing.hpp"
#include "common/size.hpp"
#include "daemon/memory/holders.hpp"

namespace pinmem::memory {

// What an extent is made of.
struct Material {
    Backing backing = Backing::kHugetlb;
    uint64_t unit = 2 * kMiB;  // the hugepage size; for shmem too, sizes are multiples of it

    bool is_hugetlb() const { return backing == Backing::kHugetlb; }
    uint64_t page_size() const;
    // Whether mappings of an extent of this size can share their page tables.
    bool shares_tables(uint64_t bytes) const;
    // Where to map such an extent. Clients count on 2 MiB, whatever the page size.
    uint64_t alignment(uint64_t bytes) const {
        return shares_tables(bytes) ? kPageTableSpan : std::max(unit, 2 * kMiB);
    }
    bool operator==(const Material&) const = default;
};

// An empty memfd.
Result<Fd> create_memfd(const std::string& name, Material material);

class Extent {
public:
    // Creates and maps it, which on hugetlb reserves its pages. `pool` becomes the memfd's name.
    // One of no bytes is quick, and may be made and destroyed on the loop.
    static Result<std::shared_ptr<Extent>> create(const std::string& pool, Material material,
                                                  uint64_t bytes);
    // Takes over a memfd from before a restart.
    static Result<std::shared_ptr<Extent>> inherit(Fd fd);
    explicit Extent(Fd fd) : fd_(std::move(fd)) {}
    Extent(const Extent&) = delete;
    Extent& operator=(const Extent&) = delete;
    // Never truncates: somebody may still map it.
    ~Extent() { close(); }

    // Allocates, zeroes and locks every page, calling `step` before each. False gives up.
    Status fill(const std::function<bool()>& step);
    Status seal();
    // Maps and locks an inherited extent again, without touching it. A failure leaves it unlocked.
    void relock(Material material, uint64_t bytes);
    // Cuts the file, keeping the head. The tail's pages are free once nobody pins them.
    Status truncate(uint64_t bytes);
    void unmap_beyond(uint64_t bytes);
    void close();

    int fd() const { return fd_.get(); }
    FileId file_id() const { return file_id_; }
    void* data() const { return base_; }
    // The pool that an inherited extent was made for, by its name.
    const std::string& inherited_pool() const { return inherited_pool_; }
    // As found when it was made or inherited.
    uint64_t initial_bytes() const { return initial_bytes_; }
    Material material() const { return material_; }
    bool locked() const { return locked_; }

private:
    Status identify();
    Status map(uint64_t bytes);
    Status fill_step(uint64_t offset);
    void lock_hugetlb();

    Fd fd_;
    FileId file_id_;
    Material material_;
    std::string inherited_pool_;
    uint64_t initial_bytes_ = 0;
    char* base_ = nullptr;
    uint64_t mapped_ = 0;
    bool locked_ = false;
};

}  // namespace pinmem::memory
