// What became of a process's calls, for `pinmemctl run --report`.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace pinmem::preload {

// In the order of the report.
enum class Outcome : uint8_t {
    kServed,
    kAlreadySlice,
    kSmall,
    kWriteCombined,
    kNeedsDevicePointers,
    kPoolRefused,
    kDriverRefused,
    kRegistered,
    kHipAllocated,
    kUncharged,
    kOverQuota,
};

class Report {
public:
    // The first `detail` of each outcome is kept. True for the first call with this outcome.
    bool count(Outcome outcome, uint64_t bytes, std::string_view detail = {}) noexcept;
    // Safe in a signal handler. False if there is nothing to say, or it is another process's.
    bool print(int fd) const noexcept;

private:
    struct Row {
        std::atomic<uint64_t> calls = 0;
        std::atomic<uint64_t> bytes = 0;
        std::array<char, 400> detail{};
        std::atomic<size_t> detail_size = 0;
    };

    pid_t pid_ = ::getpid();
    std::array<Row, static_cast<size_t>(Outcome::kOverQuota) + 1> rows_;
};

// Both write "pinmem: PROGRAM (pid N): " and a line, and are safe in a signal handler.
void print_nothing_intercepted(int fd) noexcept;
void print_refusal(uint64_t bytes, std::string_view reason) noexcept;

}  // namespace pinmem::preload
