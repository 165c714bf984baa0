// What `pinmemctl doctor` finds on healthy and on faulty nodes.
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/files.hpp"
#include "tests/integration/admin/node.hpp"
#include "tests/integration/clients.hpp"
#include "tests/integration/injector.hpp"
#include "tests/support/drivers/control.hpp"

namespace pinmem::test {
namespace {

// "VERDICT" or "VERDICT: REMEDY" for each finding of a check.
std::string finding(const Output& doctor, const std::string& check) {
    return jq(concat(R"(.checks[] | select(.check == ")", check,
                     R"(") | [.verdict, .remedy // empty] | join(": "))"),
              doctor.out);
}

TEST(Doctor, PassesAHealthyNodeAndGivesItsSlurmLines) {
    SKIP_UNLESS_HUGEPAGES();
    const Node node(pool_toml("16M"));
    const Output doctor = node.ctl({"doctor", "--json"});
    EXPECT_EQ(doctor.status, 0);
    for (const char* check : {"bus", "hugepages", "socket", "hand-out"}) {
        EXPECT_EQ(finding(doctor, check), "ok") << check;
    }
    EXPECT_EQ(node.bus.property("Grants").number, finding(doctor, "gpu") == "ok" ? 2U : 1U);
    const std::string text = node.ok({"doctor"});
    EXPECT_CONTAINS(text, "Name=pinmem Count=16M Flags=CountOnly\n");
    EXPECT_CONTAINS(text, "Gres=pinmem:16M MemSpecLimit=16\n");
}

TEST(Doctor, WarnsOfWhatIsSecondBest) {
    SKIP_UNLESS_ROOT();
    const auto lower_limits = [] {
        set_limit(RLIMIT_MEMLOCK, 0);
        set_limit(RLIMIT_NOFILE, 512);
    };
    const Node node(small_pool(), {.user = kNobody, .before_exec = lower_limits});
    const RawSlice slice = must(node.daemon.connect().acquire({.bytes = 4 * kMiB}));
    node.ok({"quota", "set", "user", "root", "2M"});
    const Output doctor = node.ctl({"doctor", "--json"});
    EXPECT_EQ(doctor.status, 0);
    const std::pair<const char*, const char*> remedies[] = {
        {"hugepages", "warning: set backing"},  {"limits", "warning: set LimitMEMLOCK"},
        {"limits", "warning: set LimitNOFILE"}, {"restart", "FileDescriptorStoreMax"},
        {"quotas", "pinmemctl quota set"},      {"hand-out", "warning: "}};
    for (const auto& [check, remedy] : remedies) EXPECT_CONTAINS(finding(doctor, check), remedy);
}

TEST(Doctor, WarnsOfAQuotaThatAllowsNoPage) {
    const Node node(small_pool() + "[quota.user]\n65534 = 16\n");
    EXPECT_CONTAINS(finding(node.ctl({"doctor", "--json"}), "quotas"), "warning: raise it to 2M");
    EXPECT_CONTAINS(node.ok({"quota", "set", "user", "65534", "16K"}), "16 KiB, which is less");
    EXPECT_CONTAINS(node.ok({"quota", "set", "user", "65534", "2M"}), "is now 2M.");
    EXPECT_FALSE(contains(node.ok({"doctor"}), "less than a page"));

    const RawClient client = node.daemon.connect();
    node.ok({"quota", "set", "process", "default", "1M"});
    EXPECT_EQ(
        jq(R"([.. | strings | select(test("less than a page"))] | join("; "))",
           node.ctl({"doctor", "--json"}).out),
        "the limit of process default is 1 MiB, which is less than a page and allows nothing");
}

TEST(Doctor, TransparentHugepagesThatRunOutAreNoSilentFallback) {
    SKIP_UNLESS(Injector::is_available(), "needs seccomp's user notification");
    Injector injector;
    const Node node(pool_toml("8M"), {.user = is_root() ? std::optional(kNobody) : std::nullopt,
                                      .before_exec = injector.hook()});
    const auto pool = [&] { return node.bus.list("ListPools").at(0); };
    SKIP_UNLESS(pool()["Backing"].text == "thp", "needs a pool of transparent hugepages");
    RawClient client = node.daemon.connect();
    RawSlice slice = must(client.acquire({.bytes = 8 * kMiB}));
    constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack
    injector.arm({.error = ENOMEM,
                  .applies =
                      [](const SystemCall& call) {
                          return call.data.nr == SYS_madvise && call.data.args[2] == kCollapse;
                      },
                  .count = UINT_MAX});
    must(client.release(slice));
    node.daemon.wait_until_idle();
    EXPECT_CONTAINS(pool()["Fallback"].text, "8 MiB has small pages");
    EXPECT_CONTAINS(node.ok({"doctor"}), "8 MiB has small pages");
    EXPECT_TRUE(node.daemon.wait_for_log("small pages instead"));
}

TEST(Doctor, WarnsOfEpollOnlyAsAFallback) {
    const auto forbid = [] { forbid_system_call(SYS_io_uring_setup, EPERM); };
    Node node(small_pool() + "[daemon]\nevent_loop = 'auto'\n", {.before_exec = forbid});
    const Output doctor = node.ctl({"doctor", "--json"});
    EXPECT_EQ(doctor.status, 0);
    EXPECT_CONTAINS(finding(doctor, "io_uring"), "warning: allow io_uring");
    EXPECT_CONTAINS(doctor.out, errno_text(EPERM));
    EXPECT_CONTAINS(node.ok({"status"}), "Event loop  epoll (");
    EXPECT_CONTAINS(node.ok({"metrics"}), "\npinmem_event_loop_fallback 1\n");

    node.daemon.write_config(small_pool() + "[daemon]\nevent_loop = 'epoll'\n");
    node.daemon.restart();
    EXPECT_EQ(finding(node.ctl({"doctor", "--json"}), "io_uring"), "ok");
}

TEST(Doctor, SomeMissingBytesAreAWarningAndAllOfThemAFault) {
    SKIP_UNLESS(Injector::is_available(), "needs seccomp's user notification");
    Injector injector;
    const Node node(small_pool("8M"), {.before_exec = injector.hook()});
    RawClient client = node.daemon.connect();
    RawSlice first = must(client.acquire({.bytes = 2 * kMiB}));
    RawSlice rest = must(client.acquire({.bytes = 6 * kMiB}));
    injector.arm(at_every_fallocate(ENOSPC));
    // Each retry counts the bytes as refilling for a moment.
    Output doctor;
    const auto reports = [&](std::string_view part) {
        doctor = node.ctl({"doctor", "--json"});
        return contains(doctor.out, part);
    };

    must(client.release(first));
    ASSERT_EVENTUALLY(reports("2M-node0: 2 MiB is missing"));
    EXPECT_CONTAINS(finding(doctor, "hugepages"), "warning: if this lasts");
    EXPECT_EQ(doctor.status, 0) << doctor.out;
    must(client.release(rest));
    ASSERT_EVENTUALLY(reports("2M-node0: 8 MiB is missing"));
    EXPECT_CONTAINS(finding(doctor, "hugepages"), "fault: if this lasts");
    EXPECT_EQ(doctor.status, 1);

    injector.disarm();
    node.daemon.wait_until_idle();
    EXPECT_FALSE(reports("is missing")) << doctor.out;
}

TEST(Doctor, ALedgerThatCannotBeWrittenIsAFaultUntilItCan) {
    Node node(small_pool(), {.start = DaemonOptions::Start::kLater});
    const std::string draft = node.daemon.ledger() + ".new";
    must_call(::mkdir(draft.substr(0, draft.rfind('/')).c_str(), 0700), "mkdir");
    must_call(::mkdir(draft.c_str(), 0700), "mkdir");
    node.daemon.start();
    const Output doctor = node.ctl({"doctor", "--json"});
    EXPECT_EQ(doctor.status, 1);
    EXPECT_CONTAINS(finding(doctor, "restart"), "fault: make room");
    EXPECT_EQ(finding(doctor, "hand-out"), "ok");
    EXPECT_CONTAINS(node.ok({"status"}), "Ledger      cannot create " + draft);
    EXPECT_CONTAINS(node.ok({"metrics"}), "\npinmem_ledger_fault 1\n");

    must_call(::rmdir(draft.c_str()), "rmdir");
    EXPECT_EVENTUALLY(node.ctl({"doctor"}).status == 0);
}

TEST(Doctor, TellsOfAnExposedLedgerAndOfATenantWithNoSocket) {
    Node node(small_pool(), {.start = DaemonOptions::Start::kLater});
    const std::string in_the_way = node.daemon.dir().path() + ".state";
    put_file(in_the_way, "");
    node.daemon.start();
    const Output doctor = node.ctl({"doctor", "--json"});
    EXPECT_EQ(doctor.status, 0);
    EXPECT_CONTAINS(finding(doctor, "state"), "warning: give the unit RuntimeDirectory=");
    EXPECT_CONTAINS(node.ok({"status"}), "tenants are refused");
    EXPECT_CONTAINS(node.ok({"metrics"}), "\npinmem_state_exposed 1\n");

    node.daemon.write_config(small_pool() + "[tenant.web]\nquota = '2M'\n");
    node.daemon.restart();
    EXPECT_CONTAINS(finding(node.ctl({"doctor", "--json"}), "tenants"), "fault: `journalctl");
}

TEST(Doctor, DoesNotAdviseStartingADaemonThatRuns) {
    const Node node;
    const std::string socket = node.daemon.socket();
    const Output astray =
        node.ctl({"doctor", "--json"}, {.env = {"PINMEM_SOCKET=" + socket + "2"}});
    EXPECT_EQ(finding(astray, "socket"),
              "fault: pinmemd serves another socket: set PINMEM_SOCKET=" + socket);
    must_call(::unlink(socket.c_str()), "unlink");
    EXPECT_CONTAINS(finding(node.ctl({"doctor", "--json"}), "socket"), "fault: pinmemd runs");
}

TEST(Doctor, TellsALostBusFromALostDaemon) {
    Node node;
    node.bus.stop();
    Output doctor = node.ctl({"doctor", "--json"});
    EXPECT_EQ(doctor.status, 1);
    EXPECT_CONTAINS(finding(doctor, "bus"), "fault: start it with `systemctl start dbus`");
    EXPECT_EQ(finding(doctor, "hand-out"), "ok");

    node.daemon.stop();
    node.bus.start();
    doctor = node.ctl({"doctor", "--json"});
    EXPECT_CONTAINS(finding(doctor, "bus"), "systemctl start pinmemd");
    EXPECT_CONTAINS(finding(doctor, "socket"), "fault: ");
    EXPECT_CONTAINS(finding(doctor, "socket"), "pinmemd --check-config");
    EXPECT_EQ(finding(doctor, "hand-out"), "skipped");
    EXPECT_EQ(finding(doctor, "hugepages") == "ok", exists(hugepage_file("nr_hugepages")));
    EXPECT_EQ(finding(doctor, "io_uring") == "ok", has_io_uring());
    const auto forbid = [] { forbid_system_call(SYS_io_uring_setup, EPERM); };
    EXPECT_CONTAINS(finding(node.ctl({"doctor", "--json"}, {.before_exec = forbid}), "io_uring"),
                    "warning: the daemon then runs on epoll");
}

TEST(Doctor, CopiesThroughTheDriverAndReportsItsFailures) {
    const Node node;
    const auto gpu_finding = [&](const std::string& modes, const std::string& failure) {
        const RemoteGpu gpu;
        std::vector<std::string> env = gpu.env(modes);
        if (!failure.empty()) env.push_back("PINMEM_TEST_GPU_FAIL=" + failure);
        std::string result = finding(node.ctl({"doctor", "--json"}, {.env = env}), "gpu");
        EXPECT_EQ(gpu.board().staged_copies, 0);
        return result;
    };
    EXPECT_EQ(gpu_finding("default", ""), "ok");
    EXPECT_EQ(gpu_finding("none", ""), "skipped");
    for (const char* failure : {"cuInit:999", "cuMemHostRegister:801", "cuMemAlloc:2"}) {
        EXPECT_CONTAINS(gpu_finding("default", failure), "fault: check the driver") << failure;
    }
}

}  // namespace
}  // namespace pinmem::test
