// Makes a system call of an unchanged pinmemd fail, or kills the daemon as it makes one.
//
// A seccomp filter, installed just before exec, holds each call of each thread until a thread here
// has decided its fate. Unlike a preloaded library it also sees raw calls, and unlike ptrace it
// needs no knowledge of registers and leaves LeakSanitizer working. It cannot see the operations
// inside an io_uring; on epoll those are system calls too.
#pragma once

#include <linux/seccomp.h>

#include <functional>
#include <mutex>
#include <string_view>
#include <thread>

#include "common/fd.hpp"

namespace pinmem::test {

struct SystemCall {
    pid_t thread = 0;
    seccomp_data data{};

    bool is_one_of(std::initializer_list<long> numbers) const;
    // Whether the first argument is the fd of a file, but not the log, with `part` in its path.
    bool is_on_a_file(std::string_view part = {}) const;
};

struct Fault {
    static constexpr int kKill = -1;

    int error = kKill;  // or a positive errno
    // Runs beside fork, so it must not allocate.
    bool (*applies)(const SystemCall&) = [](const SystemCall&) { return true; };
    unsigned skip = 0;   // this many calls that it applies to go through first
    unsigned count = 1;  // and this many then fail
    long only = -1;      // narrows it to the calls of this number
};

// Keeps the daemon from getting pages, until it is disarmed.
Fault at_every_fallocate(int error);

struct Fired {
    unsigned count = 0;
    long last_call = -1;
};

// Must outlive the daemons that it supervises, of which one runs at a time.
class Injector {
public:
    // Needs Linux 5.19, and no other supervisor above this process.
    static bool is_available();

    Injector();
    Injector(const Injector&) = delete;
    Injector& operator=(const Injector&) = delete;
    ~Injector();

    // For DaemonOptions::before_exec.
    std::function<void()> hook() const;
    void arm(const Fault& fault);
    Fired fired() const;
    Fired disarm();

private:
    void supervise();
    void decide(int listener);

    Fd ours_;
    Fd theirs_;
    mutable std::mutex mutex_;
    Fault fault_{.count = 0};
    Fired fired_;
    std::thread thread_;
};

// For DaemonOptions::before_exec: the call fails with `error`, as under a container's profile.
void forbid_system_call(long number, int error);

}  // namespace pinmem::test
