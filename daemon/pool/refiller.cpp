#include "daemon/pool/refiller.hpp"

namespace pinmem::pool {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kIdleAfter{20};
constexpr milliseconds kGiveBackEvery{1000};
constexpr Clock::duration kFirstSearch = milliseconds(5);
constexpr Clock::duration kHurriedSearch = milliseconds(10);
constexpr Clock::duration kLastSearch = milliseconds(2000);

// Everything from reserved pages to stock, but for the fd store.
Result<state::ExtentFile> make_extent(memory::Supply& supply, uint64_t bytes,
                                      const std::function<bool()>& step) {
    auto extent = supply.create(bytes);
    if (!extent) return extent.error();
    memory::Extent& made = **extent;
    Status status = made.fill(step);
    if (status) status = made.seal();
    if (!status) return status.error();

    const auto [device, inode] = made.file_id();
    state::ExtentFile file{
        .extent = std::move(*extent),
        .record = {supply.pool(), supply.node(), supply.material().backing, made.material().backing,
                   made.material().unit, bytes, device, inode}};
    file.open_description();
    return file;
}

}  // namespace

Refiller::Refiller(Reactor& reactor, PoolSet& pools, ExtentTable& extents, state::FdStore& store,
                   memory::KernelPools& kernel, memory::Pacer& pacer, LanesByNode& lanes,
                   Lane& resizing, MissingChanged missing_changed)
    : pools_(pools),
      extents_(extents),
      store_(store),
      kernel_(kernel),
      pacer_(pacer),
      lanes_(lanes),
      resizing_(resizing),
      missing_changed_(std::move(missing_changed)),
      wake_(reactor, [] {}),
      give_back_(reactor, [this] { give_back(); }) {}

void Refiller::give_back_soon() {
    give_back_.no_later_than(Clock::now() + kGiveBackEvery);
}

void Refiller::give_back() {
    // While a pool refills, pages that look free may be on their way back to it.
    if (pools_.books().bytes().refilling > 0) return give_back_soon();
    resizing_.run([this] { return kernel_.trim(); },
                  [this](bool more) {
                      if (more) give_back_soon();
                  });
}

void Refiller::run(Clock::time_point now) {
    core::Pools& books = pools_.books();
    const core::Ladder ladder = books.ladder();
    const bool idle = now >= extents_.last_activity() + kIdleAfter;
    searches_.resize(pools_.size());
    if (std::exchange(total_target_, ladder.total_bytes) != ladder.total_bytes) give_back_soon();
    for (const core::Order& order : books.take_orders()) build(order.pool, order.bytes, order.id);

    for (core::PoolId id = 0; id < pools_.size(); ++id) {
        core::Pool& pool = books[id];
        for (const core::Piece& piece : pool.take_surplus(ladder, idle))
            extents_.discard_stock(piece);
        if (const core::Shed shed = pool.take_shed(); shed.bytes > 0) {
            resizing_.submit([supply = pools_.source(id).supply, shed] {
                supply->shrink(shed.bytes, shed.reserved);
            });
            give_back_soon();
        }
        // One more than there are threads, so that none waits for the loop between two extents.
        while (pool.refilling() > 0 && filling_[pool.node()] <= lanes_.on(pool.node()).fillers) {
            const auto bytes = pool.next_build(ladder, idle);
            if (!bytes) break;
            pool.begin_build(*bytes);
            build(id, *bytes);
        }
        look_for_missing(id, now);
    }
    pacer_.set_hurry(books.in_demand());
    if (!idle) wake_.no_later_than(extents_.last_activity() + kIdleAfter);
}

void Refiller::build(core::PoolId pool, uint64_t bytes, core::OrderId order) {
    const PoolSource& source = pools_.source(pool);
    const int node = source.config.node;
    NodeLanes& lanes = lanes_.on(node);
    if (order == 0) ++filling_[node];

    auto work = [this, bytes, paced = order == 0, stores = !extents_.has_unstored(),
                 supply = source.supply] {
        auto file = make_extent(*supply, bytes, [&] { return !paced || pacer_.step(); });
        if (file && stores) file->slot = store_.add(file->extent->fd());
        return file;
    };
    (order != 0 ? lanes.urgent : lanes.fill)
        .run(std::move(work), [this, pool, bytes, node, order](Result<state::ExtentFile> made) {
            if (order != 0) {
                pools_.books().close_order(order);
            } else {
                --filling_[node];
            }
            built(pool, bytes, std::move(made));
        });
}

void Refiller::built(core::PoolId pool, uint64_t bytes, Result<state::ExtentFile> made) {
    core::Pool& books = pools_.books()[pool];
    if (!made) {
        throttle_.warning(concat("pool ", books.name(), " cannot refill ", format_size(bytes), ": ",
                                 made.error().message));
        books.build_failed(bytes);
        return;
    }
    if (!made->extent->locked() && !std::exchange(warned_unlocked_, true)) {
        log::warning(
            "pool {} is not locked and can be swapped out (raise LimitMEMLOCK, or ulimit -l)",
            books.name());
    }
    if (const auto& record = made->record; record.backing != record.pool_backing) {
        throttle_.warning(concat("pool ", books.name(),
                                 ": the kernel gave no transparent hugepages for ",
                                 format_size(bytes), ", which has small pages instead"));
    }
    books.built(extents_.add(pool, std::move(*made)), bytes);
}

void Refiller::look_for_missing(core::PoolId pool, Clock::time_point now) {
    const core::Pool& books = pools_.books()[pool];
    Search& progress = searches_[pool];
    if (progress.reported != books.missing()) {
        if (progress.reported == 0) progress.due = now + std::max(progress.delay, kFirstSearch);
        progress.reported = books.missing();
        missing_changed_(books.name(), progress.reported);
    }
    if (books.missing() == 0) {
        // Bytes that were found may be lost again when they are built, so back off until then.
        if (books.refilling() > 0) return;
        progress.delay = {};
        if (std::exchange(progress.logged, false))
            log::info("pool {} is whole again", books.name());
        return;
    }
    if (progress.delay == kLastSearch && !std::exchange(progress.logged, true)) {
        log::warning("pool {} is missing {}: a device still pins it, or another program took it",
                     books.name(), format_size(books.missing()));
    }
    if (progress.running) return;
    if (pools_.books().missing_in_demand())
        progress.due = std::min(progress.due, now + kHurriedSearch);
    if (now < progress.due) return wake_.no_later_than(progress.due);
    search(pool);
}

void Refiller::search(core::PoolId pool) {
    const uint64_t bytes = pools_.books()[pool].begin_search();
    searches_[pool].running = true;
    const PoolSource& source = pools_.source(pool);
    lanes_.on(source.config.node)
        .reclaim.run([supply = source.supply, bytes] { return supply->search(bytes); },
                     [this, pool](uint64_t found) {
                         pools_.books()[pool].found(found);
                         give_back_soon();
                         Search& progress = searches_[pool];
                         progress.running = false;
                         progress.delay = std::clamp(2 * progress.delay, kFirstSearch, kLastSearch);
                         progress.due = Clock::now() + progress.delay;
                     });
}

}  // namespace pinmem::pool
