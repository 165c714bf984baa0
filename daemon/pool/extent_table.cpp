#include "daemon/pool/extent_table.hpp"

#include <fcntl.h>

namespace pinmem::pool {

core::ExtentId ExtentTable::add(core::PoolId pool, state::ExtentFile file, uint64_t leased_bytes) {
    const core::ExtentId id = next_id_++;
    ledger_.put_extent(id, file.record);
    Item& item = items_[id];
    item.pool = pool;
    item.state = leased_bytes > 0 || pool == core::kNoPool ? State::kLeased : State::kStock;
    item.bytes = leased_bytes > 0 ? leased_bytes : file.record.bytes;
    item.file = std::move(file);
    follow_cuda(id, item);
    if (item.file.extent && !item.file.slot && store_.limit() > 0) unstored_.insert(id);
    store_next();
    return id;
}

Result<core::Piece> ExtentTable::add_empty() {
    const memory::Material material{Backing::kShmem};
    auto extent = memory::Extent::create("", material, 0);
    if (!extent) return extent.error();
    if (const Status sealed = (*extent)->seal(); !sealed) return sealed.error();
    const auto [device, inode] = (*extent)->file_id();
    const state::ExtentRecord record{
        "", 0, material.backing, material.backing, material.unit, 0, device, inode};
    return adopt_leased({std::move(*extent), record}, 0);
}

void ExtentTable::adopt_stock(state::ExtentFile file) {
    const uint64_t bytes = file.record.bytes;
    const core::PoolId pool = pools_.find_for(file, true);
    pools_.books()[pool].adopt_stock(add(pool, std::move(file)), bytes);
}

core::Piece ExtentTable::adopt_leased(state::ExtentFile file, uint64_t bytes) {
    const core::PoolId pool = bytes == 0 ? core::kNoPool : pools_.find_for(file, false);
    return {add(pool, std::move(file), bytes), pool, bytes};
}

Quality ExtentTable::quality(Pieces pieces) const {
    Quality quality;
    for (const core::Piece& piece : pieces) {
        const Item& item = items_.at(piece.extent);
        const memory::Material material = item.file.material();
        quality.material = {std::max(quality.material.backing, material.backing), material.unit};
        quality.locked &= material.is_hugetlb() || (item.file.extent && item.file.extent->locked());
        quality.was_registered &= item.was_registered;
    }
    return quality;
}

void ExtentTable::lease(Pieces pieces) {
    last_activity_ = Clock::now();
    uint64_t bytes = 0;
    for (const core::Piece& piece : pieces) bytes += piece.bytes;
    registrar_.make_way(last_activity_, bytes);
    for (const core::Piece& piece : pieces) {
        Item& item = items_.at(piece.extent);
        item.state = State::kLeased;
        item.bytes = piece.bytes;
        item.tail = piece.trimmed;
        item.was_registered = registrar_.is_registered(piece.extent);
        item.held_by_driver = registrar_.holds(piece.extent);
        registrar_.withdraw(piece.extent);
        if (piece.trimmed > 0) trim(piece.extent, item);
    }
}

void ExtentTable::when_trimmed(Pieces pieces, const Done& done) {
    const auto is_trimmed = [](const core::Piece& piece) { return piece.trimmed > 0; };
    const auto count = static_cast<size_t>(std::ranges::count_if(pieces, is_trimmed));
    const Done one = countdown(count, done);
    for (const core::Piece& piece : pieces) {
        if (is_trimmed(piece)) items_.at(piece.extent).trimmed = one;
    }
}

Result<std::vector<Fd>> ExtentTable::open_for(Pieces pieces, memory::Holder holder, bool writable) {
    std::vector<Fd> fds;
    fds.reserve(pieces.size());
    for (const core::Piece& piece : pieces) {
        state::ExtentFile& file = items_.at(piece.extent).file;
        auto fd = holder == memory::kCreator && file.description
                      ? std::move(file.description)
                      : memory::open_for_holder(file.extent->fd(), holder, writable);
        if (!fd) return fd.error();
        fds.push_back(std::move(*fd));
    }
    return fds;
}

void ExtentTable::close_descriptions(Pieces pieces) {
    for (const core::Piece& piece : pieces) items_.at(piece.extent).file.description.reset();
}

void ExtentTable::discard(Pieces pieces, Lane::Party user, Done discarded) {
    const Done one = discarded ? countdown(pieces.size(), std::move(discarded)) : nullptr;
    for (const core::Piece& piece : pieces) {
        Item& item = items_.at(piece.extent);
        if (item.state == State::kLeased) last_activity_ = Clock::now();
        item.state = State::kDiscarded;
        item.user = user;
        item.discarded = one;
        unstored_.erase(piece.extent);
        registrar_.withdraw(piece.extent);
        item.file.description.reset();
        advance(piece.extent);
    }
}

void ExtentTable::discard_stock(const core::Piece& piece) {
    ledger_.erase_extent(piece.extent);
    discard({&piece, 1});
}

void ExtentTable::advance(core::ExtentId id) {
    const auto it = items_.find(id);
    if (it == items_.end() || it->second.busy) return;
    Item& item = it->second;
    const bool discarded = item.state == State::kDiscarded;
    if (discarded && item.pool == core::kNoPool) return erase(id, {});
    if (!discarded && (item.tail == 0 || !item.tail_cut)) return;
    if (!registrar_.holds(id)) return discarded ? destroy(id, item) : return_tail(id, item);

    // Truncating frees no page that the driver still pins, so wait until it has unregistered.
    item.busy = true;
    registrar_.await_release(id, [this, id] {
        items_.at(id).busy = false;
        advance(id);
    });
}

template <typename Work, typename Then>
void ExtentTable::step(core::ExtentId id, Lane& lane, Work work, Then then) {
    items_.at(id).busy = true;
    lane.run(
        std::move(work),
        [this, id, then = std::move(then)](const auto& result) {
            Item& item = items_.at(id);
            item.busy = false;
            then(item, result);
            advance(id);
        },
        items_.at(id).user);
}

void ExtentTable::trim(core::ExtentId id, Item& item) {
    step(
        id, lanes(item).urgent,
        [extent = item.file.extent, bytes = item.bytes] { return extent->truncate(bytes); },
        [](Item& shorter, const Status& status) {
            shorter.tail_cut = static_cast<bool>(status);
            if (shorter.trimmed) std::exchange(shorter.trimmed, nullptr)(status);
        });
}

void ExtentTable::return_tail(core::ExtentId id, Item& item) {
    step(
        id, lanes(item).reclaim,
        [extent = item.file.extent, supply = pools_.source(item.pool).supply, bytes = item.bytes,
         tail = item.tail, recut = item.held_by_driver] {
            // The CUDA helper may have mapped it after the trim, which grows a hugetlb file again.
            if (recut) std::ignore = extent->truncate(bytes);
            const uint64_t reserved = supply->reserve(tail);
            extent->unmap_beyond(bytes);
            return reserved;
        },
        [this](Item& shorter, uint64_t reserved) {
            pools_.books()[shorter.pool].returned(std::exchange(shorter.tail, 0), reserved);
        });
}

void ExtentTable::destroy(core::ExtentId id, Item& item) {
    const uint64_t bytes = item.bytes + item.tail;
    step(
        id, lanes(item).reclaim,
        [extent = item.file.extent, supply = pools_.source(item.pool).supply, bytes] {
            // Truncating first frees the pages whoever has the fd, and makes the munmap quick.
            Status status;
            for (int attempt = 0; extent && attempt < 3; ++attempt) {
                if ((status = extent->truncate(0))) break;
            }
            if (extent && !status) extent->close();
            const uint64_t reserved = supply->reserve(bytes);
            if (extent) extent->close();
            return std::pair(reserved, status);
        },
        [this, id, bytes](Item& gone, const std::pair<uint64_t, Status>& result) {
            const auto& [reserved, status] = result;
            if (!status) throttle_.warning(status.error().message);
            pools_.books()[gone.pool].returned(bytes, reserved);
            erase(id, status);
        });
}

void ExtentTable::erase(core::ExtentId id, const Status& truncated) {
    const Item gone = std::move(items_.extract(id).mapped());
    ledger_.erase_extent(id);
    if (gone.file.slot) unstore(*gone.file.slot);
    if (gone.discarded) gone.discarded(truncated);
}

void ExtentTable::follow_cuda() {
    for (const auto& [id, item] : items_) follow_cuda(id, item);
}

void ExtentTable::follow_cuda(core::ExtentId id, const Item& item) {
    const bool wanted = item.state == State::kStock &&
                        pools_.source(item.pool).config.cuda != config::CudaMode::kOff;
    if (!wanted) return registrar_.withdraw(id);
    registrar_.add(id, item.file.extent->fd(), item.bytes);
}

void ExtentTable::unstore(state::Slot slot) {
    systemd_.run(
        [this, slot] {
            store_.remove(slot);
            return true;
        },
        [this](bool) { store_next(); });
}

// Puts one extent that found the fd store full into it. Leased ones go first, since stock can be
// made again. The job has its own fd, so a slow systemd holds up neither a grant nor a reclaim.
void ExtentTable::store_next() {
    if (storing_ || unstored_.empty() || !store_.has_room()) return;
    const auto leased = std::ranges::find_if(
        unstored_, [this](core::ExtentId id) { return items_.at(id).state == State::kLeased; });
    const core::ExtentId id = leased != unstored_.end() ? *leased : *unstored_.begin();
    auto copy = std::make_shared<Fd>(fcntl(file(id).extent->fd(), F_DUPFD_CLOEXEC, 0));
    if (!*copy) return;
    storing_ = true;
    systemd_.run([this, copy] { return store_.add(Fd(std::move(*copy)).get()); },
                 [this, id](std::optional<state::Slot> slot) {
                     storing_ = false;
                     if (!slot) return;  // until the next extent comes or goes
                     if (unstored_.erase(id) == 0) return unstore(*slot);
                     items_.at(id).file.slot = slot;
                     store_next();
                 });
}

ExtentTable::Totals ExtentTable::totals(core::PoolId pool) const {
    Totals totals;
    for (const auto& [id, item] : items_) {
        if (item.pool != pool) continue;
        if (registrar_.is_registered(id)) totals.registered_bytes += item.bytes;
        if (item.state == State::kStock && !item.file.extent->locked()) ++totals.unlocked_extents;
        const state::ExtentRecord& record = item.file.record;
        if (record.backing != record.pool_backing) totals.degraded_bytes += item.bytes;
    }
    return totals;
}

std::pair<uint64_t, uint64_t> ExtentTable::count_stored() const {
    std::pair<uint64_t, uint64_t> counts;
    for (const auto& [id, item] : items_) {
        if (item.file.extent && store_.limit() > 0)
            ++(item.file.slot ? counts.first : counts.second);
    }
    return counts;
}

}  // namespace pinmem::pool
