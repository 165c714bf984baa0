#include "daemon/state/recovery.hpp"

#include <charconv>

#include "daemon/base/log.hpp"
#include "daemon/base/process.hpp"

namespace pinmem::state {
namespace {

// A holder can grow its file at will, so the size of an unknown extent is believed up to here.
constexpr uint64_t kLargestUnknown = 16 * kGiB;

// The record that an extent would have had, as far as its fd tells.
ExtentRecord guess_record(const memory::Extent& extent) {
    const auto [backing, unit] = extent.material();
    const auto [device, inode] = extent.file_id();
    const std::string& pool = extent.inherited_pool();
    int32_t node = 0;
    const size_t digits = pool.find_last_not_of("0123456789") + 1;
    std::from_chars(pool.data() + digits, pool.data() + pool.size(), node);
    const uint64_t bytes =
        round_up(std::clamp(extent.initial_bytes(), unit, kLargestUnknown), unit);
    return {pool, node, backing, backing, unit, bytes, device, inode};
}

class Recovery {
public:
    Recovery(Snapshot snapshot, FdStore& store) : snapshot_(std::move(snapshot)), store_(store) {}

    Status inherit(std::vector<StoredFd> stored);
    void find_leases(core::Accounts& accounts);
    void find_stock();
    void find_unrecorded();
    Recovered finish();

private:
    ExtentFile claim(const ExtentRecord& record);
    void drop(ExtentFile file, bool truncate);

