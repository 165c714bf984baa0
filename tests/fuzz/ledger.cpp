// The ledger's parser. No fuzzer guesses a checksum, so the input also serves as a list of edits to
// a sound ledger, which is then read both with its old checksum and with a right one.
#include <zlib.h>

#include <set>

#include "daemon/state/records.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace pinmem::fuzz {
namespace {

using namespace state;
using protocol::Writer;

template <typename Record>
void put(std::string& log, uint64_t id, const Record& record) {
    constexpr uint8_t kPut = 1;
    std::string value;
    Writer fields(value);
    Record::fields(record, fields);
    Writer{log}(kPut, Record::kKind, id, value);
}

std::string sound_log() {
    std::string log;
    put(log, 0, HeadRecord{"boot", 3});
    for (const uint64_t id : {1, 2, 3}) {
        put(log, id, ExtentRecord{.pool = "2M-node0", .unit = 2 * kMiB, .bytes = 4 * kMiB});
    }
    put(log, 1,
        LeaseRecord{.owner = {{.groups = {1, 2}, .cgroup = "/"}},
                    .naming = {{.name = "name"}},
                    .pieces = {{1, 2 * kMiB}}});
    put(log, 2, LeaseRecord{.pieces = {{2, 4 * kMiB}}});
    put(log, 0, OverridesRecord{.rules = {{.key = "0"}}, .pool_sizes = {{"2M-node0", kGiB}}});
    return log;
}

std::string header_for(const std::string& log) {
    std::string header = "PINMEMLG";
    const auto checksum = crc32_z(0, reinterpret_cast<const Bytef*>(log.data()), log.size());
    Writer{header}(Journal::kVersion, uint32_t{0}, static_cast<uint32_t>(log.size()),
                   static_cast<uint32_t>(checksum));
    return header;
}

bool check_file(std::string_view file) {
    const Result<Snapshot> snapshot = parse_ledger(file);
    if (!snapshot) {
        require_clear(snapshot.error());
        return false;
    }
    std::set<uint64_t> leased;
    for (const auto& [id, lease] : snapshot->leases) {
        require(!lease.pieces.empty(), "a lease has an extent");
        require(lease.naming.empty() || !lease.owner.empty(), "a name has an owner");
        for (const PieceRecord& piece : lease.pieces) {
            require(leased.insert(piece.extent).second, "an extent is in one lease");
            require(piece.bytes <= snapshot->extents.at(piece.extent).bytes, "a piece fits");
        }
    }
    for (const auto& [id, extent] : snapshot->extents) {
        require(extent.unit > 0 && extent.bytes % extent.unit == 0, "an extent is whole pages");
    }
    return true;
}

}  // namespace

void check(std::string_view input) {
    static const std::string sound = sound_log();
    static const bool readable = check_file(header_for(sound) + sound);
    require(readable, "the unedited ledger is accepted");
    check_file(input);

    // An edit is an offset and a byte. The rest, after an offset past the end, is appended.
    std::string log = sound;
    protocol::Reader edits(input);
    size_t changes = 0;
    while (!edits.rest().empty()) {
        uint16_t offset = 0;
        char byte = 0;
        edits(offset, byte);
        offset %= 1024;
        if (!edits.ok() || offset >= log.size()) break;
        log[offset] = byte;
        ++changes;
    }
    // A CRC-32 is sure to notice one changed byte.
    if (changes == 1 && log != sound) {
        require(!check_file(header_for(sound) + log), "damage is noticed");
    }
    log += edits.rest();
    check_file(header_for(log) + log);
}

}  // namespace pinmem::fuzz
