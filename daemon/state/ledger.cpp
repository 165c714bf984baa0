#include "daemon/state/ledger.hpp"

#include <cerrno>
#include <cstdio>

#include "common/files.hpp"
#include "daemon/base/boot.hpp"
#include "daemon/base/log.hpp"

namespace pinmem::state {
namespace {

// Lease ids are set aside in blocks, so that a grant writes one record.
constexpr uint64_t kIdBlock = 1000;

int64_t nanoseconds(core::Time time) {
    return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

core::Time time_from(int64_t nanoseconds) {
    return core::Time(std::chrono::nanoseconds(nanoseconds));
}

LeaseRecord record_of(const core::Lease& lease) {
    LeaseRecord record{.requested = lease.requested,
                       .created = nanoseconds(lease.created),
                       .released = lease.released,
                       .holdings = lease.holdings,
                       .is_charge = lease.is_charge,
                       .range = lease.range};
    if (lease.owner) record.owner.push_back(lease.owner->identity);
    if (const auto& naming = lease.naming) {
        record.naming.push_back({naming->name, naming->mode, naming->persistent,
                                 static_cast<uint64_t>(naming->ttl.count()), naming->linked,
                                 naming->published, nanoseconds(naming->published_at),
                                 naming->metadata, naming->evictable,
                                 nanoseconds(lease.idle_since.value_or(core::Time{}))});
    }
    record.pieces.reserve(lease.pieces.size());
    for (const core::Piece& piece : lease.pieces)
        record.pieces.push_back({piece.extent, piece.bytes});
    return record;
}

}  // namespace

Result<Snapshot> read_ledger(const std::string& path) {
    const auto file = read_file(path, 4 * kGiB);
    if (!file && file.error().code == ENOENT) return Snapshot{};
    if (!file && is_out_of_resources(file.error().code)) return file.error();
    auto snapshot = file ? parse_ledger(*file) : Result<Snapshot>(file.error());
    if (snapshot) return snapshot->head.boot == boot_id() ? std::move(*snapshot) : Snapshot{};

    const std::string rejected = path + ".rejected";
    const bool kept = std::rename(path.c_str(), rejected.c_str()) == 0;
    log::error(
        "the ledger {} is {} and is not trusted: {}. No earlier extent will be handed out, running "
        "clients keep their memory uncharged, and names and run-time settings are lost{}",
        path, snapshot.error().code == ENOTSUP ? "from a newer pinmemd" : "damaged",
        snapshot.error().message, kept ? concat(" (the file is kept as ", rejected, ")") : "");
    return Snapshot{};
}

core::Lease lease_from(uint64_t id, const LeaseRecord& record, core::Accounts& accounts) {
    core::Lease lease{.id = id,
                      .requested = record.requested,
                      .created = time_from(record.created),
                      .is_charge = record.is_charge,
                      .range = record.range,
                      .holdings = record.holdings,
                      .released = record.released};
    for (const OwnerRecord& who : record.owner) lease.owner = accounts.owner(who);
    for (const NamingRecord& naming : record.naming) {
        lease.naming = {naming.name,
                        naming.mode,
                        naming.persistent,
                        core::Milliseconds(naming.ttl_ms),
                        naming.linked,
                        naming.published,
                        time_from(naming.published_at),
                        naming.metadata,
                        naming.evictable};
        if (naming.evictable && naming.published && naming.idle_since != 0)
            lease.idle_since = time_from(naming.idle_since);
    }
    return lease;
}

Ledger::Ledger(Reactor& reactor, std::string path)
    : journal_(std::move(path)),
      head_{boot_id()},
      retry_(reactor, [this] { rewrite_in_background(); }),
      lane_(reactor, "ledger", 1) {}

template <typename Record>
void Ledger::put(uint64_t id, const Record& record) {
    std::string value;
    value.reserve(256);
    protocol::Writer write(value);
    Record::fields(record, write);
    journal_.put({Record::kKind, id}, value);
}

void Ledger::commit() {
    if (const Status status = journal_.commit(); !status) note(status);
    if (!rewrite_due_ && journal_.needs_rewrite()) rewrite_in_background();
}

void Ledger::rewrite_in_background() {
    rewrite_due_ = true;
    lane_.run([this] { return journal_.rewrite(); },
              [this](const Status& status) { note(status); });
}

// Takes note of how a rewrite went. While the old file still has room, a failure is no fault yet.
void Ledger::note(const Status& status) {
    rewrite_due_ = !status;
    if (!status) retry_.start(std::chrono::seconds(1));
    if (journal_.has_file()) {
        if (!std::exchange(fault_, {}).empty()) log::info("the ledger is being written again");
    } else if (!status && std::exchange(fault_, status.error().message).empty()) {
        log::error("{}; until the ledger can be written, a restart would forget who holds what",
                   fault_);
    }
}

void Ledger::stop() {
    lane_.stop();
    if (!fault_.empty()) note(journal_.rewrite());
}

void Ledger::start(uint64_t next_lease) {
    head_.next_lease = std::max(head_.next_lease, next_lease);
    put(0, head_);
    commit();
    note(journal_.rewrite());
}

void Ledger::put_extent(core::ExtentId id, const ExtentRecord& record) {
    put(id, record);
    commit();
}

void Ledger::erase_extent(core::ExtentId id) {
    journal_.erase({ExtentRecord::kKind, id});
    commit();
}

void Ledger::put_lease(const core::Lease& lease) {
    if (lease.id >= head_.next_lease) {
        head_.next_lease = round_up(lease.id + 1, kIdBlock);
        put(0, head_);
    }
    put(lease.id, record_of(lease));
    commit();
}

void Ledger::erase_lease(core::LeaseId id, const std::vector<core::Piece>& pieces,
                         const std::map<core::ExtentId, ExtentRecord>& revoked) {
    journal_.erase({LeaseRecord::kKind, id});
    for (const core::Piece& piece : pieces) journal_.erase({ExtentRecord::kKind, piece.extent});
    for (const auto& [extent, record] : revoked) put(extent, record);
    commit();
}

void Ledger::put_overrides(const OverridesRecord& record) {
    put(0, record);
    commit();
}

}  // namespace pinmem::state
