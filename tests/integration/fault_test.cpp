// The daemon is killed at, or refused, each of its system calls in turn.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <set>

#include "tests/integration/clients.hpp"
#include "tests/integration/injector.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test::fault_tests {
namespace {

constexpr size_t kPool = 16 * kMiB;
constexpr size_t kBystander = 2 * kMiB;
constexpr size_t kSlice = 6 * kMiB;
constexpr size_t kRest = kPool - kBystander;

class Faults : public testing::Test {
protected:
    void SetUp() override {
        SKIP_UNLESS(Injector::is_available(), "needs seccomp's user notifications");
        daemon_.start();
        bystanders_ = Client(daemon_).acquire_filled(kBystander, 'b');
        daemon_.wait_until_filled();
    }

    // Waiting checks the capacity equation each time it looks.
    void expect_recovery() {
        daemon_.wait_for([](const protocol::Stats& now) {
            return now.leased == kBystander && now.user_used == kBystander && now.ready == kRest;
        });
        EXPECT_TRUE(is_all(bystanders_->bytes(), 'b'));
    }

    // Calls `attempt` with the fault at the first call, then the second, until one is not reached.
    // Threads interleave differently each time, so that may pass over a call: the fault is then
    // aimed at each `essential` one too. Returns the calls that it hit.
    std::multiset<long> sweep(Fault fault, std::initializer_list<long> essential,
                              const std::function<Fired(const Fault&)>& attempt) {
        std::multiset<long> calls;
        const auto hits = [&] {
            SCOPED_TRACE(concat("the fault is at call ", fault.skip, " of kind ", fault.only));
            const Fired fired = attempt(fault);
            SCOPED_TRACE(concat("which is system call number ", fired.last_call));
            if (fired.count > 0) calls.insert(fired.last_call);
            expect_recovery();
            return fired.count > 0;
        };
        while (!HasFailure() && hits()) ++fault.skip;
        fault.skip = 0;
        for (const long number : essential) {
            fault.only = number;
            EXPECT_TRUE(HasFailure() || wait_until(hits)) << "no system call number " << number;
        }
        std::printf("faults at %zu calls of %zu kinds\n", calls.size(),
                    std::set(calls.begin(), calls.end()).size());
        return calls;
    }

    Injector injector_;
    // Not transparent hugepages, which are made without the fallocate that some tests aim at.
    Daemon daemon_{{.config = pool_toml("16M", can_grow_hugepages() ? "" : "backing = 'shmem'"),
                    .start = DaemonOptions::Start::kLater,
                    .before_exec = injector_.hook()}};
    std::optional<Slice> bystanders_;
};

class Killed : public Faults {
protected:
    Fired restart_if_killed() {
        const Fired fired = injector_.disarm();
        if (fired.count == 0) return fired;
        EXPECT_EQ(daemon_.wait_for_exit(), kKilled);
        daemon_.start();
        return fired;
    }

