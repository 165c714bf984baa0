#include "daemon/state/records.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <set>

namespace pinmem::state {
namespace {

constexpr uint64_t kLargestExtent = 64 * kTiB;
constexpr uint64_t kLargestId = INT64_MAX;

template <typename Record>
bool read_record(const std::string& value, Record& record) {
    protocol::Reader read(value);
    read.record(record);
    return read.ok();
}

bool read_into(Snapshot& snapshot, RecordKey key, const std::string& value) {
    switch (key.first) {
        case ExtentRecord::kKind:
            return read_record(value, snapshot.extents[key.second]);
        case LeaseRecord::kKind:
            return read_record(value, snapshot.leases[key.second]);
        case OverridesRecord::kKind:
            return read_record(value, snapshot.overrides);
        case HeadRecord::kKind:
            return read_record(value, snapshot.head);
        default:
            return false;
    }
}

bool is_backing(Backing backing) {
    return backing >= Backing::kHugetlb && backing <= Backing::kShmem;
}

bool is_sound(const ExtentRecord& extent) {
    return is_backing(extent.pool_backing) && is_backing(extent.backing) && extent.node >= 0 &&
           std::has_single_bit(extent.unit) && (extent.bytes == 0) == extent.pool.empty() &&
           extent.bytes % extent.unit == 0 && extent.bytes <= kLargestExtent;
}

bool is_sound(const LeaseRecord& lease, const Snapshot& snapshot, std::set<uint64_t>& leased) {
    const auto is_own = [&](const PieceRecord& piece) {
        const auto extent = snapshot.extents.find(piece.extent);
        return extent != snapshot.extents.end() && leased.insert(piece.extent).second &&
               (piece.bytes == 0) == lease.is_charge &&
               extent->second.pool.empty() == lease.is_charge &&
               piece.bytes <= extent->second.bytes && piece.bytes % extent->second.unit == 0;
    };
    if (lease.is_charge && (!lease.naming.empty() || lease.requested > kLargestExtent))
        return false;
    return lease.owner.size() <= 1 && lease.naming.size() <= lease.owner.size() &&
           !lease.pieces.empty() && std::ranges::all_of(lease.pieces, is_own);
}

}  // namespace

Result<Snapshot> parse_ledger(std::string_view file) {
    const auto table = parse_journal(file);
    if (!table) return table.error();
    if (!table->contains({HeadRecord::kKind, 0})) return fail(EBADMSG, "it has no head record");

    Snapshot snapshot;
    for (const auto& [key, value] : *table) {
        if (key.second > kLargestId || !read_into(snapshot, key, value)) {
            return fail(EBADMSG, "record ", key.second, " of kind ", key.first, " is malformed");
        }
    }
    for (const auto& [id, extent] : snapshot.extents) {
        if (!is_sound(extent)) return fail(EBADMSG, "extent ", id, " cannot be right");
    }
    std::set<uint64_t> leased;
    for (const auto& [id, lease] : snapshot.leases) {
        if (id == 0 || !is_sound(lease, snapshot, leased)) {
            return fail(EBADMSG, "lease ", id, " cannot be right");
        }
    }
    const OverridesRecord& overrides = snapshot.overrides;
    const auto has_kind = [](const auto& rule) {
        return rule.kind <= config::AccountKind::kTenant;
    };
    if (!std::ranges::all_of(overrides.rules, has_kind) ||
        !std::ranges::all_of(overrides.guarantees, has_kind)) {
        return fail(EBADMSG, "a quota has no kind");
    }
    return snapshot;
}

}  // namespace pinmem::state
