// What the ledger holds. These layouts are stored data. A record may gain fields at its end, whose
// defaults must be right for an older file. Any other change needs a new Journal::kVersion and a
// migration, and tests/unit/ledger_test.cpp keeps a file of each version.
//
// Times are CLOCK_MONOTONIC in nanoseconds, which means the same throughout one boot.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/backing.hpp"
#include "daemon/config/rules.hpp"
#include "daemon/core/lease.hpp"
#include "daemon/state/journal.hpp"
#include "protocol/codec.hpp"

namespace pinmem::state {

// An extent is stock only if it has this record, and no lease's record names it.
struct ExtentRecord {
    static constexpr uint8_t kKind = 1;
    std::string pool;  // empty for a charge's, which has no bytes
    int32_t node = 0;
    Backing pool_backing = Backing::kHugetlb;
    Backing backing = Backing::kHugetlb;  // worse than the pool's if a collapse failed
    uint64_t unit = 0;
    uint64_t bytes = 0;  // before any trim
    uint64_t device = 0;
    uint64_t inode = 0;
    bool revoked = false;  // to be truncated, whoever maps it
    PINMEM_FIELDS(self.pool, self.node, self.pool_backing, self.backing, self.unit, self.bytes,
                  self.device, self.inode, self.revoked)
};

struct PieceRecord {
    uint64_t extent = 0;
    uint64_t bytes = 0;
    PINMEM_FIELDS(self.extent, self.bytes)
};

using OwnerRecord = core::Identity;

struct NamingRecord {
    std::string name;
    uint32_t mode = 0;
    bool persistent = false;
    uint64_t ttl_ms = 0;
    bool linked = false;
    bool published = false;
    int64_t published_at = 0;
    std::string metadata;
    bool evictable = false;
    int64_t idle_since = 0;  // 0: in use
    PINMEM_FIELDS(self.name, self.mode, self.persistent, self.ttl_ms, self.linked, self.published,
                  self.published_at, self.metadata, self.evictable, self.idle_since)
};

struct LeaseRecord {
    static constexpr uint8_t kKind = 2;
    std::vector<OwnerRecord> owner;    // none or one
    std::vector<NamingRecord> naming;  // none or one
    std::vector<PieceRecord> pieces;
    uint64_t requested = 0;
    int64_t created = 0;
    bool released = false;
    std::vector<core::Holding> holdings;
    bool is_charge = false;
    std::string range;
    PINMEM_FIELDS(self.owner, self.naming, self.pieces, self.requested, self.created, self.released,
                  self.holdings, self.is_charge, self.range)
};

struct RuleRecord {
    config::AccountKind kind = config::AccountKind::kUser;
    std::string key;
    std::string name;
    uint64_t value = 0;
    bool share = false;
    PINMEM_FIELDS(self.kind, self.key, self.name, self.value, self.share)
};

struct PoolSizeRecord {
    std::string pool;
    uint64_t bytes = 0;
    PINMEM_FIELDS(self.pool, self.bytes)
};

struct TenantRecord {
    std::string name;
    bool host_names = false;
    std::string pod;
    PINMEM_FIELDS(self.name, self.host_names, self.pod)
};

// What an administrator changed at run time. Its id is 0.
struct OverridesRecord {
    static constexpr uint8_t kKind = 3;
    std::vector<RuleRecord> rules;
    std::vector<PoolSizeRecord> pool_sizes;
    bool cuda_enabled = true;
    std::vector<RuleRecord> guarantees;  // oldest first
    std::vector<TenantRecord> tenants;
    PINMEM_FIELDS(self.rules, self.pool_sizes, self.cuda_enabled, self.guarantees, self.tenants)
};

// Its id is 0, and every ledger has one.
struct HeadRecord {
    static constexpr uint8_t kKind = 4;
    std::string boot;
    uint64_t next_lease = 1;  // no lease had this id or a higher one
    PINMEM_FIELDS(self.boot, self.next_lease)
};

struct Snapshot {
    HeadRecord head;
    std::map<uint64_t, ExtentRecord> extents;
    std::map<uint64_t, LeaseRecord> leases;
    OverridesRecord overrides;
};

// Reads a whole ledger, and checks that its records agree. Fails like parse_journal.
Result<Snapshot> parse_ledger(std::string_view file);

}  // namespace pinmem::state
