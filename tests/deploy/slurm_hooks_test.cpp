// The Slurm hooks against a real daemon and bus. Their input is text in the layout of Slurm 22.05's
// scontrol, which a script replays. The system tests run them under Slurm itself.
#include <sys/stat.h>

#include <algorithm>

#include "tests/support/testing.hpp"

namespace pinmem::test {
namespace {

using Names = std::vector<std::string>;

constexpr const char* kCgroup = "/system.slice/*slurmstepd.scope/job_7";

std::string in_scope(const std::string& name) {
    return "/system.slice/*slurmstepd.scope/" + name;
}

std::string allocation(const std::string& gres, const std::string& nodes = "gpu1") {
    return concat("     Nodes=", nodes, " CPU_IDs=0-3,8 Mem=64 GRES=", gres, '\n');
}

std::string record(const std::string& allocations, const std::string& name = "train",
                   const std::string& comment = "none") {
    return concat("JobId=7 JobName=", name, "\n   UserId=games(5) GroupId=games(60)\n",
                  "   NumNodes=1 NumCPUs=1\n   JOB_GRES=pinmem:999\n", allocations,
                  "   MinCPUsNode=1\n   Comment=", comment, "\n   TresPerNode=gres:pinmem:999\n");
}

class SlurmHooks : public ::testing::Test {
protected:
    void SetUp() override {
        SKIP_UNLESS_ROOT();
        bus_.emplace();
        daemon_.emplace(DaemonOptions{.config = pool_toml("16M"), .bus = &*bus_});
        put_script("logger", "echo \"$*\" >>" + dir_ / "syslog");
        put_script("pinmemctl", concat("exec ", pinmemctl_path(), " \"$@\""));
        put_script("scontrol", concat("cat ", dir_ / "job.$4"));
        put_file(dir_ / "job.7", record(allocation("pinmem(CNT:8388608)")));
        configure("TIMEOUT=60");
    }

    void put_script(const std::string& name, const std::string& body) {
        put_file(dir_ / name, concat("#!/bin/sh\n", body, '\n'));
        must_call(chmod((dir_ / name).c_str(), 0755), "chmod");
    }

    void configure(const std::string& lines) {
        put_file(dir_ / "settings", concat("PATH=", dir_.path(), ":$PATH\n", lines, '\n'));
    }

    std::vector<std::string> command(const std::string& name, const std::string& job = "7") {
        return {"env",
                "-i",
                concat("PATH=", dir_.path(), ":/usr/bin:/bin"),
                "PINMEM_SLURM_SETTINGS=" + dir_ / "settings",
                "DBUS_SYSTEM_BUS_ADDRESS=" + bus_->address(),
                "SLURMD_NODENAME=gpu1",
                "SLURM_JOB_ID=" + job,
                "SLURM_JOB_SLUID=" + sluid_,
                concat(locate("SOURCE_DIR", "."), "/tools/slurm/slurm-", name)};
    }

    // Returns its warnings.
    std::string hook(const std::string& name, const std::string& job = "7") {
        const Output output = run(command(name, job));
        EXPECT_EQ(output.status, 0) << "that would drain the node";
        return output.err;
    }

    std::optional<uint64_t> quota(const std::string& cgroup = kCgroup) {
        for (const BusValue& rule : bus_->list("ListQuotas")) {
            if (rule["Name"].text == cgroup) return rule["LimitBytes"].number;
        }
        return std::nullopt;
    }

    // "NAME=MIB" for each, sorted.
    std::vector<std::string> guarantees() {
        std::vector<std::string> all;
        for (const BusValue& each : bus_->list("ListGuarantees")) {
            all.push_back(concat(each["Name"].text, '=', each["GuaranteedBytes"].number / kMiB));
        }
        std::ranges::sort(all);
        return all;
    }

    void guarantee(const std::string& cgroup, uint64_t bytes) {
        must(bus_->call("SetGuarantee", {"cgroup", cgroup, bytes}));
    }

