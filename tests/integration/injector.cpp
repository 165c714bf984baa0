#include "tests/integration/injector.hpp"

#include <linux/filter.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdio>
#include <future>

#include "protocol/transport.hpp"
#include "tests/support/process.hpp"

namespace pinmem::test {
namespace {

// Marks the one sendmsg that must pass unsupervised, because it brings us the listener.
constexpr int kHandOver = MSG_EOR;

using Filter = std::vector<sock_filter>;

sock_filter load(size_t offset) {
    return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(offset));
}

sock_filter verdict(uint32_t action) {
    return BPF_STMT(BPF_RET | BPF_K, action);
}

sock_filter skip_unless(uint16_t test, long value, uint8_t count) {
    return BPF_JUMP(BPF_JMP | test | BPF_K, static_cast<uint32_t>(value), 0, count);
}

int install(const Filter& filter, unsigned flags) {
    const sock_fprog program{static_cast<uint16_t>(filter.size()),
                             const_cast<sock_filter*>(filter.data())};
    must_call(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "PR_SET_NO_NEW_PRIVS");
    return static_cast<int>(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program));
}

int install_listener(const Filter& filter) {
    // Without the second flag a signal could discard a verdict that was counted as fired.
    return install(filter,
                   SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
}

Filter supervising_filter() {
    Filter filter = {load(offsetof(seccomp_data, nr))};
    // These change nothing that outlives the daemon, and their number depends on timing.
    for (const long number : {SYS_futex, SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep,
                              SYS_sched_yield, SYS_getpid, SYS_gettid, SYS_brk}) {
        filter.insert(filter.end(), {skip_unless(BPF_JEQ, number, 1), verdict(SECCOMP_RET_ALLOW)});
    }
    filter.insert(filter.end(), {skip_unless(BPF_JEQ, SYS_sendmsg, 3),
                                 load(offsetof(seccomp_data, args) + 2 * sizeof(uint64_t)),
                                 skip_unless(BPF_JSET, kHandOver, 1), verdict(SECCOMP_RET_ALLOW),
                                 verdict(SECCOMP_RET_USER_NOTIF)});
    return filter;
}

}  // namespace

bool SystemCall::is_one_of(std::initializer_list<long> numbers) const {
    return std::ranges::find(numbers, data.nr) != numbers.end();
}

bool SystemCall::is_on_a_file(std::string_view part) const {
    const auto fd = static_cast<int>(data.args[0]);
    std::array<char, 64> link{};
    std::snprintf(link.data(), link.size(), "/proc/%d/fd/%d", thread, fd);
    std::array<char, 256> path{};
    return fd > STDERR_FILENO && ::readlink(link.data(), path.data(), path.size() - 1) > 0 &&
           path[0] == '/' && contains(path.data(), part);
}

Fault at_every_fallocate(int error) {
    return {.error = error, .count = UINT_MAX, .only = SYS_fallocate};
}

bool Injector::is_available() {
    return in_child([] { must_call(install_listener({verdict(SECCOMP_RET_ALLOW)}), "seccomp"); }) ==
           0;
}

Injector::Injector() {
    std::array<int, 2> ends{};
    must_call(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    ours_.reset(ends[0]);
    theirs_.reset(ends[1]);
    // A thread allocates as it starts, and a sanitizer's malloc would stay locked in a child that
    // was forked just then.
    std::promise<void> started;
    const std::future<void> running = started.get_future();
    thread_ = std::thread([this, started = std::move(started)]() mutable {
        started.set_value();
        supervise();
    });
    running.wait();
}

Injector::~Injector() {
    ::shutdown(ours_.get(), SHUT_RDWR);
    thread_.join();
}

std::function<void()> Injector::hook() const {
    // Made here, because a malloc or free in the child can make a system call, and nobody answers
    // one until the listener has been handed over.
    return [channel = theirs_.get(), filter = supervising_filter()] {
        // With its supervisor gone every call fails, so it could not act on SIGTERM.
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        const auto listener = static_cast<int>(must_call(install_listener(filter), "seccomp"));
        if (protocol::send_packet(channel, ".", {&listener, 1}, kHandOver) != 0) ::_exit(1);
    };
}

void Injector::arm(const Fault& fault) {
    const std::scoped_lock lock(mutex_);
    fault_ = fault;
    fired_ = {};
}

Fired Injector::fired() const {
    const std::scoped_lock lock(mutex_);
    return fired_;
}

Fired Injector::disarm() {
    const std::scoped_lock lock(mutex_);
    fault_.count = 0;
    return fired_;
}

void Injector::supervise() {
    Fd listener;
    for (;;) {
        std::array<pollfd, 2> watched = {pollfd{.fd = ours_.get(), .events = POLLIN},
                                         pollfd{.fd = listener.get(), .events = POLLIN}};
        ::poll(watched.data(), watched.size(), -1);
        if (watched[0].revents != 0) {
            protocol::PacketBuffer buffer;
            protocol::Packet packet;
            protocol::receive_packet(ours_.get(), buffer, packet);
            if (packet.fds.empty()) return;
            listener = std::move(packet.fds[0]);
        } else if ((watched[1].revents & POLLIN) != 0) {
            decide(listener.get());
        } else if (watched[1].revents != 0) {
            listener.reset();
        }
    }
}

void Injector::decide(int listener) {
    seccomp_notif held{};
    if (::ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &held) != 0) return;
    const SystemCall call{static_cast<pid_t>(held.pid), held.data};

    const std::scoped_lock lock(mutex_);
    bool fire = fault_.count > 0 && (fault_.only < 0 || fault_.only == call.data.nr) &&
                fault_.applies(call);
    if (fire && fault_.skip > 0) {
        --fault_.skip;
        fire = false;
    }
    seccomp_notif_resp response{.id = held.id};
    if (!fire) {
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
        ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
        return;
    }
    response.error = -fault_.error;
    // The thread is held in its call, so its id is still its own.
    const int result = fault_.error == Fault::kKill
                           ? ::kill(call.thread, SIGKILL)
                           : ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    if (result != 0) return;
    --fault_.count;
    fired_ = {fired_.count + 1, call.data.nr};
}

void forbid_system_call(long number, int error) {
    must_call(install({load(offsetof(seccomp_data, nr)), skip_unless(BPF_JEQ, number, 1),
                       verdict(SECCOMP_RET_ERRNO | static_cast<uint32_t>(error)),
                       verdict(SECCOMP_RET_ALLOW)},
                      0),
              "seccomp");
}

}  // namespace pinmem::test
