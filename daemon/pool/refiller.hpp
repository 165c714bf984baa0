// Does what the pools say is due: makes extents, drops surplus, gives capacity back to the kernel,
// and looks for missing bytes.
#pragma once

#include "daemon/memory/pacer.hpp"
#include "daemon/pool/extent_table.hpp"

namespace pinmem::pool {

class Refiller {
public:
    using MissingChanged = std::function<void(const std::string& pool, uint64_t bytes)>;

    // `kernel` is changed on `resizing` only.
    Refiller(Reactor& reactor, PoolSet& pools, ExtentTable& extents, state::FdStore& store,
             memory::KernelPools& kernel, memory::Pacer& pacer, LanesByNode& lanes, Lane& resizing,
             MissingChanged missing_changed);

    // Call it after every change to the books.
    void run(Clock::time_point now);

private:
    struct Search {
        uint64_t reported = 0;  // missing bytes, as last passed to `missing_changed_`
        Clock::duration delay{};
        Clock::time_point due;
        bool logged = false;
        bool running = false;
    };

    void build(core::PoolId pool, uint64_t bytes, core::OrderId order = 0);
    void built(core::PoolId pool, uint64_t bytes, Result<state::ExtentFile> made);
    void look_for_missing(core::PoolId pool, Clock::time_point now);
    void search(core::PoolId pool);
    // The kernel's pool has changed, and may hold pages that no pool needs.
    void give_back_soon();
    void give_back();

    PoolSet& pools_;
    ExtentTable& extents_;
    state::FdStore& store_;
    memory::KernelPools& kernel_;
    memory::Pacer& pacer_;
    LanesByNode& lanes_;
    Lane& resizing_;
    MissingChanged missing_changed_;

    std::map<int, unsigned> filling_;  // refills under way, by node
    std::vector<Search> searches_;     // by pool
    Timer wake_;
    Timer give_back_;
    uint64_t total_target_ = 0;
    bool warned_unlocked_ = false;
    log::Throttle throttle_;
};

}  // namespace pinmem::pool
