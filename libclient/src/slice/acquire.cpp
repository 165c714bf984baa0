// Acquiring: from the caller's options to a request, and from a grant to a slice.
#include <sched.h>

#include <algorithm>
#include <array>

#include "libclient/src/slice/named.hpp"
#include "libclient/src/slice/one_call.hpp"
#include "libclient/src/slice/slice.hpp"

namespace pinmem::client {
namespace {

struct FlagPair {
    uint32_t api;
    uint32_t wire;
};

constexpr std::array<FlagPair, 5> kRequestFlags{{
    {PINMEM_STRICT, protocol::kStrict},
    {PINMEM_PERSIST, protocol::kPersist},
    {PINMEM_EVICTABLE, protocol::kEvictable},
    {PINMEM_EXCLUSIVE, protocol::kExclusive},
    {PINMEM_WAIT_PUBLISHED, protocol::kWaitPublished},
}};

constexpr std::array<FlagPair, 7> kGrantFlags{{
    {PINMEM_SLICE_LOCKED, protocol::kIsLocked},
    {PINMEM_SLICE_STOCK_REGISTERED, protocol::kWasRegistered},
    {PINMEM_SLICE_WRITABLE, protocol::kIsWritable},
    {PINMEM_SLICE_CREATED, protocol::kIsCreator},
    {PINMEM_SLICE_PUBLISHED, protocol::kIsPublished},
    {PINMEM_SLICE_PERSISTENT, protocol::kIsPersistent},
    {PINMEM_SLICE_EVICTABLE, protocol::kIsEvictable},
}};

int own_node() {
    unsigned node = 0;
    return ::getcpu(nullptr, &node) == 0 ? static_cast<int>(node) : -1;
}

Result<int> choose_node(const pinmem_client& client, const pinmem_acquire_options& options) {
    if (options.placement == PINMEM_PLACE_SPREAD) return -1;
    if (options.placement == PINMEM_PLACE_NODE) return options.target;
    if (options.placement == PINMEM_PLACE_LOCAL) return own_node();
    auto node = client.registrar.node_of_device(options.target);
    if (node) return node;
    // A program that chose a fallback wants to run where there is no GPU.
    if (client.fallback != PINMEM_FALLBACK_NONE && (options.flags & PINMEM_STRICT) == 0) {
        return own_node();
    }
    return fail(node.error().code, "cannot find the node of device ", options.target, ": ",
                node.error().message);
}

protocol::Acquire message_for(size_t bytes, const pinmem_acquire_options& options, int node) {
    protocol::Acquire message{
        .bytes = bytes, .page_size = options.page_size, .node = node, .ttl_ms = options.ttl_ms};
    for (const FlagPair& pair : kRequestFlags) {
        if ((options.flags & pair.api) != 0) message.flags |= pair.wire;
    }
    if (options.placement == PINMEM_PLACE_SPREAD) {
        message.flags |= protocol::kSpread;
    } else if (node < 0) {
        message.flags &= ~protocol::kStrict;  // no node is nearer than another
    }
    message.tentative = (options.flags & PINMEM_TENTATIVE) != 0 || OneCall::was_refused();
    if (options.name != nullptr) message.name = options.name;
    if (options.mode != 0) message.mode = options.mode;
    return message;
}

void describe(pinmem_slice& slice, const protocol::Grant& grant) {
    slice.info = {.id = grant.lease,
                  .requested_size = grant.requested_bytes,
                  .page_size = grant.page_size,
                  .backing = grant.bytes == 0 ? 0 : static_cast<uint32_t>(grant.backing),
                  .flags = slice_flags(grant.flags),
                  .node = grant.extents.empty() ? -1 : grant.extents.front().node,
                  .metadata = grant.metadata.empty() ? nullptr : slice.keep(grant.metadata),
                  .metadata_size = grant.metadata.size(),
                  .owner = grant.owner};
    slice.extents.reserve(grant.extents.size());
    size_t offset = 0;
    for (const protocol::ExtentInfo& extent : grant.extents) {
        slice.extents.push_back({.offset = offset, .size = extent.bytes, .node = extent.node});
        offset += extent.bytes;
        if (extent.node != slice.info.node) slice.info.node = -1;
    }
}

Status fill(pinmem_slice& slice, size_t bytes, const pinmem_acquire_options& options,
            bool may_queue) {
    if (bytes == 0 && options.name == nullptr) {
        slice.info = {.flags = PINMEM_SLICE_WRITABLE, .node = -1, .owner = ::geteuid()};
        return {};
    }
    const auto node = choose_node(*slice.client, options);
    if (!node) return node.error();
    protocol::Acquire message = message_for(bytes, options, *node);
    Request request = grant_request(message, options.timeout_ms);
    if (!may_queue) request.encode = [&](uint64_t id, uint32_t) { return encode(id, message); };
    Status status = receive_slice(slice, request, bytes);
    if (!status && status.error().figures.requested > 0 && !message.tentative)
        OneCall::note_refusal();
    if (!request.unanswered || slice.client->fallback == PINMEM_FALLBACK_NONE) return status;
    if (options.name != nullptr) {
        return fail(status.error().code, "named slices have no fallback: ", status.error().message);
    }
    return map_fallback(slice, bytes, (options.flags & PINMEM_STRICT) != 0 ? *node : -1);
}

}  // namespace

Result<SliceHandle> acquire(pinmem_client& client, size_t bytes,
                            const pinmem_acquire_options& options, bool may_queue) {
    auto slice = std::make_unique<pinmem_slice>(&client);
    if (options.name != nullptr) slice->name = options.name;
    if (options.placement == PINMEM_PLACE_DEVICE) slice->device = options.target;
    if (const Status status = fill(*slice, bytes, options, may_queue); !status)
        return status.error();
    if ((options.flags & PINMEM_READ_ONLY) != 0) {
        if (slice->has(PINMEM_SLICE_CREATED)) {
            slice->info.flags |= PINMEM_SLICE_DRAFT;
        } else if (const Status status = make_read_only(*slice); !status) {
            static_cast<void>(release(std::move(slice)));  // the first error is the one to report
            return status.error();
        }
    }
    return hand_over(std::move(slice), options.registration, options.flags);
}

uint32_t slice_flags(uint32_t wire_flags) {
    uint32_t flags = 0;
    for (const FlagPair& pair : kGrantFlags) {
        if ((wire_flags & pair.wire) != 0) flags |= pair.api;
    }
    return flags;
}

Status receive_slice(pinmem_slice& slice, Request& request, uint64_t least_bytes) {
    Assembly assembly(slice.mapping, least_bytes);
    Status status = receive_grant(slice.client->session, request, assembly);
    if (status) describe(slice, assembly.grant());
    return status;
}

Status receive_grant(Session& session, Request& request, Assembly& assembly) {
    request.receiver = &assembly;
    for (bool first_try = true;; first_try = false) {
        const auto reply = session.exchange(request);
        Status status = reply ? assembly.status() : Status(reply.error());
        if (status && !assembly.complete()) {
            status = fail(EPROTO, "pinmemd sent a bad message: it is not a grant");
        }
        if (status) return {};
        const uint64_t lease = assembly.grant().lease;
        assembly.reset();
        // If the daemon was silent or spoke nonsense, the link is closed, which ends the lease.
        if (lease != 0 && !request.unanswered && status.error().code != EPROTO) {
            session.release(lease);
        }
        if (!first_try || !reply || status.error().code != EMFILE) return status;
        // The batches of other links may have filled the fd table.
        economise_on_fds();
    }
}

}  // namespace pinmem::client
