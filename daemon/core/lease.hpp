// Requests, the leases that they become, and what the books answer.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/accounts.hpp"
#include "daemon/core/placement.hpp"

namespace pinmem::core {

using Milliseconds = std::chrono::milliseconds;
using LeaseId = uint64_t;

// What makes a slice a named one.
struct Naming {
    std::string name;
    uint32_t mode = 0600;
    bool persistent = false;
    Milliseconds ttl{0};
    bool linked = true;  // false once the name is removed; the holders keep the slice
    bool published = false;
    Time published_at;
    std::string metadata;
    bool evictable = false;  // only if persistent

    // Whether it counts against its user's cap on persistent bytes.
    bool is_capped() const { return persistent && !evictable && linked; }
    // Whether the slice stays with no holder.
    bool kept() const { return persistent && published && linked; }
    std::optional<Time> expiry() const {
        if (!kept() || ttl.count() == 0) return std::nullopt;
        return published_at + ttl;
    }
    // 0 if it has no end.
    uint64_t ttl_left_ms(Time now) const {
        const auto end = expiry();
        return end ? std::max<int64_t>(std::chrono::ceil<Milliseconds>(*end - now).count(), 1) : 0;
    }
};

// A process that was sent a named slice, and the byte of its extents that is locked for it.
struct Holding {
    int64_t holder = 0;
    uint32_t pid = 0;
    // The ledger stores these.
    PINMEM_FIELDS(self.holder, self.pid)
};

// A slice, or a charge: that has no bytes, and counts what it `requested` as pinned elsewhere.
struct Lease {
    LeaseId id = 0;
    std::shared_ptr<const Owner> owner;  // null if the ledger that knew it was lost
    std::vector<Piece> pieces;
    uint64_t bytes = 0;
    uint64_t requested = 0;
    Time created;
    std::optional<Naming> naming;
    bool is_charge = false;
    std::string range;               // of a shared file, if that is what it is for
    std::vector<Holding> holdings;   // some may have ended
    bool released = false;           // by its creator
    bool detached = false;           // the daemon lost some of its fds in a restart
    std::optional<Time> idle_since;  // while it is evictable, published, and mapped by nobody

    Charge charge;
    std::unique_ptr<OutsideCharge> outside;
    Ticket extents;
    Ticket persistence;
    std::vector<Ticket> while_idle;  // in place of `charge` and `extents`

    uint64_t age_ms(Time now) const {
        return std::max<int64_t>(std::chrono::floor<Milliseconds>(now - created).count(), 0);
    }
};

// Where the answer goes.
struct Caller {
    uint64_t connection = 0;
    uint64_t request = 0;
    bool operator==(const Caller&) const = default;
};

struct Request {
    enum class Verb : uint8_t { kAcquire, kOpen, kCharge };

    Caller caller;
    std::shared_ptr<const Owner> owner;
    Verb verb = Verb::kAcquire;
    uint64_t bytes = 0;
    std::string range;  // as in a lease
    Placement placement;
    Time arrived;
    std::optional<Time> deadline;  // unset: do not wait for other clients

    std::optional<Naming> naming;
    uint32_t name_owner = 0;
    bool explicit_owner = false;
    bool exclusive = false;
    bool wait_published = false;
    bool writable = true;

    bool counted = true;  // its refusal, which a client that will ask again for less does not want
    bool waited = false;
    bool paced = false;
    bool retried = false;  // after a refusal, because leases had ended unnoticed
};

// A refusal, or else the lease to hand over.
struct Outcome {
    Request request;
    std::optional<Refusal> refusal;
    LeaseId lease = 0;
    bool created = false;
    bool remote = false;
    bool by_admin = false;  // only an administrator could have opened it
};

}  // namespace pinmem::core
