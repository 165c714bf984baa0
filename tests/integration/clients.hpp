// What the daemon's tests use to be a client: libpinmem's C API with errors as values, mappings of
// raw slices, and the pin that a device would take.
#pragma once

#include <pinmem/pinmem.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tests/support/daemon.hpp"

struct io_uring;

namespace pinmem::test {

using Bytes = std::span<char>;

// Longer than any test takes, so that a wait ends only by what the test does.
inline constexpr auto kLongWaitMs = static_cast<uint32_t>(kPatience.count());

void fill(Bytes bytes, char value);
bool is_all(std::span<const char> bytes, char value);
bool is_resident(Bytes bytes);

// 0 or the positive errno.
template <typename Outcome>
int error_of(const Outcome& outcome) {
    return outcome ? 0 : outcome.error().code;
}

template <typename Outcome>
std::string message_of(const Outcome& outcome) {
    return outcome ? "(no error)" : outcome.error().message;
}

class Slice {
public:
    explicit Slice(pinmem_slice* slice) : slice_(slice, pinmem_release) {}

    Bytes bytes() const;
    pinmem_slice_info info() const;
    bool has(uint32_t flag) const { return (info().flags & flag) != 0; }
    Status publish(std::string_view metadata = {}) const;
    // Throws if it fails.
    void release();

private:
    std::unique_ptr<pinmem_slice, int (*)(pinmem_slice*)> slice_;
};

struct Name {
    std::string name;
    pinmem_name_info info;  // without its pointer
};

// Options need no struct_size.
class Client {
public:
    explicit Client(const std::string& socket);
    explicit Client(const Daemon& daemon) : Client(daemon.socket()) {}

    pinmem_client* get() const { return client_.get(); }
    void disconnect() { client_.reset(); }
    pinmem_stats stats() const;

    Result<Slice> try_acquire(size_t bytes, pinmem_acquire_options options = {}) const;
    Slice acquire(size_t bytes, const pinmem_acquire_options& options = {}) const;
    // Acquires, and sets every byte to `value`.
    Slice acquire_filled(size_t bytes, char value,
                         const pinmem_acquire_options& options = {}) const;

    Result<Slice> open(const std::string& name, pinmem_open_options options = {}) const;
    Status remove(const std::string& name, pinmem_remove_options options = {}) const;
    std::vector<Name> list() const;

private:
    std::unique_ptr<pinmem_client, void (*)(pinmem_client*)> client_;
};

// A shared mapping.
class Mapping {
public:
    // Of one file, or of anonymous memory if `fd` is -1.
    Mapping(int fd, size_t size, int protection, int more_flags = 0);
    // Of every extent, in order, for writing.
    explicit Mapping(const RawSlice& slice);
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping() { unmap(); }

    Bytes bytes() const { return bytes_; }
    void unmap();

private:
    Bytes whole_;  // with the slack for alignment
    Bytes bytes_;
};

// An io_uring fixed buffer: the same long-term pin that a GPU or RDMA driver takes.
class Pin {
public:
    // Before Linux 6.5 the bytes must lie within one extent.
    explicit Pin(Bytes bytes);
    Pin(const Pin&) = delete;
    Pin& operator=(const Pin&) = delete;
    ~Pin();

    // What a device would read now, whatever has become of the mapping.
    std::string read() const;

private:
    std::unique_ptr<io_uring> ring_;
    Bytes bytes_;
};

// Returns once the daemon has queued the request, and throws if it was answered instead.
uint64_t start_waiting(RawClient& client, const protocol::Acquire& request);
uint64_t start_waiting(RawClient& client, const protocol::Open& request);

// Reads up to the daemon's hang-up, and returns the errno of its last Failure, or 0.
int reason_for_disconnect(RawClient& client);

// The daemon's fds other than extents, whose number varies with the stock.
size_t count_plain_fds(pid_t pid);

// Whether reading the byte raises SIGBUS.
bool raises_sigbus(const char* address);

// Takes all `bytes` that are left, and throws unless they are resident and zero. Then it dirties
// them, which would show in any slice that shared a page with them, and releases them.
void use_the_rest(const Daemon& daemon, size_t bytes);

}  // namespace pinmem::test
