// Every extent that the daemon knows, and the slow steps that each still has to go through.
//
// The books change at once, and the files follow here: trimming, truncating, the fd store. An
// extent has at most one job on a worker, and when that ends the next one that is due begins, so a
// trim and a reclaim never cross.
#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "daemon/base/countdown.hpp"
#include "daemon/pool/node_lanes.hpp"
#include "daemon/pool/pool_set.hpp"
#include "daemon/pool/stock_registrar.hpp"

namespace pinmem::pool {

// What a slice really is: the worst of its extents.
struct Quality {
    memory::Material material;
    bool locked = true;
    bool was_registered = true;
};

class ExtentTable {
public:
    using Pieces = std::span<const core::Piece>;
    struct Totals {
        uint64_t registered_bytes = 0;
        uint64_t unlocked_extents = 0;
        uint64_t degraded_bytes = 0;  // of a lesser backing than the pool's
    };

    // Calls to the fd store run on `systemd`.
    ExtentTable(PoolSet& pools, state::Ledger& ledger, state::FdStore& store,
                StockRegistrar& registrar, LanesByNode& lanes, Lane& systemd)
        : pools_(pools),
          ledger_(ledger),
          store_(store),
          registrar_(registrar),
          lanes_(lanes),
          systemd_(systemd) {}

    // Enters an extent here and in the ledger, as stock or as `leased_bytes` of a lease.
    core::ExtentId add(core::PoolId pool, state::ExtentFile file, uint64_t leased_bytes = 0);
    // The empty, leased extent of a charge.
    Result<core::Piece> add_empty();
    // These enter extents from before a restart: the first as stock, in its pool's books too.
    void adopt_stock(state::ExtentFile file);
    core::Piece adopt_leased(state::ExtentFile file, uint64_t bytes);
    const state::ExtentFile& file(core::ExtentId id) const { return items_.at(id).file; }
    Quality quality(Pieces pieces) const;

    // The pieces have left the stock. Starts to trim those that need it.
    void lease(Pieces pieces);
    // For right after `lease`, if that trims any of the pieces. Runs `done` when they can be sent.
    void when_trimmed(Pieces pieces, const Done& done);
    // Fds for one holder, which keep the pieces leased for as long as they are open or mapped.
    Result<std::vector<Fd>> open_for(Pieces pieces, memory::Holder holder, bool writable);
    // Closes the creator's fds that were never sent.
    void close_descriptions(Pieces pieces);
    // The pieces are returning: truncates them, and gives the bytes back to their pools. Whoever
    // has an extent's fd can make that block, which holds up only the same `user`'s extents.
    void discard(Pieces pieces, Lane::Party user = 0, Done discarded = {});
    // The same for stock that its pool has no use for.
    void discard_stock(const core::Piece& piece);
    // Registers or unregisters stock in the background, as the pools' settings now say.
    void follow_cuda();

    // When an extent was last leased, or came back from a lease.
    Clock::time_point last_activity() const { return last_activity_; }
    Totals totals(core::PoolId pool) const;
    // How many extents are in the fd store, and how many are not. Without a store, none.
    std::pair<uint64_t, uint64_t> count_stored() const;
    // While extents wait for room in the fd store, a new one must not take it.
    bool has_unstored() const { return !unstored_.empty(); }

private:
    enum class State : uint8_t { kStock, kLeased, kDiscarded };
    struct Item {
        state::ExtentFile file;
        core::PoolId pool = 0;
        State state = State::kStock;
        uint64_t bytes = 0;
        uint64_t tail = 0;  // trimmed in the books, and not yet back in the pool
        bool tail_cut = false;
        bool busy = false;
        bool was_registered = false;
        bool held_by_driver = false;
        Lane::Party user = 0;
        Done trimmed;
        Done discarded;
    };

    // Starts the extent's next step, if one is due and none is under way.
    void advance(core::ExtentId id);
    // Runs `work` on a lane, then `then` with the item and the result, then the next step.
    template <typename Work, typename Then>
    void step(core::ExtentId id, Lane& lane, Work work, Then then);
    void trim(core::ExtentId id, Item& item);
    void return_tail(core::ExtentId id, Item& item);
    void destroy(core::ExtentId id, Item& item);
    void erase(core::ExtentId id, const Status& truncated);
    void store_next();
    void unstore(state::Slot slot);
    void follow_cuda(core::ExtentId id, const Item& item);
    NodeLanes& lanes(const Item& item) { return lanes_.on(item.file.record.node); }

    PoolSet& pools_;
    state::Ledger& ledger_;
    state::FdStore& store_;
    StockRegistrar& registrar_;
    LanesByNode& lanes_;
    Lane& systemd_;

    std::unordered_map<core::ExtentId, Item> items_;
    core::ExtentId next_id_ = 1;
    std::set<core::ExtentId> unstored_;
    bool storing_ = false;
    Clock::time_point last_activity_;
    log::Throttle throttle_;
};

}  // namespace pinmem::pool
