// Slices from the process's own memory, for a client that chose a fallback and has no daemon.
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/size.hpp"
#include "libclient/src/slice/slice.hpp"

namespace pinmem::client {
namespace {

// One long mlock keeps the process's other threads from mapping anything.
constexpr size_t kLockStep = 2 * kMiB;

Status bind_to_node(const Mapping& mapping, int node) {
    constexpr size_t kWordBits = 64;
    std::array<uint64_t, 16> mask{};
    const auto bit = static_cast<size_t>(node);
    if (bit < mask.size() * kWordBits) mask[bit / kWordBits] = uint64_t{1} << (bit % kWordBits);
    if (::syscall(SYS_mbind, mapping.data(), mapping.size(), MPOL_BIND, mask.data(),
                  (mask.size() * kWordBits) + 1, 0) == 0) {
        return {};
    }
    const int code = errno;
    if (code == ENOSYS && node == 0) return {};  // a kernel without NUMA
    Error error = kernel_error(code, "cannot bind memory to node ", node);
    if (code == EINVAL || code == ENOSYS) error.code = ENODEV;  // there is no such node
    return error;
}

Status lock(const Mapping& mapping) {
    for (size_t done = 0; done < mapping.size(); done += kLockStep) {
        if (::mlock(mapping.data() + done, std::min(kLockStep, mapping.size() - done)) == 0)
            continue;
        const int code = errno;
        return fail(ENOMEM, Figures{.requested = mapping.size(), .limit = lock_limit()},
                    "no daemon answers, and the local fallback cannot lock ",
                    format_size(mapping.size()), ": ", errno_text(code), "; ",
                    describe_lock_limit(),
                    " (start pinmemd, raise the limit, or choose the pageable fallback)");
    }
    return {};
}

// The kernel would grant the mapping, and kill some process once it is touched.
Status check_fits(size_t bytes, bool locked) {
    struct sysinfo machine {};
    ::sysinfo(&machine);
    const uint64_t limit = (machine.totalram + (locked ? 0 : machine.totalswap)) * machine.mem_unit;
    if (bytes <= limit) return {};
    return fail(ENOMEM, Figures{.requested = bytes, .limit = limit}, "no daemon answers, and ",
                format_size(bytes), " is more than the machine's ", format_size(limit),
                " of memory");
}

}  // namespace

Status map_fallback(pinmem_slice& slice, size_t bytes, int node) {
    const bool locked = slice.client->fallback == PINMEM_FALLBACK_LOCAL;
    Status status = check_fits(bytes, locked);
    if (status)
        status = slice.mapping.map_anonymous(ForkGate(), round_up(bytes, system_page_size()));
    if (status && node >= 0) status = bind_to_node(slice.mapping, node);
    if (status && locked) status = lock(slice.mapping);
    if (!status) return status;

    slice.extents = {{.size = slice.mapping.size(), .node = node}};
    slice.info = {.requested_size = bytes,
                  .page_size = system_page_size(),
                  .backing = PINMEM_BACKING_PAGEABLE,
                  .flags = PINMEM_SLICE_WRITABLE,
                  .node = node,
                  .owner = ::geteuid()};
    if (locked) {
        slice.info.backing = PINMEM_BACKING_LOCAL;
        slice.info.flags |= PINMEM_SLICE_LOCKED;
    }
    return {};
}

}  // namespace pinmem::client
