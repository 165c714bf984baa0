// Printing the report when the process ends.
//
// $PINMEM_REPORT asks for it, and holds the pid of the command that was run. Any process that
// pinned something reports, but only that one says so if it did not: a job starts many others.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdlib>

#include "libclient/preload/lookup.hpp"
#include "libclient/preload/process.hpp"

namespace pinmem::preload {
namespace {

// Far above the numbers that scripts choose, and below the usual limit.
constexpr int kSpareFd = 937;

constinit std::atomic<bool> report_wanted = false;
constinit pid_t command_pid = 0;
using Exit = void (*)(int);
constinit Exit next_exit = nullptr;

// Many programs close stderr on their way out, so the command's process keeps a copy.
constinit int stderr_copy = -1;
struct stat stderr_identity;

// The program may have closed the copy, and opened a file of its own under that number.
bool has_stderr_copy() {
    struct stat now {};
    return stderr_copy >= 0 && ::fstat(stderr_copy, &now) == 0 &&
           now.st_dev == stderr_identity.st_dev && now.st_ino == stderr_identity.st_ino;
}

[[gnu::constructor]] void prepare_for_exit() {
    next_exit = reinterpret_cast<Exit>(next_definition("_exit"));
    const char* setting = ::secure_getenv("PINMEM_REPORT");
    if (setting == nullptr || *setting == '\0') return;
    report_wanted = true;
    if (parse_number<pid_t>(setting) != ::getpid()) return;
    command_pid = ::getpid();
    const int errno_before = errno;
    if (::fstat(STDERR_FILENO, &stderr_identity) == 0) {
        stderr_copy = ::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, kSpareFd);
    }
    errno = errno_before;
    // A child that stays behind must not keep a pipe open.
    ::pthread_atfork(nullptr, nullptr, [] {
        if (has_stderr_copy()) ::close(std::exchange(stderr_copy, -1));
    });
}

// After vfork this runs in the parent's memory, so it changes nothing unless it has printed.
[[gnu::destructor]] void print_report() {
    if (!report_wanted) return;
    const int fd = has_stderr_copy() ? stderr_copy : STDERR_FILENO;
    // A reader that has gone must not turn the exit status into SIGPIPE.
    sigset_t pipe;
    ::sigemptyset(&pipe);
    ::sigaddset(&pipe, SIGPIPE);
    sigset_t before;
    ::pthread_sigmask(SIG_BLOCK, &pipe, &before);
    const client::ScopeExit restore([&] {
        const timespec at_once{};
        if (::sigismember(&before, SIGPIPE) == 0) ::sigtimedwait(&pipe, nullptr, &at_once);
        ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    });
    const Process* process = Process::latest();
    if (process == nullptr || !process->report.print(fd)) {
        if (command_pid != ::getpid()) return;
        print_nothing_intercepted(fd);
    }
    report_wanted = false;
}

[[noreturn]] void report_and_exit(int status) {
    print_report();
    if (next_exit != nullptr) next_exit(status);
    for (;;) ::syscall(SYS_exit_group, status);
}

}  // namespace
}  // namespace pinmem::preload

// Shells and Python's worker processes leave this way, which runs no destructor.

// NOLINTBEGIN(readability-identifier-naming)
PINMEM_EXPORT void _exit(int status) {
    pinmem::preload::report_and_exit(status);
}

PINMEM_EXPORT void _Exit(int status) noexcept {
    pinmem::preload::report_and_exit(status);
}
// NOLINTEND(readability-identifier-naming)
