// Value-or-error returns. Library code returns errors and the caller decides what to log.
//
// This is a small subset of std::expected. It is our own so that libpinmem, which is also built
// inside Python wheels and as a subproject, needs nothing but a compiler.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "common/text.hpp"

namespace pinmem {

// Of a refusal by a limit.
struct Figures {
    uint64_t requested = 0;
    uint64_t used = 0;
    uint64_t limit = 0;
};

struct Error {
    int code = 0;         // a positive errno
    std::string message;  // the cause, the figures and the remedy
    Figures figures;
};

template <typename T>
class [[nodiscard]] Result {
public:
    Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
    Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

    explicit operator bool() const { return state_.index() == 0; }
    T& operator*() { return std::get<0>(state_); }
    const T& operator*() const { return std::get<0>(state_); }
    T* operator->() { return &**this; }
    const T* operator->() const { return &**this; }
    const Error& error() const { return std::get<1>(state_); }

private:
    std::variant<T, Error> state_;
};

// Success or an error, with no value. `return {};` is success.
class [[nodiscard]] Status {
public:
    Status() = default;
    Status(Error error) : error_(std::move(error)) {}

    explicit operator bool() const { return !error_; }
    const Error& error() const { return error_.value(); }
    // 0 for success.
    int code() const { return error_ ? error_->code : 0; }

private:
    std::optional<Error> error_;
};

template <typename... Parts>
[[gnu::cold, gnu::noinline]] Error fail(int code, const Parts&... parts) {
    return {code, concat(parts...)};
}

template <typename... Parts>
[[gnu::cold, gnu::noinline]] Error fail(int code, const Figures& figures, const Parts&... parts) {
    return {code, concat(parts...), figures};
}

// strerror, safe on any thread.
std::string errno_text(int code);

// The process or the machine is short of memory or fds, which says nothing of what it asked for.
bool is_out_of_resources(int code);

// "PARTS: strerror(code)". Pass errno itself, with parts that cannot change it.
template <typename... Parts>
[[gnu::cold, gnu::noinline]] Error system_error(int code, const Parts&... parts) {
    return {code, concat(parts..., ": ", errno_text(code))};
}

// To a client's caller most errnos mean something of pinmem's, as EAGAIN means "not published".
// So of a failed system call it hears only ENOMEM, for a shortage, or else EIO.
int code_for_callers(int kernel_code);

// A system_error with that code.
template <typename... Parts>
[[gnu::cold, gnu::noinline]] Error kernel_error(int code, const Parts&... parts) {
    return {code_for_callers(code), system_error(code, parts...).message};
}

}  // namespace pinmem