    // The slice is charged, and shares no page with anything else that the daemon hands out.
    void expect_held(const RawSlice& slice) {
        const Mapping mapping(slice);
        EXPECT_TRUE(is_all(mapping.bytes(), 0));
        fill(mapping.bytes(), 'h');
        EXPECT_EQ(daemon_.stats().user_used, kBystander + slice.grant.bytes);
        if (slice.grant.bytes < kRest) use_the_rest(daemon_, kRest - slice.grant.bytes);
        EXPECT_TRUE(is_all(mapping.bytes(), 'h'));
    }
};

TEST_F(Killed, AtEverySystemCallOfAGrant) {
    unsigned delivered = 0;
    const auto calls = sweep({}, {SYS_ftruncate, SYS_sendmsg}, [&](const Fault& fault) {
        // Rebuilt in one go, the stock is 2 + 4 + 8 MiB. So the second slice needs a trim.
        use_the_rest(daemon_, kRest);
        daemon_.wait_until_filled();
        RawClient client = daemon_.connect();
        RawSlice first = must(client.acquire({.bytes = kSlice}));
        injector_.arm(fault);
        const Result<RawSlice> slice = client.acquire({.bytes = kSlice});
        // A second reply shows that the daemon has finished with the first.
        static_cast<void>(client.call<protocol::Stats>(protocol::GetStats{}));
        const Fired fired = restart_if_killed();
        must(daemon_.connect().release(first));
        if (slice) {
            expect_held(*slice);
            delivered += fired.count;
        }
        return fired;
    });
    EXPECT_GT(delivered, 0U) << "no kill came after the fds were sent";
    EXPECT_LT(delivered, calls.size()) << "no kill came before the fds were sent";
}

TEST_F(Killed, AtEverySystemCallOfAReclaimAndItsRefill) {
    sweep({}, {SYS_ftruncate, SYS_memfd_create, SYS_fallocate}, [&](const Fault& fault) {
        RawClient client = daemon_.connect();
        RawSlice slice = must(client.acquire({.bytes = kSlice}));
        fill(Mapping(slice).bytes(), 'x');
        daemon_.wait_until_filled();
        injector_.arm(fault);
        static_cast<void>(client.release(slice));
        // This one has to wait for the refill.
        const Result<RawSlice> rest = client.acquire({.bytes = kRest});
        const Fired fired = restart_if_killed();
        if (rest) expect_held(*rest);
        return fired;
    });
}

// Which calls can give each error, by their manual pages. The allocator's own calls are left out,
// since the daemon does not outlive its heap.

bool opens_an_fd(const SystemCall& call) {
    return call.is_one_of(
               {SYS_memfd_create, SYS_openat, SYS_accept4, SYS_socket, SYS_pidfd_open}) ||
           (call.data.nr == SYS_fcntl && call.data.args[1] == F_DUPFD_CLOEXEC);
}

bool writes_a_file(const SystemCall& call) {
    return call.is_one_of({SYS_fallocate, SYS_ftruncate}) ||
           (call.is_one_of({SYS_write, SYS_pwrite64}) && call.is_on_a_file());
}

bool needs_space(const SystemCall& call) {
    return writes_a_file(call) || call.data.nr == SYS_inotify_add_watch ||
           (call.data.nr == SYS_openat && (call.data.args[2] & O_CREAT) != 0);
}

bool needs_memory(const SystemCall& call) {
    return opens_an_fd(call) || needs_space(call) ||
           call.is_one_of({SYS_mlock, SYS_mlock2, SYS_sendmsg, SYS_recvmsg, SYS_fchmod}) ||
           (call.data.nr == SYS_fcntl && call.data.args[1] == F_OFD_SETLK) ||
           (call.data.nr == SYS_read && call.is_on_a_file()) ||
           (call.data.nr == SYS_mmap && (call.data.args[3] & MAP_SHARED) != 0);
}

bool can_be_interrupted(const SystemCall& call) {
    return writes_a_file(call) || call.is_one_of({SYS_sendmsg, SYS_recvmsg, SYS_accept4,
#ifdef SYS_epoll_wait
                                                  SYS_epoll_wait,
#endif
                                                  SYS_epoll_pwait, SYS_io_uring_enter});
}

struct Refusal {
    const char* name;
    Fault fault;
    long essential_call;
};

void PrintTo(const Refusal& refusal, std::ostream* out) {
    *out << refusal.name;
}

class Refused : public Faults, public testing::WithParamInterface<Refusal> {
protected:
    // A request may fail, with a reason. What is granted must be whole.
    bool check(const Result<RawSlice>& slice, char value) {
        if (!slice) {
            EXPECT_FALSE(slice.error().message.empty());
            return false;
        }
        const Mapping mapping(*slice);
        EXPECT_TRUE(is_all(mapping.bytes(), value));
        fill(mapping.bytes(), 'w');
        return true;
    }

    // Connects, creates, publishes, opens, releases, and waits for a refill. True if all worked.
    bool workload(uint32_t timeout_ms) {
        Result<RawClient> client = RawClient::connect(daemon_.socket());
        if (!client) return false;
        Result<RawSlice> slice = client->acquire({.bytes = kSlice, .name = "data"});
        if (!check(slice, 0)) return false;
        if (!client->call<protocol::Done>(protocol::Publish{slice->grant.lease})) return false;
        client->send(protocol::Open{.name = "data", .flags = protocol::kWritable});
        if (!check(client->receive_slice(), 'w') || !client->release(*slice)) return false;
        return check(client->acquire({.bytes = kRest, .timeout_ms = timeout_ms}), 0);
    }

