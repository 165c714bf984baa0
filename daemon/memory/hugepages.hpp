// The kernel's hugepage pools, and what the daemon has added to them.
//
// What was added is kept in a small file, apart from the ledger, so that it outlives a crash and a
// damaged ledger. Giving back never harms a holder: the kernel marks pages that are in use as
// surplus and frees them when they are released, and growing turns surplus pages back first.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "common/fd.hpp"
#include "common/result.hpp"
#include "daemon/config/config.hpp"

namespace pinmem::memory {

// Those that the kernel offers, from the smallest.
std::vector<uint64_t> hugepage_sizes();
// The nodes, with those sizes.
config::Machine this_machine();

// Free pages of this size on the node that nobody has reserved, as far as the kernel tells: it
// counts reservations only for the machine as a whole. `reserved_here` are known to be the node's.
uint64_t unclaimed_hugepages(uint64_t page_size, int node, uint64_t reserved_here);

class KernelPools {
public:
    // Reads the record at `path`, if there is one from this boot.
    explicit KernelPools(std::string path);
    // A failure if resources were too short to read the record, which must then stay as it is.
    const Status& loaded() const { return loaded_; }

    // Enters `pages` as part of a pool, and grows the kernel's pool until `lacking` more are free.
    // It allocates no more than the pools' size in all, so nr_hugepages cannot creep. May fall
    // short.
    Status take(uint64_t page_size, int node, uint64_t pages, uint64_t lacking);
    // Grows the kernel's pool if it is smaller than the pools that draw on it. A vain attempt makes
    // the kernel compact memory, so the next one waits.
    void restore(uint64_t page_size, int node);
    // Takes `pages` out of a pool, and gives back as many if they were added.
    void release(uint64_t page_size, int node, uint64_t pages);
    // Gives back the free pages that were added beyond the pools' size. Those are somebody's
    // surplus pages that were turned back, or a leftover pool's. Returns whether any are still in
    // use.
    bool trim();
    // Gives back all that was added, in use or not.
    Status release_all();
    // Whether as many pages were added as the pools have, so that any that are lacking are in use.
    bool covers(uint64_t page_size, int node) const;

private:
    using Key = std::pair<uint64_t, int>;  // page size and node
    struct Entry {
        int64_t added = 0;  // below 0 if the kernel took from this node what was added to another
        int64_t pooled = 0;
        int64_t before = -1;  // the node's count when a change began, until it is accounted for
        std::chrono::steady_clock::time_point next_restore;
    };

    Status change(uint64_t page_size, int node, int64_t pages);
    Status grow(const Key& key, int64_t fresh);
    Result<int64_t> recount(const Key& key);
    Status give_back(const Key& key, int64_t pages, bool only_free);
    void account_for_changes();
    Status save() const;

    std::string path_;
    Status loaded_;
    mutable std::mutex mutex_;
    std::map<Key, Entry> entries_;
};

}  // namespace pinmem::memory
