// What every entry point of the C API needs: errno and the last error, and structs that can grow.
//
// This folder checks a caller's arguments and turns a Result into a negative errno. Nothing below
// it calls it.
#pragma once

#include <pinmem/slice.h>

#include <cerrno>
#include <exception>
#include <memory>
#include <new>

#include "common/result.hpp"
#include "libclient/src/session/calling.hpp"

namespace pinmem::capi {

// Records this thread's last error, and returns -code.
int set_error(int code, std::string_view message, const Figures& figures = {}) noexcept;
Error last_error();

// Runs `body`, which returns a Status, and turns its failure or exception into a negative errno.
template <typename Body>
int guard(Body body) noexcept {
    const client::NoCancel no_cancel;
    try {
        const Status status = body();
        if (status) return 0;
        return set_error(status.code(), status.error().message, status.error().figures);
    } catch (const std::bad_alloc&) {
        return set_error(ENOMEM,
                         "the process is out of ordinary memory "
                         "(check ulimit -v, and after mlockall also ulimit -l)");
    } catch (const std::exception& error) {
        return set_error(EIO, error.what());
    } catch (...) {
        return set_error(EIO, "a callback threw an exception");
    }
}

// Stores a result's value for the caller, who then owns it if it is a handle.
template <typename T>
Status deliver(Result<T> result, T* out) {
    if (!result) return result.error();
    *out = *result;
    return {};
}

template <typename T, typename Deleter>
Status deliver(Result<std::unique_ptr<T, Deleter>> result, T** out) {
    if (!result) return result.error();
    *out = result->release();
    return {};
}

// For a `body` that returns a Result<void*>. A failure gives null, and sets errno.
template <typename Body>
void* guard_pointer(Body body) noexcept {
    void* block = nullptr;
    if (const int code = guard([&] { return deliver<void*>(body(), &block); })) errno = -code;
    return block;
}

Error null_argument(const char* function);

template <typename Use>
int with_handle(const char* function, const void* handle, Use use) {
    return guard([&] { return handle != nullptr ? use() : null_argument(function); });
}

// Fails with EINVAL if `flags` has a bit outside `known`.
Status check_flags(const char* function, uint32_t flags, uint32_t known = 0);

Status read_sized(const void* from, void* to, size_t known_size);
Status write_sized(void* to, const void* from, size_t known_size);

// NULL, and the fields that an older caller lacks, read as zero. A newer caller's extra fields
// must be zero (E2BIG). A struct_size that no version has is EINVAL. Then `check` sees the options,
// and may fill in defaults.
template <typename Options, typename Check>
Result<Options> read_options(const Options* given, Check check) {
    Options options{};
    Status status = read_sized(given, &options, sizeof(options));
    options.struct_size = sizeof(options);
    if (status) status = check(options);
    if (!status) return status.error();
    return options;
}

// Fills the fields that the caller's struct has, and zeroes those that only the caller knows.
template <typename Info>
Status write_info(Info* out, const Info& info) {
    return write_sized(out, &info, sizeof(info));
}

// These two are in slice.cpp.
Status check_registration_mode(uint32_t mode);
// For the `acquire` field of a heap's, a workspace's or a ring's options.
Result<pinmem_acquire_options> read_private_options(const pinmem_acquire_options* given);

}  // namespace pinmem::capi
