// What a program may do to the library in it: close its fds, lock its memory, filter its calls.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <future>
#include <pinmem/pinmem.hpp>

#include "tests/integration/client/helpers.hpp"

namespace pinmem::test::host_process_tests {
namespace {

int next_fd() {
    return Fd(::open("/dev/null", O_RDONLY | O_CLOEXEC)).get();
}

// A client, and a socket of the program's own that can take the number of the client's.
class ReusedFd : public testing::Test {
protected:
    void take_over() {
        std::array<int, 2> ends{};
        must_call(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()), "pair");
        peer.reset(ends[0]);
        must_call(::dup2(Fd(ends[1]).get(), number), "dup2");
        own.reset(number);
    }

    void put_data() const { ASSERT_EQ(::send(peer.get(), "mine", 4, MSG_NOSIGNAL), 4); }

    void expect_untouched() const {
        std::array<char, 64> data{};
        EXPECT_EQ(::recv(own.get(), data.data(), data.size(), 0), 4) << "read or closed";
        EXPECT_EQ(::recv(peer.get(), data.data(), data.size(), 0), -1) << "written or shut down";
    }

    Daemon daemon{{.config = pool_toml("8M")}};
    Waiter waiter;
    int number = next_fd();
    std::optional<Client> client = client_of(daemon, waiter.options());
    Fd own;
    Fd peer;
};

TEST_F(ReusedFd, IsLeftAloneByRequestsWhichReconnect) {
    Slice before = client->acquire(1, {.name = "before"});
    take_over();
    put_data();
    const Slice after = client->acquire(1);
    before.publish("late");
    EXPECT_EQ(client->open("before").metadata(), "late");
    EXPECT_EQ(client->stats().leased_bytes, before.size() + after.size());
    expect_untouched();
}

TEST_F(ReusedFd, IsLeftAloneByARelease) {
    Slice slice = client->acquire(1);
    take_over();
    put_data();
    slice.release();
    daemon.wait_for_leased(0);
    expect_untouched();
}

TEST_F(ReusedFd, IsLeftAloneByAForkAndADisconnect) {
    take_over();
    put_data();
    EXPECT_EQ(in_child([&] { EXPECT_EQ(::fcntl(number, F_GETFD), 0); }), 0);
    client.reset();
    expect_untouched();
}

TEST_F(ReusedFd, IsLeftAloneByACallThatWasWaiting) {
    Slice all = client->acquire(8 * kMiB);
    auto next = std::async(std::launch::async,
                           [&] { return client->acquire(1, {.timeout_ms = PINMEM_WAIT_FOREVER}); });
    ASSERT_TRUE(waiter.seen_waiting());
    take_over();
    put_data();
    all.release();
    EXPECT_EQ(next.get().size(), kHugePage);
    expect_untouched();
}

TEST_F(ReusedFd, MayBeThatOfAnotherClient) {
    ::close(number);
    const Client other = client_of(daemon);
    ASSERT_NE(next_fd(), number);
    EXPECT_EQ(client->stats().capacity_bytes, 8 * kMiB);
    client.reset();
    EXPECT_NE(::fcntl(number, F_GETFD), -1);
    EXPECT_EQ(other.stats().capacity_bytes, 8 * kMiB);
}

TEST(KernelErrors, MlockallPastItsLimitNamesUlimit) {
    SKIP_UNLESS(!kSanitized, "a sanitizer's mlockall does nothing");
    const Daemon daemon;
    const auto body = [&] {
        const Client client = client_of(daemon);
        set_limit(RLIMIT_MEMLOCK, kMiB);
        ASSERT_EQ(::mlockall(MCL_FUTURE), 0);
        EXPECT_FAILS(client.acquire(64 * kMiB), ENOMEM, "ulimit -l is 1 MiB");
        EXPECT_EQ(client.stats().process_bytes, 0U);
        EXPECT_FAILS(pageable_client().acquire(64 * kMiB), ENOMEM, "ulimit -l is 1 MiB");
        EXPECT_FAILS(Heap(client).allocate(32 * kMiB), ENOMEM, "ulimit -l");
    };
    EXPECT_EQ(in_child(body, unprivileged()), 0);
}

TEST(KernelErrors, AThreadThatCannotStartIsAShortage) {
    const auto body = [] {
        Ring ring(pageable_client(), {64});
        set_limit(RLIMIT_NPROC, 0);
        EXPECT_FAILS(ring.start([](const BatchWriter&) { return false; }), ENOMEM, "ulimit -u");
    };
    EXPECT_EQ(in_child(body, unprivileged()), 0);
}

// From now on, the system call fails with `code` if its argument `index` has all of `bits`.
void refuse(uint32_t call, int code, uint32_t index = 0, uint32_t bits = 0) {
    const auto argument = static_cast<uint32_t>(offsetof(seccomp_data, args) + 8UL * index);
    std::array<sock_filter, 7> rules{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, argument),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<uint32_t>(code)),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog program{rules.size(), rules.data()};
    must_call(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    must_call(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

TEST(KernelErrors, NoneHasOneOfPinmemsMeanings) {
    const Daemon daemon({.config = pool_toml("8M")});
    for (const int code : {EACCES, EPERM, ENOENT, EEXIST, ENOSPC, EDQUOT, ENODEV, EINVAL}) {
        const auto body = [&] {
            const Client client = client_of(daemon);
            const std::string words = errno_text(code);
            refuse(SYS_madvise, code, 2, MADV_DONTFORK);
            EXPECT_FAILS(client.acquire(1, {.flags = PINMEM_DONTFORK}), EIO, words);
            refuse(SYS_mbind, code);
            EXPECT_FAILS(pageable_client().acquire(1, {.flags = PINMEM_STRICT}),
                         code == EINVAL ? ENODEV : EIO, words);
            refuse(SYS_mmap, code, 3, MAP_SHARED);
            EXPECT_FAILS(client.acquire(1), EIO, words);
        };
        EXPECT_EQ(in_child(body), 0) << errno_text(code);
    }
}

}  // namespace
}  // namespace pinmem::test::host_process_tests