    Snapshot snapshot_;
    FdStore& store_;
    std::map<memory::FileId, ExtentFile> unclaimed_;
    Recovered found_;
    unsigned lost_names_ = 0;
    unsigned dropped_ = 0;
};

Status Recovery::inherit(std::vector<StoredFd> stored) {
    for (auto& [fd, name] : stored) {
        auto extent = memory::Extent::inherit(std::move(fd));
        if (!extent && is_out_of_resources(extent.error().code)) {
            return fail(extent.error().code,
                        "cannot take back a stored fd: ", extent.error().message);
        }
        const auto slot = extent ? store_.inherit(name) : std::nullopt;
        if (!slot) FdStore::remove(name);
        if (!extent) {
            log::warning("dropped the stored fd {}: {}", name, extent.error().message);
            continue;
        }
        const memory::FileId id = (*extent)->file_id();
        unclaimed_[id] = {.extent = std::move(*extent), .slot = slot};
    }
    return {};
}

// The record's extent, with its fd if that came back.
ExtentFile Recovery::claim(const ExtentRecord& record) {
    auto found = unclaimed_.extract({record.device, record.inode});
    ExtentFile file = found ? std::move(found.mapped()) : ExtentFile{};
    file.record = record;
    return file;
}

void Recovery::drop(ExtentFile file, bool truncate) {
    if (!file.extent) return;
    ++dropped_;
    if (const Status status = truncate ? file.extent->truncate(0) : Status{}; !status) {
        log::warning("{}", status.error().message);
    }
    if (file.slot) store_.remove(*file.slot);
}

void Recovery::find_leases(core::Accounts& accounts) {
    std::optional<Result<std::set<memory::FileId>>> locked;
    for (const auto& [id, record] : snapshot_.leases) {
        RecoveredLease survivor{lease_from(id, record, accounts)};
        core::Lease& lease = survivor.lease;
        bool is_held = false;
        for (const PieceRecord& piece : record.pieces) {
            ExtentFile file = claim(snapshot_.extents.extract(piece.extent).mapped());
            if (file.extent) {
                is_held |= memory::is_held(file.extent->fd());
            } else {
                lease.detached = true;
                if (!locked) locked = memory::locked_files();
                is_held |= *locked ? (*locked)->contains(file.id())
                                   : lease.owner && process_exists(lease.owner->identity.pid);
            }
            survivor.parts.push_back({std::move(file), piece.bytes});
        }
        if (lease.detached && lease.naming) {
            // A name that nobody held had ended anyway: a start that was killed may have dropped
            // it.
            if (lease.naming->kept() || (lease.naming->linked && is_held)) ++lost_names_;
            lease.naming->linked = false;
        }
        if (is_held || (lease.naming && lease.naming->kept())) {
            found_.leases.push_back(std::move(survivor));
        } else {
            for (auto& part : survivor.parts) drop(std::move(part.file), true);
        }
    }
}

void Recovery::find_stock() {
    for (const auto& [id, record] : snapshot_.extents) {
        const auto found = unclaimed_.find({record.device, record.inode});
        if (found == unclaimed_.end()) continue;
        const memory::Extent& extent = *found->second.extent;
        if (record.revoked) {
            drop(claim(record), true);
        } else if (extent.initial_bytes() == record.bytes && std::has_single_bit(record.bytes) &&
                   !memory::is_held(extent.fd())) {
            found_.stock.push_back(claim(record));
        }
    }
}

// An extent that is held becomes a lease without an owner. Without a ledger, the others are only
// closed, which harms no mapping.
void Recovery::find_unrecorded() {
    const bool has_ledger = !snapshot_.head.boot.empty();
    for (auto& [id, file] : std::exchange(unclaimed_, {})) {
        // What a charge was for is lost.
        if (!memory::is_held(file.extent->fd()) || file.extent->inherited_pool().empty()) {
            drop(std::move(file), has_ledger);
            continue;
        }
        file.record = guess_record(*file.extent);
        const uint64_t bytes = file.record.bytes;
        found_.leases.push_back({{.requested = bytes, .created = Clock::now()}});
        found_.leases.back().parts.push_back({std::move(file), bytes});
    }
}

Recovered Recovery::finish() {
    uint64_t stock_bytes = 0;
    for (ExtentFile& file : found_.stock) {
        file.extent->relock(file.material(), file.record.bytes);
        file.open_description();
        stock_bytes += file.record.bytes;
    }
    unsigned detached = 0;
    unsigned unknown = 0;
    for (auto& [lease, parts] : found_.leases) {
        for (auto& [file, bytes] : parts) {
            if (file.extent && !file.material().is_hugetlb() && !lease.is_charge) {
                file.extent->relock(file.material(), bytes);
            }
        }
        detached += lease.detached ? 1 : 0;
        unknown += lease.owner ? 0 : 1;
    }

    if (!found_.stock.empty() || !found_.leases.empty() || dropped_ > 0) {
        log::info("recovered {} leases and {} of stock, and dropped {} extents",
                  found_.leases.size(), format_size(stock_bytes), dropped_);
    }
    if (detached > 0) {
        log::warning(
            "the fds of {} leases did not come back: they stay charged while they are "
            "mapped, and cannot be revoked",
            detached);
    }
    if (lost_names_ > 0) log::warning("{} named slices were lost with their fds", lost_names_);
    if (unknown > 0) {
        log::warning("{} mapped extents have no record, and are charged to nobody", unknown);
    }
    return std::move(found_);
}

}  // namespace

void ExtentFile::open_description() {
    auto opened = memory::open_for_holder(extent->fd(), memory::kCreator, true);
    if (opened) description = std::move(*opened);
}

uint64_t Recovered::bytes_of(const std::string& pool, memory::Material material) const {
    uint64_t total = 0;
    for (const ExtentFile& file : stock) {
        if (file.belongs_to(pool, material)) total += file.record.bytes;
    }
    for (const RecoveredLease& each : leases) {
        for (const auto& [file, bytes] : each.parts) {
            if (file.belongs_to(pool, material)) total += bytes;
        }
    }
    return total;
}

Result<Recovered> recover(Snapshot snapshot, std::vector<StoredFd> stored, FdStore& store,
                          core::Accounts& accounts) {
    Recovery recovery(std::move(snapshot), store);
    if (const Status status = recovery.inherit(std::move(stored)); !status) return status.error();
    recovery.find_leases(accounts);
    recovery.find_stock();
    recovery.find_unrecorded();
    return recovery.finish();
}

}  // namespace pinmem::state
