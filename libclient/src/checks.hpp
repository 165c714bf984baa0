// What the C entry points of heaps, workspaces, rings and fences have in common.
#pragma once

#include <bit>
#include <cerrno>
#include <cstdint>

#include "common/size.hpp"
#include "libclient/src/api.hpp"

namespace pinmem::heap {

// Beyond any address space, and far enough from the top that sums of a few cannot overflow.
inline constexpr uint64_t kMaxBlockBytes = uint64_t{1} << (sizeof(size_t) == 8 ? 48 : 30);
inline constexpr uint64_t kMaxAlignment = kGiB;

// Sets the thread's last error and returns the negative errno.
template <typename... Parts>
int refuse(int code, const Parts&... parts) {
    return client::set_error(fail(code, parts...));
}

template <typename... Parts>
int refuse_over_limit(const client::Figures& figures, const Parts&... parts) {
    return client::set_error(fail(ENOMEM, parts...), figures);
}

inline int refuse_null(const char* function) {
    return refuse(EINVAL, function, " was given a null pointer");
}

inline int check_alignment(uint64_t alignment, uint64_t most = kMaxAlignment) {
    if (std::has_single_bit(alignment) && alignment <= most) return 0;
    return refuse(EINVAL, "an alignment must be a power of two up to ", format_size(most), ", and ",
                  alignment, " is not");
}

inline int check_size(uint64_t bytes) {
    if (bytes <= kMaxBlockBytes) return 0;
    return refuse(ENOMEM, "a size of ", bytes, " bytes is more than a process can address");
}

inline int check_no_flags(const char* options, uint32_t flags) {
    return flags == 0 ? 0 : refuse(EINVAL, "unknown flags in ", options, ": ", flags);
}

template <typename Options>
int read_into(const Options* given, Options& options) {
    const Result<Options> read = client::read_options(given);
    if (!read) return client::set_error(read.error());
    options = *read;
    return 0;
}

template <typename Info>
int write_out(Info* out, const Info& info) {
    const Status written = client::write_info(out, info);
    return written ? 0 : client::set_error(written.error());
}

// Returns what `body` does, or the negative errno for what it throws.
template <typename Body>
int guarded(Body body) noexcept {
    int result = 0;
    const int thrown = client::guard([&] {
        result = body();
        return Status{};
    });
    return thrown != 0 ? thrown : result;
}

// For functions that return a pointer. `produce` sets its argument, or returns a negative errno.
template <typename Produce>
void* guard_pointer(Produce produce) {
    void* result = nullptr;
    const int code = guarded([&] { return produce(result); });
    if (code == 0) return result;
    errno = -code;
    return nullptr;
}

}  // namespace pinmem::heap
