// What one user cannot do to another: pass for the host's root, read its names in a file, falsify a
// count, or hold up its connections.
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <filesystem>

#include "common/files.hpp"
#include "protocol/transport.hpp"
#include "tests/integration/clients.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test::isolation_tests {
namespace {

void drop_capabilities() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> none{};
    must_call(::syscall(SYS_capset, &header, none.data()), "capset");
}

// Nobody has a persistent slice that only it may read.
class Isolation : public testing::Test {
protected:
    static constexpr pinmem_open_options kTheirs{.flags = PINMEM_OTHER_OWNER, .owner = 65534};
    static constexpr pinmem_remove_options kRemoveTheirs{.flags = PINMEM_OTHER_OWNER,
                                                         .owner = 65534};

    void SetUp() override {
        SKIP_UNLESS_ADMIN();
        const auto publish = [&] {
            must(Client(daemon_)
                     .acquire(kMiB, {.flags = PINMEM_PERSIST, .name = "secret-name"})
                     .publish("secret-metadata"));
        };
        ASSERT_EQ(in_child(publish, kNobody), 0);
    }

    void expect_no_power() const {
        const Client root(daemon_);
        EXPECT_EQ(root.stats().uid, 0U);
        EXPECT_TRUE(root.list().empty());
        EXPECT_CONTAINS(message_of(root.open("secret-name", kTheirs)), "CAP_SYS_ADMIN");
        EXPECT_EQ(error_of(root.remove("secret-name", kRemoveTheirs)), EPERM);
    }

    Daemon daemon_{{.config = pool_toml("16M")}};
};

TEST_F(Isolation, RootWithoutCapabilitiesIsAnOrdinaryUser) {
    EXPECT_EQ(in_child([&] {
                  drop_capabilities();
                  expect_no_power();
              }),
              0);
}

TEST_F(Isolation, RootInAnotherPidOrUserNamespaceIsAnOrdinaryUser) {
    SKIP_UNLESS(!kSanitized, "a sanitizer's thread keeps it out of a user namespace");
    for (const int kind : {CLONE_NEWPID, CLONE_NEWUSER}) {
        EXPECT_EQ(in_child([&] {
                      must_call(::unshare(kind), "unshare");
                      if (kind == CLONE_NEWUSER) must(write_file("/proc/self/uid_map", "0 0 1"));
                      // Only a child is in a new pid namespace. It has no parent there, which Child
                      // checks.
                      const pid_t child = ::fork();
                      if (child == 0) {
                          expect_no_power();
                          ::_exit(HasFailure() ? 1 : 0);
                      }
                      int status = -1;
                      ::waitpid(child, &status, 0);
                      EXPECT_EQ(status, 0);
                  }),
                  0)
            << kind;
    }
}

TEST_F(Isolation, EveryUseOfTheAdministratorsPowerIsLogged) {
    const Client root(daemon_);
    const Slice own = root.acquire(kMiB, {.name = "own"});
    must(root.remove("own"));
    EXPECT_EQ(root.list().size(), 1U);
    // More than a throttled line would show.
    for (int i = 0; i < 12; ++i) must(root.open("secret-name", kTheirs));
    must(root.remove("secret-name", kRemoveTheirs));
    ASSERT_TRUE(daemon_.wait_for_log("removed \"secret-name\" of uid 65534"));
    const std::string log = daemon_.log();
    EXPECT_CONTAINS(log, "listed 1 names of others");
    size_t uses = 0;
    for (size_t at = 0; (at = log.find("as an administrator", at + 1)) != std::string::npos;)
        ++uses;
    EXPECT_EQ(uses, 14U);
}

using StateDirectory = Isolation;

bool shows_a_secret(const std::string& directory) {
    return std::ranges::any_of(
        std::filesystem::recursive_directory_iterator(directory), [](const auto& entry) {
            return entry.is_regular_file() && contains(must(read_file(entry.path())), "secret-");
        });
}

TEST_F(StateDirectory, KeepsNamesOutOfTheSocketsDirectory) {
    EXPECT_FALSE(shows_a_secret(daemon_.dir().path()));
    EXPECT_TRUE(shows_a_secret(daemon_.dir().path() + ".state"));
}