    std::string syslog() { return run({"cat", dir_ / "syslog"}).out; }

    // Runs a job with this record from prolog to epilog.
    std::optional<uint64_t> quota_of(const std::string& text) {
        put_file(dir_ / "job.7", text);
        warnings_ = hook("prolog");
        const std::optional<uint64_t> given = quota();
        EXPECT_EQ(hook("epilog"), "");
        EXPECT_EQ(quota(), std::nullopt);
        EXPECT_EQ(guarantees(), Names{});
        return given;
    }

    TempDir dir_;
    std::optional<Bus> bus_;
    std::optional<Daemon> daemon_;
    std::string warnings_;
    std::string sluid_;
};

TEST_F(SlurmHooks, TheTaskPrologPreloadsOnlyForAJobThatBooked) {
    const auto exports = [&](const std::string& job, const std::string& setting = "A=1") {
        Names words = command("task-prolog", job);
        words.insert(words.end() - 1, setting);
        const Output output = run(words);
        EXPECT_EQ(output.status, 0) << "that would cancel the task";
        return output.out;
    };
    EXPECT_EQ(exports("7"), "");
    EXPECT_EQ(hook("prolog"), "");
    EXPECT_EQ(exports("7", "LD_PRELOAD=libm.so.6"),
              concat("export LD_PRELOAD=",
                     locate("PINMEM_TEST_PRELOAD", "libclient/libpinmem-preload.so"),
                     ":libm.so.6\nexport ASAN_OPTIONS=verify_asan_link_order=0\n"));
    EXPECT_EQ(exports("70"), "");
    EXPECT_EQ(exports("7", "PINMEM_PRELOAD=no"), "");
    daemon_->stop();
    EXPECT_EQ(exports("7"), "");
}

TEST_F(SlurmHooks, CountBecomesTheQuota) {
    const std::vector<std::pair<std::string, std::optional<uint64_t>>> cases = {
        {"pinmem(CNT:8589934592)", 8 * kGiB},
        {"gpu:a100:2(IDX:0,3),pinmem(CNT:1000),nic(CNT:1)", 1000},
        {"pinmem:8G", 8 * kGiB},
        {"pinmem:08M(IDX:)", 8 * kMiB},
        {"pinmem:near(CNT:2T),pinmem:far:1K", 2048 * kGiB + 1024},
        {"xpinmem(CNT:5),pinmem2(CNT:5),gpu:pinmem:2(IDX:0-1)", std::nullopt},
        {"", std::nullopt},
    };
    for (const auto& [gres, bytes] : cases) {
        EXPECT_EQ(quota_of(record(allocation(gres))), bytes) << gres;
        EXPECT_EQ(warnings_, "") << gres;
    }
}

TEST_F(SlurmHooks, JobWithASluidHasItsQuotaUnderBothNamesAndOneGuarantee) {
    sluid_ = "s8FJ3QK2M7ZA00";
    const std::string by_sluid = in_scope(sluid_);
    EXPECT_EQ(hook("prolog"), "");
    EXPECT_EQ(quota(), 8 * kMiB);
    EXPECT_EQ(quota(by_sluid), 8 * kMiB);
    EXPECT_EQ(guarantees(), Names{concat(kCgroup, '|', by_sluid, "=8")});
    EXPECT_EQ(hook("epilog"), "");
    EXPECT_EQ(quota(), std::nullopt);
    EXPECT_EQ(quota(by_sluid), std::nullopt);
    EXPECT_EQ(guarantees(), Names{});

    sluid_ = "s*";
    hook("prolog");
    EXPECT_EQ(quota(in_scope("s*")), std::nullopt);
}

TEST_F(SlurmHooks, RefusedGuaranteeIsLoggedAndLeavesTheQuota) {
    guarantee("/other", 10 * kMiB);
    hook("prolog");
    EXPECT_EQ(quota(), 8 * kMiB);
    EXPECT_EQ(guarantees(), Names{"/other=10"});
    EXPECT_CONTAINS(syslog(), "job 7: it has its quota, but no guarantee: ");
    EXPECT_CONTAINS(syslog(), "16 MiB");
}

TEST_F(SlurmHooks, PrologDropsTheRulesOfEndedJobsAndNoOthers) {
    const std::string by_sluid = in_scope("s8FJ3QK2M7ZA00");
    guarantee(concat(in_scope("job_1|"), by_sluid), 8 * kMiB);
    guarantee(in_scope("job_11"), 2 * kMiB);
    guarantee(in_scope("job_*"), 2 * kMiB);
    guarantee(in_scope("job_3|/other"), 2 * kMiB);
    guarantee("/other/job_4", 2 * kMiB);
    const Names ended = {in_scope("job_1"), by_sluid, in_scope("job_2")};
    const Names others = {in_scope("job_11"), in_scope("job_5/step_0")};
    for (const Names& cgroups : {ended, others}) {
        for (const std::string& name : cgroups)
            must(bus_->call("SetQuota", {"cgroup", name, kGiB}));
    }
    put_script("squeue", concat("echo \"$*\" >", dir_ / "asked", "; echo 11; echo 7"));

    EXPECT_EQ(hook("prolog"), "");
    EXPECT_EQ(guarantees(), (Names{"/other/job_4=2", in_scope("job_*=2"), in_scope("job_11=2"),
                                   in_scope("job_3|/other=2"), in_scope("job_7=8")}));
    for (const std::string& name : ended) EXPECT_EQ(quota(name), std::nullopt) << name;
    for (const std::string& name : others) EXPECT_EQ(quota(name), kGiB) << name;
    EXPECT_CONTAINS(run({"cat", dir_ / "asked"}).out, "--nodelist=gpu1");
    EXPECT_CONTAINS(syslog(), "dropping what job 1 left");
}

TEST_F(SlurmHooks, NothingIsDroppedIfSqueueFails) {
    guarantee(in_scope("job_1"), 2 * kMiB);
    put_script("squeue", "echo 7; echo no controller >&2; exit 1");
    EXPECT_CONTAINS(hook("prolog"), "no controller");
    EXPECT_EQ(guarantees(), (Names{in_scope("job_1=2"), in_scope("job_7=8")}));
}

TEST_F(SlurmHooks, JobThatStartsAfterSqueuesAnswerKeepsItsGuarantee) {
    guarantee(in_scope("job_1"), 2 * kMiB);
    put_script("squeue", concat("echo 7; pinmemctl guarantee set cgroup '", in_scope("job_8"),
                                "' 4M >/dev/null"));
    EXPECT_EQ(hook("prolog"), "");
    EXPECT_EQ(guarantees(), (Names{in_scope("job_7=8"), in_scope("job_8=4")}));
}

TEST_F(SlurmHooks, OnlyThisNodesShareCounts) {
    EXPECT_EQ(quota_of(record(allocation("pinmem(CNT:1)", "gpu10") + allocation("pinmem(CNT:2)") +
                              allocation("pinmem(CNT:3)", "gpu2"))),
              2U);
}

TEST_F(SlurmHooks, NameOrCommentCannotRaiseTheCount) {
    const std::string forged = allocation("pinmem(CNT:999999)");
    put_script("squeue", "echo 7 7");
    for (const std::string& text : {std::string("x GRES=pinmem(CNT:999999) $(exit 1) \xff"),
                                    "x\n" + forged, "x\n" + forged + "\nJobId=8 JobName=y"}) {
        EXPECT_EQ(quota_of(record(allocation("pinmem(CNT:64)"), text, text)), 64U) << text;
        EXPECT_EQ(quota_of(record(allocation(""), text, text)), std::nullopt) << text;
    }
}

TEST_F(SlurmHooks, ArrayTaskIsToldFromItsSiblings) {
    const std::string own = record(allocation("pinmem(CNT:64)"));
    put_script("squeue", "echo 70 7_1; echo 7 7_2");
    put_file(dir_ / "job.7_2", own);
    EXPECT_EQ(quota_of(own + "\nJobId=70 JobName=train\n" + allocation("pinmem(CNT:2)")), 64U);
}

TEST_F(SlurmHooks, UnreadableCountLeavesTheDefaultAndWarns) {
    for (const std::string& lines :
         {allocation("pinmem(CNT:lots)"), allocation("pinmem:16384P"),
          allocation("pinmem(CNT:18446744073709551617)"), std::string()}) {
        EXPECT_EQ(quota_of(record(lines)), std::nullopt) << lines;
        EXPECT_CONTAINS(warnings_, "job 7: it has the default quota");
    }
    EXPECT_CONTAINS(syslog(), "job 7: it has the default quota");
}

TEST_F(SlurmHooks, MalformedJobIdTouchesNoOtherJob) {
    hook("prolog");
    for (const char* job : {"", "*"}) EXPECT_CONTAINS(hook("epilog", job), "SLURM_JOB_ID");
    EXPECT_EQ(quota(), 8 * kMiB);
}

TEST_F(SlurmHooks, BadSettingsAreNamedAndTheJobGetsItsQuota) {
    configure("TIMEOUT=soon\nKEEP_PERSISTENT=maybe\nif (");
    const std::string warnings = hook("prolog");
    EXPECT_CONTAINS(warnings, "TIMEOUT=soon");
    EXPECT_CONTAINS(warnings, "KEEP_PERSISTENT=maybe");
    EXPECT_EQ(quota(), 8 * kMiB);
}

TEST_F(SlurmHooks, PathNeedsOnlySlurmsDirectory) {
    configure(concat("TIMEOUT=60\nPATH=", dir_.path()));
    EXPECT_EQ(hook("prolog"), "");
    EXPECT_EQ(quota(), 8 * kMiB);
}

TEST_F(SlurmHooks, ScontrolsComplaintIsLoggedOnlyWhenItFails) {
    put_script("scontrol", "echo no controller >&2; exit 1");
    hook("prolog");
    EXPECT_CONTAINS(syslog(), "no controller");

    put_script("scontrol", concat("echo old option >&2; cat ", dir_ / "job.7"));
    EXPECT_EQ(hook("prolog"), "");
    EXPECT_EQ(quota(), 8 * kMiB);
}

TEST_F(SlurmHooks, HungControllerTimesOut) {
    configure("TIMEOUT=1");
    put_script("scontrol", "trap '' TERM; exec sleep 1000");
    EXPECT_CONTAINS(hook("prolog"), "within 1 s");
}

TEST_F(SlurmHooks, StoppedDaemonOnlyWarns) {
    configure("TIMEOUT=2");
    daemon_->stop();
    EXPECT_CONTAINS(hook("prolog"), "it has the default quota");
    const std::string warnings = hook("epilog");
    EXPECT_CONTAINS(warnings, "its slices were not revoked");
    EXPECT_CONTAINS(warnings, "its quota was not dropped");
    EXPECT_CONTAINS(warnings, "its guarantee was not dropped");
}

TEST_F(SlurmHooks, HungDaemonTimesOut) {
    configure("TIMEOUT=1");
    daemon_->process().suspend();
    EXPECT_CONTAINS(hook("prolog"), "it has the default quota");
    EXPECT_CONTAINS(hook("epilog"), "no answer in 1 s");
    daemon_->process().signal(SIGCONT);
}

TEST_F(SlurmHooks, PrologOutlastsARestart) {
    daemon_->stop();
    put_script("pinmemctl", concat(pinmemctl_path(), " \"$@\"; status=$?; touch ", dir_ / "tried",
                                   "; exit $status"));
    Program prolog(command("prolog"));
    ASSERT_EVENTUALLY(exists(dir_ / "tried"));
    daemon_->start();
    EXPECT_EQ(prolog.wait(), 0);
    EXPECT_EQ(prolog.err(), "");
    EXPECT_EQ(quota(), 8 * kMiB);
}

}  // namespace
}  // namespace pinmem::test
