#include "libclient/src/slice/named.hpp"

#include <fnmatch.h>

namespace pinmem::client {
namespace {

bool matches_any(const char* name, const char* const* patterns) {
    for (; patterns != nullptr && *patterns != nullptr; ++patterns) {
        // A name with brackets or a backslash does not match itself as a pattern.
        if (std::string_view(name) == *patterns || ::fnmatch(*patterns, name, 0) == 0) return true;
    }
    return false;
}

void note_published(pinmem_slice& slice, std::string_view metadata) {
    const ForkGate gate;
    const std::scoped_lock lock(slice.mutex);
    if ((slice.info.flags & PINMEM_SLICE_PUBLISHED) != 0) return;  // the first one stands
    slice.info.metadata = metadata.empty() ? nullptr : slice.keep(metadata);
    slice.info.metadata_size = metadata.size();
    slice.info.flags |= PINMEM_SLICE_PUBLISHED;
}

}  // namespace

Status make_read_only(pinmem_slice& slice) {
    if (slice.mapping.size() > 0) {
        if (Status status = slice.mapping.protect(false); !status) return status;
    }
    const ForkGate gate;
    const std::scoped_lock lock(slice.mutex);
    slice.info.flags &= ~(PINMEM_SLICE_WRITABLE | PINMEM_SLICE_DRAFT);
    return {};
}

Status publish(pinmem_slice& slice, std::string_view metadata) {
    Request request;
    const auto done = slice.client->session.ask<protocol::Done>(
        protocol::Publish{slice.info.id, std::string(metadata)}, request);
    if (!done) return done.error();
    note_published(slice, metadata);
    if (!slice.has(PINMEM_SLICE_DRAFT)) return {};
    // A driver that is at work in the background has been told that the pages are writable.
    const Status waited = slice.registration->wait(PINMEM_WAIT_FOREVER);
    return slice.registration->in_background() ? waited : make_read_only(slice);
}

Result<SliceHandle> open(pinmem_client& client, const std::string& name,
                         const pinmem_open_options& options) {
    protocol::Open message{.name = name, .owner = options.owner};
    if ((options.flags & PINMEM_WRITABLE) != 0) message.flags = protocol::kWritable;
    Request request = grant_request(message, options.timeout_ms);
    auto slice = std::make_unique<pinmem_slice>(&client);
    slice->name = name;
    if (const Status status = receive_slice(*slice, request, 0); !status) return status.error();
    return hand_over(std::move(slice), options.registration, options.flags);
}

Status reopen_writable(pinmem_slice& slice) {
    protocol::Open message{slice.name, slice.info.owner, protocol::kWritable};
    Request request = grant_request(message, 0);
    Assembly assembly(slice.mapping, slice.mapping.size(), slice.info.id);
    return receive_grant(slice.client->session, request, assembly);
}

Status for_each_name(pinmem_client& client,
                     const std::function<bool(const pinmem_name_info&)>& visit) {
    for (protocol::ListNames question;;) {
        Request request;
        const auto page = client.session.ask<protocol::Names>(question, request);
        if (!page) return page.error();
        for (const protocol::NameInfo& entry : page->names) {
            if (entry.lease <= question.after_lease) {
                return fail(EPROTO, "pinmemd sent a bad message: its names are out of order");
            }
            question.after_lease = entry.lease;
            const pinmem_name_info info{.struct_size = sizeof(info),
                                        .name = entry.name.c_str(),
                                        .id = entry.lease,
                                        .size = entry.bytes,
                                        .requested_size = entry.requested_bytes,
                                        .age_ms = entry.age_ms,
                                        .ttl_left_ms = entry.ttl_left_ms,
                                        .owner = entry.owner,
                                        .group = entry.group,
                                        .mode = entry.mode,
                                        .flags = slice_flags(entry.flags),
                                        .holders = entry.holders};
            if (!visit(info)) return {};
        }
        if (!page->more || page->names.empty()) return {};
    }
}

Status remove(pinmem_client& client, const std::string& name, uint32_t owner) {
    Request request;
    const auto done = client.session.ask<protocol::Done>(protocol::Remove{name, owner}, request);
    // A daemon may have removed it and died before it could say so.
    if (done || (request.repeated && done.error().code == ENOENT)) return {};
    return done.error();
}

Result<size_t> remove_matching(pinmem_client& client, const char* pattern, uint32_t owner,
                               const char* const* keep) {
    uint64_t uid = owner;
    if (owner == protocol::kOwnUser) {
        // Not geteuid(), which differs from the daemon's view in a user namespace.
        Request request;
        const auto stats = client.session.ask<protocol::Stats>(protocol::GetStats{}, request);
        if (!stats) return stats.error();
        uid = stats->uid;
    }
    std::vector<std::string> doomed;
    Status status = for_each_name(client, [&](const pinmem_name_info& entry) {
        if (entry.owner == uid && ::fnmatch(pattern, entry.name, 0) == 0 &&
            !matches_any(entry.name, keep)) {
            doomed.emplace_back(entry.name);
        }
        return true;
    });
    if (!status) return status.error();
    size_t count = 0;
    for (const std::string& name : doomed) {
        status = remove(client, name, owner);
        if (status) ++count;
        if (!status && status.code() != ENOENT) return status.error();
    }
    return count;
}

}  // namespace pinmem::client