TEST_F(StateDirectory, TakesOverALedgerFromBesideTheSocket) {
    const Slice held = Client(daemon_).acquire_filled(4 * kMiB, 'a');
    daemon_.kill();
    const std::string ledger = must(read_file(daemon_.ledger()));
    for (const char* name : {".ledger", ".ledger.new", ".ledger.rejected"}) {
        put_file(daemon_.socket() + name, ledger);
    }
    std::filesystem::remove_all(daemon_.dir().path() + ".state");
    for (int start = 0; start < 2; ++start) {
        start == 0 ? daemon_.start() : daemon_.restart();
        EXPECT_EQ(daemon_.stats().user_used, 4 * kMiB);
        EXPECT_FALSE(shows_a_secret(daemon_.dir().path()));
    }
    EXPECT_TRUE(exists(daemon_.ledger() + ".rejected"));
    EXPECT_TRUE(is_all(held.bytes(), 'a'));
}

TEST_F(StateDirectory, ThatSomebodyElseMadeIsNotUsedAndThatIsSaid) {
    daemon_.stop();
    const std::string state = daemon_.dir().path() + ".state";
    std::filesystem::remove(daemon_.ledger());
    must_call(::chown(state.c_str(), kNobody.uid, kNobody.gid), "chown");
    daemon_.start();
    EXPECT_TRUE(daemon_.wait_for_log("the ledger stays in"));
    EXPECT_TRUE(std::filesystem::is_empty(state));
}

TEST(PeerIdentity, IsNotThatOfAProcessWhichTookOverThePid) {
    SKIP_UNLESS_ADMIN();
    SKIP_UNLESS(!kSanitized, "a sanitizer's runtime does not know clone3");
    const Daemon daemon({.config = pool_toml("4M")});
    const Fd socket(::socket(AF_UNIX, SOCK_SEQPACKET, 0));
    daemon.process().suspend();
    Child connector([&](Link&) {
        const sockaddr_un address = must(protocol::socket_address(daemon.socket()));
        must_call(
            ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
            "connect");
    });
    ASSERT_EQ(connector.wait(), 0);
    int pidfd = -1;
    socklen_t size = sizeof(pidfd);
    const bool known =
        ::getsockopt(socket.get(), SOL_SOCKET, 77, &pidfd, &size) == 0 || errno != ENOPROTOOPT;
    const Fd owned(pidfd);
    SKIP_UNLESS(known, "the kernel has no SO_PEERPIDFD");

    pid_t pid = connector.pid();
    clone_args arguments{
        .exit_signal = SIGCHLD, .set_tid = reinterpret_cast<uintptr_t>(&pid), .set_tid_size = 1};
    if (must_call(::syscall(SYS_clone3, &arguments, sizeof(arguments)), "clone3") == 0) {
        for (;;) ::pause();
    }
    protocol::send_packet(socket.get(), protocol::encode(1, protocol::Hello{}), {}, 0);
    daemon.process().signal(SIGCONT);
    std::array<char, 256> reply{};
    const ssize_t count = ::recv(socket.get(), reply.data(), reply.size(), 0);
    ::kill(pid, SIGKILL);
    ::waitpid(pid, nullptr, 0);
    EXPECT_CONTAINS(std::string(reply.data(), std::max<ssize_t>(count, 0)), "is gone");
}