    // For use while faults are armed, when this question may be refused like any other.
    bool workload_is_refunded() {
        Result<RawClient> client = RawClient::connect(daemon_.socket());
        if (!client) return false;
        const auto now = client->call<protocol::Stats>(protocol::GetStats{});
        if (!now) return false;
        EXPECT_EQ(capacity_fault(*now), "");
        return now->leased == kBystander;
    }
};

TEST_P(Refused, AtEachSystemCallInTurn) {
    const size_t fds = count_plain_fds(daemon_.pid());
    sweep(GetParam().fault, {GetParam().essential_call}, [&](const Fault& fault) {
        injector_.arm(fault);
        const bool worked = workload(protocol::kWaitForever);
        const Fired fired = injector_.disarm();
        EXPECT_TRUE(worked || (fired.count > 0 && fault.error != EINTR))
            << "system call number " << fired.last_call;
        return fired;
    });
    EXPECT_EVENTUALLY(count_plain_fds(daemon_.pid()) <= fds);

    // The ledger still tells the truth.
    const Slice last = Client(daemon_).acquire(kSlice, {.timeout_ms = kLongWaitMs});
    daemon_.restart();
    EXPECT_EQ(daemon_.stats().user_used, kBystander + kSlice);
}

// The daemon may give up, for systemd to start it again, but must not forget what is stored.
TEST_P(Refused, AtEachSystemCallOfAStart) {
    SKIP_UNLESS(!kSanitized, "a sanitizer's own start cannot take the faults");
    sweep(GetParam().fault, {}, [&](const Fault& fault) {
        daemon_.stop();
        injector_.arm(fault);
        daemon_.launch();
        EXPECT_EVENTUALLY(!daemon_.process().running() || RawClient::connect(daemon_.socket()));
        const Fired fired = injector_.disarm();
        daemon_.process().signal(SIGTERM);
        const int status = daemon_.wait_for_exit();
        // 127 is the dynamic loader's.
        EXPECT_TRUE(status == 0 || (fired.count > 0 && (status == 1 || status == 127))) << status;
        daemon_.start();
        return fired;
    });
}

TEST_P(Refused, AtManySystemCallsInARow) {
    for (unsigned skip = 0; skip < 20 && !HasFailure(); ++skip) {
        SCOPED_TRACE(skip);
        Fault fault = GetParam().fault;
        fault.skip = skip;
        fault.count = 6;
        injector_.arm(fault);
        ASSERT_TRUE(wait_until([&] {
            workload(20);
            EXPECT_EVENTUALLY(workload_is_refunded());
            return injector_.fired().count == fault.count;
        }));
        expect_recovery();
    }
    EXPECT_TRUE(workload(protocol::kWaitForever));
}

INSTANTIATE_TEST_SUITE_P(
    With, Refused,
    testing::Values(Refusal{"ENOMEM", {ENOMEM, needs_memory}, SYS_mmap},
                    Refusal{"ENOSPC", {ENOSPC, needs_space}, SYS_fallocate},
                    Refusal{"EINTR", {EINTR, can_be_interrupted}, SYS_fallocate},
                    Refusal{"EMFILE", {EMFILE, opens_an_fd}, SYS_memfd_create}),
    testing::PrintToStringParamName());

TEST_F(Faults, BytesThatCannotBeAllocatedAreMissingUntilTheyCan) {
    RawClient client = daemon_.connect();
    RawSlice all = must(client.acquire({.bytes = kRest}));
    injector_.arm(at_every_fallocate(ENOSPC));
    must(client.release(all));
    daemon_.wait_for([](const protocol::Stats& now) { return now.missing > 0; });
    EXPECT_EQ(error_of(client.acquire({.bytes = kRest})), ENOSPC);
    EXPECT_EQ(client.stats().user_used, kBystander);
    EXPECT_GT(injector_.disarm().count, 0U);
    expect_recovery();
}

TEST_F(Faults, DaemonAtItsRealFdLimitKeepsItsClientsAndRecovers) {
    RawClient client = daemon_.connect();
    RawSlice named = must(client.acquire({.bytes = kHugePage, .name = "data"}));
    rlimit normal{};
    ASSERT_EQ(::prlimit(daemon_.pid(), RLIMIT_NOFILE, nullptr, &normal), 0);
    const rlimit none{3, normal.rlim_max};
    ASSERT_EQ(::prlimit(daemon_.pid(), RLIMIT_NOFILE, &none, nullptr), 0);

    RawClient late = must(RawClient::connect_without_hello(daemon_.socket()));
    late.send(protocol::Hello{});
    // EMFILE would say that the client is out of fds.
    EXPECT_EQ(error_of(client.acquire({.bytes = kHugePage, .name = "data"})), ENOMEM);
    EXPECT_TRUE(must(client.release(named)));
    EXPECT_EQ(capacity_fault(client.stats()), "");

    ASSERT_EQ(::prlimit(daemon_.pid(), RLIMIT_NOFILE, &normal, nullptr), 0);
    EXPECT_TRUE(late.has_input(kPatience)) << "neither served nor turned away";
    expect_recovery();
    EXPECT_EQ(error_of(client.acquire({.bytes = kSlice})), 0);
}

}  // namespace
}  // namespace pinmem::test::fault_tests
