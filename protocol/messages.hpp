// The messages between libpinmem and pinmemd. docs/protocol.md is the specification.
//
// Released fields never change. A new field goes at the end of its message, and its default is what
// an older sender means by leaving it out.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/backing.hpp"
#include "protocol/codec.hpp"

namespace pinmem::protocol {

inline constexpr uint32_t kMagic = 0x4d4e4950;  // "PINM"
inline constexpr uint32_t kVersion = 1;
inline constexpr size_t kHeaderBytes = 16;
inline constexpr size_t kMaxMessageBytes = 16384;
inline constexpr size_t kMaxBatchFds = 32;
inline constexpr size_t kMaxNameBytes = 255;
inline constexpr size_t kMaxMetadataBytes = 4096;
inline constexpr size_t kMaxNamesPerReply = 48;
inline constexpr uint32_t kWaitForever = UINT32_MAX;
inline constexpr uint32_t kOwnUser = UINT32_MAX;
inline constexpr uint64_t kNoLimit = UINT64_MAX;
inline constexpr const char* kDefaultSocket = "/run/pinmem/socket";

enum class Type : uint16_t {
    // From the client.
    kHello = 1,
    kAcquire = 2,
    kAck = 3,
    kRelease = 4,
    kCancel = 5,
    kOpen = 6,
    kPublish = 7,
    kRemove = 8,
    kListNames = 9,
    kGetStats = 10,
    kCharge = 11,
    // From the daemon.
    kWelcome = 0x101,
    kFailure = 0x102,
    kGrant = 0x103,
    kBatch = 0x104,
    kReleased = 0x105,
    kDone = 0x106,
    kNames = 0x107,
    kStats = 0x108,
};

struct Hello {
    static constexpr Type kType = Type::kHello;
    uint32_t magic = kMagic;
    uint32_t min_version = kVersion;
    uint32_t max_version = kVersion;
    PINMEM_FIELDS(self.magic, self.min_version, self.max_version)
};

struct Welcome {
    static constexpr Type kType = Type::kWelcome;
    uint32_t version = kVersion;
    std::string daemon_version;
    PINMEM_FIELDS(self.version, self.daemon_version)
};

// The reply to any request that fails. With request id 0 it is the reason for a disconnect.
struct Failure {
    static constexpr Type kType = Type::kFailure;
    uint32_t code = 0;  // a positive Linux errno
    std::string message;
    // For EDQUOT, ENOSPC and ETIMEDOUT: the figures of the account or pools that refused.
    uint64_t requested = 0;
    uint64_t used = 0;
    uint64_t limit = 0;
    PINMEM_FIELDS(self.code, self.message, self.requested, self.used, self.limit)
};

// Flags of Acquire and Open.
inline constexpr uint32_t kStrict = 1U << 0U;         // only `node`, or exactly even if spread
inline constexpr uint32_t kSpread = 1U << 1U;         // evenly over the nodes
inline constexpr uint32_t kPersist = 1U << 2U;        // named: stays with no holder
inline constexpr uint32_t kExclusive = 1U << 3U;      // named: EEXIST if it exists
inline constexpr uint32_t kWaitPublished = 1U << 4U;  // named: wait for its creator, or replace it
inline constexpr uint32_t kWritable = 1U << 5U;       // Open only
inline constexpr uint32_t kEvictable = 1U << 6U;      // named: persists until its memory is needed

// Answered by a Grant, and then by Batches until every extent has come.
struct Acquire {
    static constexpr Type kType = Type::kAcquire;
    uint64_t bytes = 0;
    uint32_t flags = 0;
    uint32_t timeout_ms = 0;  // for other clients to release or publish
    uint64_t page_size = 0;   // 0: any
    int32_t node = -1;        // -1: any
    std::string name;         // empty: anonymous
    uint32_t mode = 0600;
    uint64_t ttl_ms = 0;  // from the publication; 0: for ever
    // A refusal is not the end of the call, so it is not counted or logged. It is no flag, because
    // an older daemon must ignore it.
    bool tentative = false;
    PINMEM_FIELDS(self.bytes, self.flags, self.timeout_ms, self.page_size, self.node, self.name,
                  self.mode, self.ttl_ms, self.tentative)
};

// Answered like Acquire.
struct Open {
    static constexpr Type kType = Type::kOpen;
    std::string name;
    uint32_t owner = kOwnUser;
    uint32_t flags = 0;
    uint32_t timeout_ms = 0;
    PINMEM_FIELDS(self.name, self.owner, self.flags, self.timeout_ms)
};

// Counts memory that the client pinned elsewhere. Answered at once, by a Grant of one page of an
// empty file, which is to be mapped and never touched.
struct Charge {
    static constexpr Type kType = Type::kCharge;
    uint64_t bytes = 0;
    // If `inode` is not 0, they are this range of a shared file, and count once in each account.
    uint64_t device = 0;
    uint64_t inode = 0;
    uint64_t offset = 0;
    bool tentative = false;  // as in Acquire
    PINMEM_FIELDS(self.bytes, self.device, self.inode, self.offset, self.tentative)
};

// Describes the fd at the same index.
struct ExtentInfo {
    uint64_t bytes = 0;
    int32_t node = 0;
    PINMEM_FIELDS(self.bytes, self.node)
};

// Flags of Grant and NameInfo.
inline constexpr uint32_t kIsLocked = 1U << 0U;
inline constexpr uint32_t kWasRegistered = 1U << 1U;  // by the daemon, while in stock
inline constexpr uint32_t kIsWritable = 1U << 2U;
inline constexpr uint32_t kIsCreator = 1U << 3U;
inline constexpr uint32_t kIsPublished = 1U << 4U;
inline constexpr uint32_t kIsPersistent = 1U << 5U;
inline constexpr uint32_t kIsEvictable = 1U << 6U;

struct Grant {
    static constexpr Type kType = Type::kGrant;
    uint64_t lease = 0;
    uint64_t bytes = 0;                   // the sum of all extents
    uint64_t requested_bytes = 0;         // what the slice's creator asked for
    uint64_t alignment = 0;               // map the slice at a multiple of this
    uint64_t page_size = 0;               // the smallest real page
    Backing backing = Backing::kHugetlb;  // the worst of the extents
    uint32_t flags = 0;
    uint32_t owner = 0;
    uint32_t extent_count = 0;
    std::string metadata;
    std::vector<ExtentInfo> extents;  // the first batch
    PINMEM_FIELDS(self.lease, self.bytes, self.requested_bytes, self.alignment, self.page_size,
                  self.backing, self.flags, self.owner, self.extent_count, self.metadata,
                  self.extents)
};

struct Batch {
    static constexpr Type kType = Type::kBatch;
    std::vector<ExtentInfo> extents;
    PINMEM_FIELDS(self.extents)
};

// After a message with fds the daemon sends nothing until the kernel says that it was read, and
// it asks the kernel whenever a message arrives. So a client that has read fds and still expects
// any reply sends this. It has no reply.
struct Ack {
    static constexpr Type kType = Type::kAck;
    PINMEM_FIELDS()
};

// Sent after unmapping. Answered by Released, also for a lease that has ended already.
struct Release {
    static constexpr Type kType = Type::kRelease;
    uint64_t lease = 0;
    PINMEM_FIELDS(self.lease)
};

struct Released {
    static constexpr Type kType = Type::kReleased;
    bool ended = false;  // false: somebody still maps it, or it is persistent
    PINMEM_FIELDS(self.ended)
};

// Ends the wait of the request with the same request id, which then fails with ECANCELED. It has
// no reply of its own, and does nothing to a request that is past waiting.
struct Cancel {
    static constexpr Type kType = Type::kCancel;
    PINMEM_FIELDS()
};

// From the process that created the slice. Answered by Done, also when repeated.
struct Publish {
    static constexpr Type kType = Type::kPublish;
    uint64_t lease = 0;
    std::string metadata;
    PINMEM_FIELDS(self.lease, self.metadata)
};

// Answered by Done.
struct Remove {
    static constexpr Type kType = Type::kRemove;
    std::string name;
    uint32_t owner = kOwnUser;
    PINMEM_FIELDS(self.name, self.owner)
};

struct Done {
    static constexpr Type kType = Type::kDone;
    PINMEM_FIELDS()
};

// Answered by Names: those that the caller owns or may read, by rising lease id.
struct ListNames {
    static constexpr Type kType = Type::kListNames;
    uint64_t after_lease = 0;
    PINMEM_FIELDS(self.after_lease)
};

struct NameInfo {
    uint64_t lease = 0;
    std::string name;
    uint32_t owner = 0;
    uint32_t group = 0;
    uint32_t mode = 0;
    uint32_t flags = 0;
    uint32_t holders = 0;
    uint64_t bytes = 0;
    uint64_t requested_bytes = 0;
    uint64_t age_ms = 0;
    uint64_t ttl_left_ms = 0;  // 0: no time to live
    PINMEM_FIELDS(self.lease, self.name, self.owner, self.group, self.mode, self.flags,
                  self.holders, self.bytes, self.requested_bytes, self.age_ms, self.ttl_left_ms)
};

struct Names {
    static constexpr Type kType = Type::kNames;
    std::vector<NameInfo> names;
    bool more = false;
    PINMEM_FIELDS(self.names, self.more)
};

struct GetStats {
    static constexpr Type kType = Type::kGetStats;
    PINMEM_FIELDS()
};

struct Stats {
    static constexpr Type kType = Type::kStats;
    uint64_t capacity = 0;
    uint64_t ready = 0;
    uint64_t refilling = 0;
    uint64_t leased = 0;
    uint64_t missing = 0;
    uint64_t process_used = 0;
    uint64_t process_limit = kNoLimit;
    uint64_t user_used = 0;
    uint64_t user_limit = kNoLimit;
    uint64_t headroom = kNoLimit;  // what the caller's tightest quota still allows
    uint64_t page_size = 0;        // the smallest unit that sizes are rounded up to
    uint64_t uid = 0;              // the caller's, as the daemon sees it
    uint64_t evictable = 0;        // of the leased bytes: in idle evictable slices
    PINMEM_FIELDS(self.capacity, self.ready, self.refilling, self.leased, self.missing,
                  self.process_used, self.process_limit, self.user_used, self.user_limit,
                  self.headroom, self.page_size, self.uid, self.evictable)
};

}  // namespace pinmem::protocol