TEST(Holders, AreNotChangedByTheLocksThatAReaderTakes) {
    const Daemon daemon({.config = pool_toml("4M")});
    const Client client(daemon);
    const auto holders = [&] { return client.list().at(0).info.holders; };
    Child other([&](Link& parent) {
        parent.meet();
        const Slice slice = must(Client(daemon).open("data"));
        parent.meet_and_stay();
    });
    Slice created = client.acquire(kMiB, {.name = "data"});
    must(created.publish());
    RawClient reader = daemon.connect();
    reader.send(protocol::Open{"data"});
    const RawSlice read = must(reader.receive_slice());
    const auto lock = [&](off_t start, off_t length) {
        const struct flock range { .l_type = F_RDLCK, .l_start = start, .l_len = length };
        must_call(::fcntl(read.fds.at(0).get(), F_OFD_SETLK, &range), "fcntl");
    };
    for (off_t at = 2; at < 100; at += 2) lock(at, 1);
    EXPECT_EQ(holders(), 2U);
    lock(0, 0);
    other.meet();
    other.meet();
    EXPECT_EQ(holders(), 3U);
    other.kill();
    EXPECT_EQ(holders(), 2U);
    created.release();
    EXPECT_EQ(holders(), 1U);
}

TEST(NameService, ThatHangsHoldsUpNoConnection) {
    SKIP_UNLESS_ADMIN();
    const TempDir dir;
    const std::string passwd = dir / "passwd";
    must_call(::mkfifo(passwd.c_str(), 0644), "mkfifo");
    Daemon daemon(
        {.config = pool_toml("4M"), .before_exec = [&] {
             must_call(::unshare(CLONE_NEWNS), "unshare");
             must_call(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount");
             must_call(::mount(passwd.c_str(), "/etc/passwd", nullptr, MS_BIND, nullptr), "mount");
         }});
    // If each waited for a name, the last would exceed any test's patience.
    std::vector<RawClient> clients;
    for (int i = 0; i < 500; ++i) {
        clients.push_back(must(RawClient::connect_without_hello(daemon.socket())));
    }
    for (int i = 0; i < 400; ++i) daemon.connect();
    EXPECT_EQ(in_child([&] { Client(daemon).acquire(kMiB); }, kNobody), 0);

    daemon.process().signal(SIGTERM);
    EXPECT_TRUE(wait_until([&] {
        const Fd writer(::open(passwd.c_str(), O_RDWR | O_NONBLOCK));  // which ends a look-up
        return !daemon.process().running();
    }));
}

// A TCP socket whose last close blocks until the other end, which is added to `peers`, is closed.
Fd lingering_socket(std::vector<Fd>& peers) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof(address);
    const int listener = peers.emplace_back(::socket(AF_INET, SOCK_STREAM, 0)).get();
    Fd socket(::socket(AF_INET, SOCK_STREAM, 0));
    must_call(::bind(listener, generic, size) | ::listen(listener, 1) |
                  ::getsockname(listener, generic, &size),
              "listen");
    must_call(::connect(socket.get(), generic, size), "connect");
    const std::string filler(64 * kKiB, 'x');
    while (::send(socket.get(), filler.data(), filler.size(), MSG_DONTWAIT) > 0) {
    }
    const linger long_time{1, 600};
    must_call(::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &long_time, sizeof(long_time)),
              "linger");
    return socket;
}

TEST(BlockedCloses, OfOneUserStallNobodyElsesReclaim) {
    SKIP_UNLESS_ROOT();
    SKIP_UNLESS(Fd(::socket(AF_INET, SOCK_STREAM, 0)), "needs a kernel with TCP");
    const Daemon daemon({.config = pool_toml("4M")});
    daemon.process().suspend();  // so that its close is the last
    Child blocker(kNobody, [&](Link& parent) {
        std::vector<Fd> peers;
        for (int i = 0; i < 12; ++i) {
            RawClient client = must(RawClient::connect_without_hello(daemon.socket()));
            client.send_bytes("x", std::array{lingering_socket(peers).get()});
        }
        parent.meet_and_stay();
    });
    blocker.meet();
    daemon.process().signal(SIGCONT);
    ASSERT_TRUE(daemon.wait_for_log("takes no fds"));

    // The only description of this lease is one that the daemon has to close.
    RawClient client = daemon.connect();
    RawSlice slice = must(client.acquire({.bytes = 4 * kMiB}));
    client.send_bytes("x", std::array{slice.fds.at(0).get()});
    slice.fds.clear();
    EXPECT_EQ(reason_for_disconnect(client), EPROTO);
    daemon.wait_until_idle();
}

}  // namespace
}  // namespace pinmem::test::isolation_tests
