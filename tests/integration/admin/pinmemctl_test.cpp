// pinmemctl's views and metrics, and its command line.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#include <climits>
#include <sstream>

#include "common/files.hpp"
#include "tests/integration/admin/node.hpp"
#include "tests/integration/admin/terminal.hpp"
#include "tests/integration/clients.hpp"
#include "tests/integration/injector.hpp"

namespace pinmem::test {
namespace {

// The first words of the lines under a heading of --help.
std::vector<std::string> help_entries(std::vector<std::string> words, const std::string& heading) {
    words.insert(words.begin(), pinmemctl_path());
    words.emplace_back("--help");
    std::istringstream help(run(words).out);
    std::vector<std::string> entries;
    std::string line;
    while (std::getline(help, line) && line != heading) continue;
    while (std::getline(help, line) && line.starts_with("  ")) {
        if (line[2] != ' ') entries.push_back(line.substr(2, line.find(' ', 2) - 2));
    }
    return entries;
}

TEST(Views, ShowWhoHoldsWhat) {
    const Node node(small_pool() + "[quota.default]\nuser = '50%'\n");
    EXPECT_EQ(node.ok({"list"}), "No slices are out.\n");
    EXPECT_EQ(jq(".", node.ok({"list", "--json"})), "[]");
    RawClient client = node.daemon.connect();
    const RawSlice slice = must(client.acquire({.bytes = 8 * kMiB}));
    node.daemon.wait_until_filled();

    EXPECT_CONTAINS(node.ok({"status"}),
                    "2M-node0  shmem     32M      8M    24M  [#####---------------] 25%\n");
    EXPECT_CONTAINS(node.ctl({}).out, "1 grant;");
    EXPECT_CONTAINS(node.ok({"quota"}), "16M    8M        0    8M        0  [#####     ]  file");
    for (const char* what : {"slices", "clients"}) {
        EXPECT_CONTAINS(node.ok({"list", what}), concat(::getpid(), "  "));
    }
    EXPECT_EQ(jq("[.leased_bytes, .pools[0].name]", node.ok({"--json", "status"})),
              R"([8388608,"2M-node0"])");
    EXPECT_EQ(jq(".[0] | [.used_bytes, .limit_bytes]", node.ok({"list", "clients", "--json"})),
              "[8388608,16777216]");
    EXPECT_EQ(jq(".clients[0].pid", node.ok({"top", "--json", "--count", "2", "--interval", "0"})),
              concat(::getpid(), "\n", ::getpid()));
}

TEST(Views, TopFollowsTheDaemonAndLeavesTheTerminalAsItWas) {
    const Node node;
    Terminal terminal;
    SKIP_UNLESS(terminal.fd() >= 0, "needs a pseudo-terminal");
    Program top({pinmemctl_path(), "top", "--interval", "100ms"},
                {.env = node.daemon.client_env(), .before_exec = [&] {
                     ::dup2(terminal.fd(), STDIN_FILENO);
                     ::dup2(terminal.fd(), STDOUT_FILENO);
                 }});
    ASSERT_EVENTUALLY(terminal.shows("No clients."));
    const RawSlice slice = must(node.daemon.connect().acquire({.bytes = 16 * kMiB}));
    ASSERT_EVENTUALLY(terminal.shows("] 50%"));
    terminal.type('q');
    EXPECT_EVENTUALLY(terminal.shows("\033[?1049l"));
    EXPECT_EQ(top.wait(), 0);
    termios modes{};
    must_call(::tcgetattr(terminal.fd(), &modes), "tcgetattr");
    EXPECT_NE(modes.c_lflag & ECHO, 0U);
}

TEST(Views, StatusShowsHowFarARefillIs) {
    SKIP_UNLESS(Injector::is_available(), "needs seccomp's user notification");
    Injector injector;
    const Node node(small_pool("8M"), {.before_exec = injector.hook()});
    RawClient client = node.daemon.connect();
    RawSlice slice = must(client.acquire({.bytes = 2 * kMiB}));
    node.daemon.wait_until_filled();
    // The daemon repeats an interrupted call, so this holds the refill up.
    injector.arm(at_every_fallocate(EINTR));
    must(client.release(slice));
    EXPECT_CONTAINS(node.ok({"status"}), "refilling, 75% done, 2 MiB to go");
    injector.disarm();
    node.daemon.wait_until_idle();
    EXPECT_FALSE(contains(node.ok({"status"}), "to go"));
}

TEST(Views, AHostileProcessNameStaysText) {
    const Node node(small_pool() + "[quota.default]\nprocess = '2M'\n");
    Child child([&](Link& parent) {
        ::prctl(PR_SET_NAME, kHostileName);
        RawClient client = node.daemon.connect();
        const RawSlice slice = must(client.acquire({.bytes = 2 * kMiB}));
        EXPECT_FALSE(client.acquire({.bytes = 2 * kMiB}));
        parent.meet_and_stay();
    });
    child.meet();

    EXPECT_EQ(node.bus.list("ListClients").at(0)["Command"].text, kHostileNameAsText);
    EXPECT_EQ(jq(".[0].command", node.ok({"list", "--json"})), kHostileNameAsText);
    EXPECT_TRUE(node.daemon.wait_for_log(kHostileNameAsText));
    for (const std::string& text : {node.ok({"list"}), node.ok({"list", "clients"}),
                                    node.ok({"top", "--count", "1"}), node.daemon.log()}) {
        EXPECT_CONTAINS(text, kHostileNameAsText);
        EXPECT_EQ(text.find_first_of("\x1b\xff"), std::string::npos);
    }
    const std::string metrics = node.ok({"metrics"});
    EXPECT_FALSE(contains(metrics, "[2J") || contains(metrics, "kind=\"process\"")) << metrics;
}

TEST(Metrics, CountWhatHappened) {
    const Node node(small_pool() + "[quota.default]\nuser = '8M'\n");
    RawClient client = node.daemon.connect();
    const RawSlice slice = must(client.acquire({.bytes = 6 * kMiB}));
    ASSERT_FALSE(client.acquire({.bytes = 6 * kMiB}));
    const std::string text = node.ok({"metrics"});
    for (const char* line :
         {"pinmem_up 1", R"(pinmem_pool_bytes{pool="2M-node0",node="0",state="leased"} 6291456)",
          R"(pinmem_refusals_total{reason="quota"} 1)", "pinmem_fallback_grants_total 1",
          R"(pinmem_hand_out_seconds_bucket{le="+Inf"} 1)", "pinmem_hand_out_seconds_count 1"}) {
        EXPECT_CONTAINS(text, concat("\n", line, "\n"));
    }
    EXPECT_EQ(
        jq(R"([.[] | select(.labels.kind == "user") | .value])", node.ok({"metrics", "--json"})),
        "[6291456,6291456,8388608,1]");
}

TEST(Metrics, CountWaitsAndTheOtherRefusals) {
    const Node node;
    RawClient holder = node.daemon.connect();
    RawSlice all = must(holder.acquire({.bytes = 32 * kMiB}));
    RawClient waiter = node.daemon.connect();
    ASSERT_FALSE(waiter.acquire({.bytes = 2 * kMiB}));
    for (int i = 0; i < 2; ++i) ASSERT_FALSE(waiter.acquire({.bytes = 2 * kMiB, .timeout_ms = 1}));
    waiter.send(protocol::Acquire{.bytes = 6 * kMiB, .timeout_ms = protocol::kWaitForever});
    EXPECT_EVENTUALLY(contains(node.ok({"list", "clients"}), " 1 (6M) "));
    must(holder.release(all));
    must(waiter.receive_slice());

    EXPECT_GT(node.bus.property("WaitSumUSec").number, 0U);
    const std::string text = node.ok({"metrics"});
    for (const char* line : {R"(pinmem_refusals_total{reason="space"} 1)",
                             R"(pinmem_refusals_total{reason="timeout"} 2)",
                             "pinmem_wait_seconds_count 1", "pinmem_remote_grants_total 0"}) {
        EXPECT_CONTAINS(text, concat("\n", line, "\n"));
    }
}

TEST(Metrics, CountIdleEvictableBytesAndEvictions) {
    const Node node;
    const Client client(node.daemon);
    for (const char* name : {"first", "second"}) {
        must(client.acquire(20 * kMiB, {.flags = PINMEM_EVICTABLE, .name = name}).publish());
    }
    const std::string text = node.ok({"metrics"});
    EXPECT_CONTAINS(text, "\npinmem_evictions_total 1\n");
    EXPECT_CONTAINS(text, R"(pinmem_pool_evictable_bytes{pool="2M-node0",node="0"} 20971520)");
    EXPECT_CONTAINS(node.ok({"status"}), "20 MiB idle and evictable");
    EXPECT_CONTAINS(node.ok({"list", "names"}), " evictable");
}

TEST(Metrics, PassPromtoolWithOddLabels) {
    SKIP_UNLESS(has_program("promtool"), "needs promtool");
    const Node node(small_pool() + "[quota.cgroup]\n'/a\"b\\x2d{c}é' = '2M'\n");
    const std::string text = node.ok({"metrics"});
    EXPECT_CONTAINS(text, R"(name="/a\"b\\x2d{c}é"} 2097152)");
    const Output checked = run({"promtool", "check", "metrics"}, {.input = text});
    EXPECT_EQ(checked.status, 0) << checked.err;
}

TEST(Metrics, TheFileIsReplacedAndSaysWhenTheDaemonIsDown) {
    Node node;
    const std::string path = node.daemon.dir() / "pinmem.prom";
    EXPECT_EQ(node.ok({"metrics", "--output", path}), "");
    const Fd old(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    node.daemon.stop();
    node.ok({"metrics", "--output", path});
    EXPECT_TRUE(must(read_file(path)).ends_with("gauge\npinmem_up 0\n"));
    EXPECT_CONTAINS(must(read_file(concat("/proc/self/fd/", old.get()))), "pinmem_up 1");
    struct stat status {};
    must_call(::stat(path.c_str(), &status), "stat");
    EXPECT_EQ(status.st_mode & 0777U, 0644U);
    EXPECT_EQ(node.ctl({"metrics"}).status, 3);
    EXPECT_EQ(node.ctl({"metrics", "--output", path + "/x"}).status, 1);
}

TEST(CommandLine, TheExitStatusSaysWhatWentWrong) {
    Node node;
    for (const std::vector<std::string>& words :
         std::vector<std::vector<std::string>>{{"stauts"},
                                               {"quota", "set", "user"},
                                               {"cuda", "maybe"},
                                               {"top", "--count", "many"},
                                               {"pool", "resize", "a", "b", "c"},
                                               {"status", "--timeout", "1,5"}}) {
        EXPECT_EQ(node.ctl(words).status, 2) << words[0];
    }
    const auto fill_disk = [] { ::dup2(::open("/dev/full", O_WRONLY | O_CLOEXEC), STDOUT_FILENO); };
    EXPECT_EQ(node.ctl({"config"}, {.before_exec = fill_disk}).status, 1);

    node.daemon.process().suspend();
    const Output stuck = node.ctl({"reload", "--timeout", "200ms"});
    EXPECT_EQ(stuck.status, 3);
    EXPECT_CONTAINS(stuck.err, "pinmemctl: ");
    node.daemon.process().signal(SIGCONT);
    node.daemon.stop();
    const Output down = node.ctl({"status", "--json"});
    EXPECT_EQ(down.status, 3);
    EXPECT_CONTAINS(jq(".error", down.out), "systemctl start pinmemd");
}

TEST(CommandLine, ASizeIsSpeltAsInTheConfiguration) {
    const Node node;
    for (const char* size : {"1T", "1Ti", "1 TiB", "1tb"}) {
        EXPECT_CONTAINS(node.ctl({"bench", "--size", size}).err, "asked for 1 TiB") << size;
    }
    for (const auto& [size, cause] : {std::pair{"1,5G", "is ambiguous"},
                                      {"1e3", "unknown unit"},
                                      {"25%", "is not a size"},
                                      {"abc", R"(like "512M" or "1.5G")"},
                                      {"2000P", "is too large"},
                                      {"99999P", "is too large"},
                                      {"unlimited", "is not a size"}}) {
        const Output refused = node.ctl({"bench", "--size", size});
        EXPECT_EQ(refused.status, 2) << size;
        EXPECT_CONTAINS(refused.err, cause);
        EXPECT_FALSE(contains(refused.err, "\"unlimited\")")) << refused.err;
    }
}

TEST(CommandLine, NoErrorRepeatsAHugeArgumentWhole) {
    const Node node;
    const std::string file = node.daemon.config_path();
    const std::string huge(100'000, 'x');
    for (const std::vector<std::string>& words :
         std::vector<std::vector<std::string>>{{huge},
                                               {"--" + huge},
                                               {"--timeout=" + huge},
                                               {"list", huge},
                                               {"top", "--count", huge},
                                               {"bench", "--size", huge},
                                               {"metrics", "--output", huge},
                                               {"load", huge},
                                               {"load", file, "--mode", huge},
                                               {"load", file, "--name", huge},
                                               {"rm", huge},
                                               {"rm", "a", "--owner=" + huge},
                                               {"revoke", "slice", "\xff" + huge},
                                               {"quota", "set", huge, huge, huge},
                                               {"guarantee", "unset", "user", huge},
                                               {"tenant", "add", huge, "--quota", huge}}) {
        const Output refused = node.ctl(words);
        EXPECT_NE(refused.status, 0) << quote(words[0]);
        EXPECT_LT(refused.err.size(), 1000U) << quote(refused.err);
    }
    const Output json = node.ctl({"--json", "rm", huge});
    EXPECT_LT(json.out.size(), 1000U);
    EXPECT_CONTAINS(json.out, "x...\\\" (see `pinmemctl list names`");
}

TEST(CommandLine, TheManPageHasEveryCommandAndOption) {
    const std::string page = must(read_file(locate("PINMEM_TEST_MAN", "docs/man/pinmemctl.1.scd")));
    const std::vector<std::string> commands = help_entries({}, "Subcommands:");
    ASSERT_GT(commands.size(), 10U);
    for (const std::string& command : commands) {
        EXPECT_TRUE(contains(page, concat("\n*", command, "*"))) << command;
        for (const std::string& second : help_entries({command}, "Subcommands:")) {
            EXPECT_TRUE(contains(page, concat("\n*", command, " ", second, "*"))) << second;
        }
        for (const std::string& option : help_entries({command}, "Options:")) {
            EXPECT_TRUE(option == "-h,--help" || contains(page, concat("*", option, "*")))
                << option;
        }
    }
}

TEST(CommandLine, BashCompletesCommandsOptionsAndNames) {
    const Node node;
    put_file(node.daemon.dir() / "data", "x");
    node.ok({"load", node.daemon.dir() / "data", "--name", "a $(b)"});
    const auto complete = [&](const std::vector<std::string>& words) {
        std::vector<std::string> argv = {
            "bash", "-c",
            R"(. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
               _pinmemctl "$1" "${@: -1}" "${@: -2:1}"; echo -n "${COMPREPLY[*]}")",
            locate("PINMEM_TEST_COMPLETION", "tools/pinmemctl/completion.bash"), pinmemctl_path()};
        argv.insert(argv.end(), words.begin(), words.end());
        return run(argv, {.env = node.daemon.client_env()}).out;
    };
    EXPECT_EQ(complete({"re"}), "revoke reload");
    EXPECT_EQ(complete({"--timeout", "5", "quota", ""}), "set unset");
    EXPECT_EQ(complete({"quota", "set", "user", "nob"}), "nobody");
    EXPECT_EQ(complete({"pool", "resize", ""}), "2M-node0");
    EXPECT_EQ(complete({"load", "file", "--re"}), "--replace");
    EXPECT_EQ(complete({"run", "--re"}), "--report");
    EXPECT_CONTAINS(complete({"run", "--", "bas"}), "bash");
    EXPECT_EQ(complete({"run", "--", "ls", "--re"}), "");
    node.ok({"tenant", "add", "web", "--quota", "2M"});
    EXPECT_EQ(complete({"tenant", ""}), "list add remove");
    EXPECT_EQ(complete({"tenant", "add", "--quota", "2M", "db", "--h"}), "--help --host-names");
    EXPECT_EQ(complete({"tenant", "remove", ""}), "web");
    EXPECT_EQ(complete({"revoke", "t"}), "tenant");
    EXPECT_EQ(complete({"guarantee", "set", "tenant", ""}), "web");
    EXPECT_EQ(complete({"rm", ""}), R"(a\ \$\(b\))");
}

}  // namespace
}  // namespace pinmem::test
