#include "daemon/client/requests.hpp"

#include <bit>

#include "protocol/frame.hpp"

namespace pinmem::client {
namespace {

using namespace protocol;

constexpr uint32_t kNamedFlags = kPersist | kEvictable | kExclusive | kWaitPublished;
constexpr uint64_t kLargestCharge = 64 * kTiB;  // so that no sum overflows
constexpr uint64_t kLongestTtlMs = uint64_t{100} * 365 * 24 * 3600 * 1000;

Status check_flags(uint32_t flags, uint32_t known) {
    if ((flags & ~known) == 0) return {};
    return fail(EINVAL, "pinmemd " PINMEM_VERSION " does not know the flag ",
                std::bit_floor(flags & ~known), " in this request");
}

void set_timeout(core::Request& request, uint32_t timeout_ms) {
    if (timeout_ms == kWaitForever) {
        request.deadline = core::Time::max();
    } else if (timeout_ms > 0) {
        request.deadline = request.arrived + core::Milliseconds(timeout_ms);
    }
}

Status read_naming(const Acquire& message, core::Request& request) {
    if (Status status = check_name(message.name); !status) return status;
    if ((message.mode & ~0777U) != 0) {
        return fail(EINVAL, "a slice's mode has only permission bits, such as 0640 (in octal)");
    }
    const bool persistent = (message.flags & (kPersist | kEvictable)) != 0;
    if (message.ttl_ms > 0 && !persistent) {
        return fail(EINVAL, "only a persistent slice has a time to live");
    }
    request.naming = {.name = message.name,
                      .mode = message.mode,
                      .persistent = persistent,
                      .ttl = core::Milliseconds(std::min(message.ttl_ms, kLongestTtlMs)),
                      .evictable = (message.flags & kEvictable) != 0};
    request.name_owner = request.owner->identity.uid;
    request.exclusive = (message.flags & kExclusive) != 0;
    request.wait_published = (message.flags & kWaitPublished) != 0;
    return {};
}

}  // namespace

uint32_t name_owner(uint32_t field, const core::Owner& caller) {
    return field == kOwnUser ? caller.identity.uid : field;
}

Status read_request(const Acquire& message, core::Request& request) {
    if (Status status = check_flags(message.flags, kStrict | kSpread | kNamedFlags); !status) {
        return status;
    }
    if (message.page_size != 0 && !std::has_single_bit(message.page_size)) {
        return fail(EINVAL, "the page size ", message.page_size, " is not a power of two");
    }
    if (message.node < -1) return fail(EINVAL, "there is no node ", message.node);
    request.bytes = message.bytes;
    request.counted = !message.tentative;
    request.placement = {message.page_size, message.node, (message.flags & kStrict) != 0,
                         (message.flags & kSpread) != 0};
    set_timeout(request, message.timeout_ms);

    if (!message.name.empty()) return read_naming(message, request);
    if ((message.flags & kNamedFlags) != 0 || message.ttl_ms > 0) {
        return fail(EINVAL, "persistence, exclusive creation and publication need a name");
    }
    if (message.bytes == 0) return fail(EINVAL, "a slice of zero bytes needs no request");
    return {};
}

Status read_request(const Charge& message, core::Request& request) {
    if (message.bytes == 0 || message.bytes > kLargestCharge) {
        return fail(EINVAL, "a charge is for 1 byte to ", format_size(kLargestCharge), ", not ",
                    message.bytes);
    }
    request.verb = core::Request::Verb::kCharge;
    request.bytes = message.bytes;
    request.writable = false;
    request.counted = !message.tentative;
    if (message.inode != 0) {
        request.range =
            concat(message.device, ":", message.inode, ":", message.offset, ":", message.bytes);
    }
    return {};
}

Status read_request(const Open& message, core::Request& request) {
    if (Status status = check_flags(message.flags, kWritable); !status) return status;
    if (Status status = check_name(message.name); !status) return status;
    request.verb = core::Request::Verb::kOpen;
    request.naming = {.name = message.name};
    request.name_owner = name_owner(message.owner, *request.owner);
    request.explicit_owner = message.owner != kOwnUser;
    request.writable = (message.flags & kWritable) != 0;
    set_timeout(request, message.timeout_ms);
    return {};
}

}  // namespace pinmem::client
