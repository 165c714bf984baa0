// What every entry point of the C API needs: errors, structs that grow, and the client's lifetime.
#pragma once

#include <pinmem/slice.h>
#include <pthread.h>

#include <cerrno>
#include <cstdint>
#include <exception>
#include <new>
#include <utility>

#include "common/result.hpp"

namespace pinmem::client {

struct Figures {
    uint64_t requested = 0;
    uint64_t used = 0;
    uint64_t limit = 0;
};

// Each records this thread's last error and returns -code. An error that passes on the last one
// (the same code, and a message that contains it) keeps its figures.
int set_error(const Error& error) noexcept;
int set_error(const Error& error, const Figures& figures) noexcept;
int set_error(int code, const char* message) noexcept;

// The last error as a value, for code that calls the C API from inside the library.
Error last_error();

// pthread_cancel unwinds, which would abort in a destructor or at the C boundary. So it takes
// effect only after the call.
class NoCancel {
public:
    NoCancel() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
    NoCancel(const NoCancel&) = delete;
    NoCancel& operator=(const NoCancel&) = delete;
    ~NoCancel() { ::pthread_setcancelstate(before_, nullptr); }

private:
    int before_ = 0;
};

// Runs `body`, which returns a Status, and turns its failure or exception into a negative errno.
template <typename Body>
int guard(Body&& body) noexcept {
    const NoCancel no_cancel;
    try {
        const Status status = std::forward<Body>(body)();
        return status ? 0 : set_error(status.error());
    } catch (const std::bad_alloc&) {
        return set_error(ENOMEM, "the process is out of ordinary memory");
    } catch (const std::exception& error) {
        return set_error(EIO, error.what());
    } catch (...) {
        return set_error(EIO, "a callback threw an exception");
    }
}

Status read_sized(const void* from, void* to, size_t known_size);
Status write_sized(void* to, const void* from, size_t known_size);

// NULL, and the fields that an older caller lacks, read as zero. A newer caller's extra fields
// must be zero (E2BIG). A struct_size that no version has is EINVAL.
template <typename Options>
Result<Options> read_options(const Options* given) {
    Options options{};
    if (Status status = read_sized(given, &options, sizeof(options)); !status) {
        return status.error();
    }
    options.struct_size = sizeof(options);
    return options;
}

// Fills the fields that the caller's struct has, and zeroes those that only the caller knows.
template <typename Info>
Status write_info(Info* out, const Info& info) {
    return write_sized(out, &info, sizeof(info));
}

// Fails with EINVAL if `flags` has a bit outside `known`.
Status check_flags(const char* function, uint32_t flags, uint32_t known);

// Takes a reference, which pinmem_disconnect drops. Returns `client`.
pinmem_client* retain(pinmem_client* client) noexcept;

// Rises in the child at every fork. One relaxed load.
uint64_t fork_generation() noexcept;

}  // namespace pinmem::client
