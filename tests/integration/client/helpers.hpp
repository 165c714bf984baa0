// What the library's tests share.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <pinmem/slice.hpp>
#include <string>

#include "common/files.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test {

inline constexpr const char* kNoSocket = "/nonexistent/socket";

inline Client client_of(const std::string& socket, pinmem_connect_options options = {}) {
    options.socket_path = socket.c_str();
    return Client(options);
}

inline Client client_of(const Daemon& daemon, const pinmem_connect_options& options = {}) {
    return client_of(daemon.socket(), options);
}

// For a short `reconnect_ms`, which also leaves a starved daemon little time to answer the hello.
inline Client hasty_client_of(const Daemon& daemon, const pinmem_connect_options& options) {
    for (int attempt = 1;; ++attempt) {
        try {
            return client_of(daemon, options);
        } catch (const Exception& error) {
            if (error.code().value() != ETIMEDOUT || attempt == 30) throw;
        }
    }
}

// For in_child: a user that limits apply to.
inline std::optional<User> unprivileged() {
    return is_root() ? std::optional(kNobody) : std::nullopt;
}

// Gives slices with no daemon.
inline Client pageable_client(pinmem_connect_options options = {}) {
    options.fallback = PINMEM_FALLBACK_PAGEABLE;
    return client_of(kNoSocket, options);
}

// The positive errno that `call` throws, or 0.
template <typename Call>
int errno_of(const Call& call) {
    try {
        static_cast<void>(call());
    } catch (const Exception& error) {
        return error.code().value();
    }
    return 0;
}

#define EXPECT_FAILS(expression, code, part)                                   \
    do {                                                                       \
        EXPECT_EQ(::pinmem::test::errno_of([&] { return expression; }), code); \
        EXPECT_CONTAINS(pinmem_last_error(), part);                            \
    } while (false)

inline bool has_flag(const Slice& slice, uint32_t flag) {
    return (slice.info().flags & flag) != 0;
}

inline size_t occurrences(const std::string& text, std::string_view part) {
    size_t count = 0;
    for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
    return count;
}

inline size_t mapped_memfds() {
    return occurrences(must(read_file("/proc/self/maps")), "/memfd:");
}

inline bool has_real_driver() {
    return in_child([] {
               for (const char* name : {"libcuda.so.1", "libamdhip64.so"}) {
                   if (::dlopen(name, RTLD_LAZY) != nullptr) ::_exit(1);
               }
           }) != 0;
}

// The interrupt hook runs only while its thread waits, so it also tells that a thread does.
struct Waiter {
    std::atomic<int> polls = 0;
    std::atomic<bool> stop = false;

    pinmem_connect_options options() {
        return {.reconnect_ms = kPatience.count(),
                .interrupted =
                    [](void* user) {
                        auto& self = *static_cast<Waiter*>(user);
                        ++self.polls;
                        return self.stop ? 1 : 0;
                    },
                .user = this};
    }
    [[nodiscard]] bool seen_waiting() const {
        return wait_until([this, before = polls.load()] { return polls > before; });
    }
};

}  // namespace pinmem::test
