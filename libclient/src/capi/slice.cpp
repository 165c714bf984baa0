// The entry points of <pinmem/slice.h> for slices.
#include "libclient/src/slice/slice.hpp"

#include <sys/uio.h>

#include <bit>

#include "common/size.hpp"
#include "libclient/src/capi/boundary.hpp"

using namespace pinmem;
using namespace pinmem::capi;

namespace {

constexpr size_t kLargestFixedBuffer = kGiB;  // of io_uring's
constexpr uint32_t kLastingFlags = PINMEM_PERSIST | PINMEM_EVICTABLE;
constexpr uint32_t kNamedFlags =
    kLastingFlags | PINMEM_EXCLUSIVE | PINMEM_WAIT_PUBLISHED | PINMEM_READ_ONLY;

Status check_naming(const pinmem_acquire_options& options) {
    if (options.name == nullptr) {
        if ((options.flags & kNamedFlags) == 0 && options.mode == 0 && options.ttl_ms == 0)
            return {};
        return fail(EINVAL, "mode, ttl_ms, PINMEM_PERSIST, PINMEM_EVICTABLE, PINMEM_EXCLUSIVE, ",
                    "PINMEM_READ_ONLY and PINMEM_WAIT_PUBLISHED need a name");
    }
    if ((options.mode & ~0666U) != 0) {
        return fail(EINVAL, "a slice's mode has only read and write bits (0666 at most, in octal)");
    }
    if (options.ttl_ms != 0 && (options.flags & kLastingFlags) == 0) {
        return fail(EINVAL, "ttl_ms needs PINMEM_PERSIST or PINMEM_EVICTABLE");
    }
    return protocol::check_name(options.name);
}

Status check_acquire_options(const pinmem_acquire_options& options) {
    if (Status status = check_flags(
            "pinmem_acquire", options.flags,
            PINMEM_STRICT | PINMEM_DONTFORK | PINMEM_BACKGROUND | PINMEM_TENTATIVE | kNamedFlags);
        !status) {
        return status;
    }
    if (Status status = check_registration_mode(options.registration); !status) return status;
    if (options.placement > PINMEM_PLACE_SPREAD) {
        return fail(EINVAL, "placement ", options.placement, " is not a PINMEM_PLACE_* value");
    }
    const bool has_target =
        options.placement == PINMEM_PLACE_NODE || options.placement == PINMEM_PLACE_DEVICE;
    if (has_target ? options.target < 0 : options.target != 0) {
        return fail(EINVAL, "target is ", options.target,
                    ": it is 0 or more with PINMEM_PLACE_NODE or _DEVICE, and otherwise unset");
    }
    if (options.page_size != 0 && !std::has_single_bit(options.page_size)) {
        return fail(EINVAL, "page_size ", options.page_size, " is not a power of two");
    }
    return check_naming(options);
}

// Stores what fits, and counts everything.
template <typename Item>
class Output {
public:
    Output(Item* items, size_t capacity) : items_(items, items == nullptr ? 0 : capacity) {}

    void add(const Item& item) {
        if (count_ < items_.size()) items_[count_] = item;
        ++count_;
    }
    size_t count() const { return count_; }

private:
    std::span<Item> items_;
    size_t count_ = 0;
};

}  // namespace

Status capi::check_registration_mode(uint32_t mode) {
    if (mode <= PINMEM_REGISTER_OFF) return {};
    return fail(EINVAL, "registration ", mode, " is not a PINMEM_REGISTER_* value");
}

Result<pinmem_acquire_options> capi::read_private_options(const pinmem_acquire_options* given) {
    return read_options(given, [](const pinmem_acquire_options& options) -> Status {
        if (options.name == nullptr && (options.flags & ~(PINMEM_STRICT | PINMEM_DONTFORK)) == 0) {
            return check_acquire_options(options);
        }
        return fail(EINVAL,
                    "the slices of a heap, workspace or ring are private: their acquire options "
                    "take no name, and no flag but PINMEM_STRICT and PINMEM_DONTFORK");
    });
}

int pinmem_acquire(pinmem_client* client, size_t bytes, const pinmem_acquire_options* options,
                   pinmem_slice** slice) {
    return guard([&]() -> Status {
        if (client == nullptr || slice == nullptr) return null_argument("pinmem_acquire");
        const auto checked = read_options(options, check_acquire_options);
        return checked ? deliver(client::acquire(*client, bytes, *checked), slice)
                       : checked.error();
    });
}

int pinmem_release(pinmem_slice* slice) {
    if (slice == nullptr) return 0;
    return guard([&] { return client::release(client::SliceHandle(slice)); });
}

void* pinmem_slice_data(const pinmem_slice* slice) {
    return slice != nullptr ? slice->data() : nullptr;
}

size_t pinmem_slice_size(const pinmem_slice* slice) {
    return slice != nullptr ? slice->mapping.size() : 0;
}

int pinmem_slice_get_info(const pinmem_slice* slice, pinmem_slice_info* info) {
    return with_handle(__func__, slice, [&] { return write_info(info, slice->describe()); });
}

int pinmem_slice_register(pinmem_slice* slice) {
    return with_handle(__func__, slice, [&] { return slice->register_now(true); });
}

int pinmem_slice_register_if_active(pinmem_slice* slice) {
    return with_handle(__func__, slice, [&] { return slice->register_now(false); });
}

int pinmem_slice_wait_registered(pinmem_slice* slice, uint32_t timeout_ms) {
    return with_handle(__func__, slice, [&] {
        return slice->inherited() ? Status() : slice->registration->wait(timeout_ms);
    });
}

size_t pinmem_slice_extents(const pinmem_slice* slice, pinmem_range* ranges, size_t capacity) {
    if (slice == nullptr) return 0;
    Output out(ranges, capacity);
    for (const pinmem_range& extent : slice->extents) out.add(extent);
    return out.count();
}

size_t pinmem_slice_registrations(const pinmem_slice* slice, pinmem_range* ranges,
                                  size_t capacity) {
    if (slice == nullptr) return 0;
    Output out(ranges, capacity);
    for (const gpu::Piece& piece : slice->registrations()) {
        out.add({piece.offset, piece.bytes, piece.handle, -1});
    }
    return out.count();
}

size_t pinmem_slice_iovecs(const pinmem_slice* slice, iovec* iovecs, size_t capacity) {
    if (slice == nullptr) return 0;
    Output out(iovecs, capacity);
    for (const pinmem_range& extent : slice->extents) {
        for (size_t done = 0; done < extent.size; done += kLargestFixedBuffer) {
            out.add({slice->data() + extent.offset + done,
                     std::min(extent.size - done, kLargestFixedBuffer)});
        }
    }
    return out.count();
}

const char* pinmem_backing_name(uint32_t backing) {
    switch (backing) {
        case PINMEM_BACKING_NONE:
            return "none";
        case PINMEM_BACKING_LOCAL:
            return "local";
        case PINMEM_BACKING_PAGEABLE:
            return "pageable";
        default:
            // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a literal
            return backing_name(static_cast<Backing>(backing)).data();
    }
}
