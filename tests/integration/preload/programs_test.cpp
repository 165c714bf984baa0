// Whole programs under the preload library: those that pin, and those that never will.
#include <gmock/gmock.h>

#include "tests/integration/preload/fixture.hpp"

namespace pinmem::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string pinner() {
    return locate("PINMEM_TEST_PINNER", "pinner");
}

Output preloaded(const std::vector<std::string>& command, std::vector<std::string> env = {}) {
    env.insert(env.begin(), "LD_PRELOAD=" + preload_path());
    return run(command, {.env = env});
}

Output reported(std::vector<std::string> command, const std::vector<std::string>& env = {}) {
    command.insert(command.begin(), {pinmemctl_path(), "run", "--report", "--"});
    return run(command, {.env = env});
}

// Runs a script in an empty folder, with the library and without.
Output expect_unchanged(const std::string& script) {
    const auto command = [&](const TempDir& dir) {
        return std::vector<std::string>{"bash", "-ec", concat("cd ", dir.path(), "\n", script)};
    };
    const Output plain = run(command(TempDir()));
    Output ours = preloaded(command(TempDir()));
    EXPECT_EQ(ours.status, plain.status);
    EXPECT_EQ(ours.out, plain.out);
    EXPECT_EQ(ours.err, plain.err);
    return ours;
}

TEST(PreloadPrograms, ItExportsOnlyHooksAndNeedsOnlyTheCLibrary) {
    const auto lines = [](const std::string& script) {
        return run({"sh", "-c", script, preload_path()}, {.env = {"LC_ALL=C"}}).out;
    };
    EXPECT_EQ(lines("nm -D --defined-only -j $0 | sort | xargs"),
              "_Exit __asan_default_options __register_atfork _exit cuCtxDestroy cuCtxDestroy_v2 "
              "cuCtxDetach "
              "cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset "
              "cuDevicePrimaryCtxReset_v2 cuGetProcAddress cuGetProcAddress_v2 cuMemAllocHost_v2 "
              "cuMemFreeHost cuMemHostAlloc cuMemHostGetFlags cuMemHostRegister "
              "cuMemHostRegister_v2 cuMemHostUnregister dlsym hipDeviceReset hipFree hipFreeHost "
              "hipGetProcAddress hipHostAlloc hipHostFree hipHostMalloc hipHostRegister "
              "hipHostUnregister hipMallocHost hipMemAllocHost\n");
    EXPECT_EQ(lines(R"(readelf -d $0 | grep NEEDED | grep -oP '\[\K(?!ld-|lib(dl|pthread))[^]]*')"),
              "libc.so.6\n");
}

TEST_F(Preload, AShellHasNoMoreThreadsFdsOrDrivers) {
    const Output output = expect_unchanged(R"(
        ls /proc/$$/task | wc -l; ls /proc/self/fd; grep -c -e libcuda -e libstdc /proc/$$/maps || :
        trap 'echo caught' USR1; kill -USR1 $$
        (exit 3) || echo $?; sh -c 'exit 4' || echo $?; yes | head -1; exit 5)");
    EXPECT_EQ(output.status, 5);
    EXPECT_TRUE(output.out.starts_with("1\n") && output.out.ends_with("0\ncaught\n3\n4\ny\n"))
        << output.out;
}

TEST(PreloadPrograms, GitMakesTheSameCommit) {
    const Output output = expect_unchanged(R"(
        export GIT_{AUTHOR,COMMITTER}_{NAME=a,EMAIL=a@example.org,DATE='1700000000 +0000'}
        export GIT_CONFIG_GLOBAL=/dev/null
        git init -q -b main one; cd one; seq 1000 >file; git add file; git commit -qm first
        git gc -q; git clone -q --no-local . ../two; git -C ../two log --format='%H %s')");
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_CONTAINS(output.out, " first\n");
}

// The linker loads its plugin with dlopen and dlsym, and ASan finds all that it wraps with dlsym.
TEST(PreloadPrograms, ACompilerMakesTheSameProgramAndAsanStillWatchesIt) {
    const Output output = expect_unchanged(R"(
        echo 'int main(int n) { char* p = __builtin_malloc(2); p[n] = 1; __builtin_free(p); }' >a.c
        cc -w -fsanitize=address a.c; cksum a.out
        setarch -R ./a.out && echo clean
        ASAN_OPTIONS=symbolize=0 setarch -R ./a.out x 2>&1 | grep -om1 heap-buffer-overflow)");
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_CONTAINS(output.out, "a.out\nclean\nheap-buffer-overflow\n");
}

TEST_F(Preload, AnotherPreloadSeesItsCallsBeforeOrAfterOurs) {
    const std::string neighbour = locate("PINMEM_TEST_NEIGHBOUR", "libneighbour.so");
    for (const char* way : {"NEIGHBOUR_OPENS", "NEIGHBOUR_OPENS=1"}) {
        const auto under = [&](const std::string& libraries) {
            const Output output = run({pinner(), "a4", "a2048"},
                                      {.env = {"LD_PRELOAD=" + libraries, "PINMEM_REPORT=1", way}});
            EXPECT_CONTAINS(output.err, "2 MiB in 1 call from the pool\n  4 KiB in 1 call only");
            return output.out;
        };
        EXPECT_EQ(under(neighbour + ":" + preload_path()), "[init] [4] 0 [2048] 0 ") << way;
        EXPECT_EQ(under(preload_path() + ":" + neighbour), "[init] [4] 0 0 ") << way;
    }
}

TEST_F(Preload, AnEarlierLibrarysForkHandlerMayWaitForAThreadThatPins) {
    // The library that is named last is initialised first.
    const std::string neighbour = locate("PINMEM_TEST_NEIGHBOUR", "libneighbour.so");
    const Output output =
        run({pinner(), "f"},
            {.env = {concat("LD_PRELOAD=", preload_path(), ":", neighbour), "NEIGHBOUR_FORKS=1"}});
    EXPECT_TRUE(output.out.ends_with("[fork 0] ")) << output.out;
}

TEST_F(Preload, AReportLeavesADeathBySigpipeAsItIs) {
    // Its line is still in its buffer at exit, when the pipe has no reader.
    const auto close_reader = [] {
        std::array<int, 2> ends{};
        must_call(::pipe(ends.data()) | ::dup2(ends[1], STDOUT_FILENO) | ::close(ends[0]), "pipe");
        std::signal(SIGPIPE, SIG_DFL);
    };
    const Output output = run(
        {"getconf", "PAGESIZE"},
        {.env = {"LD_PRELOAD=" + preload_path(), "PINMEM_REPORT=1"}, .before_exec = close_reader});
    EXPECT_EQ(output.status, 128 + SIGPIPE);
}

TEST_F(Preload, DestructorsMayFreeAndAllocate) {
    const Output output = preloaded({pinner(), "a2048", "d"});
    EXPECT_EQ(output.status, 0);
    EXPECT_EQ(output.out + output.err, "0 0 0 0 ");
}

TEST_F(Preload, ExecEndsWhatWasPinned) {
    const Program program({pinner(), "a2048", "r4096", "e", "sh", "-c", "echo now; kill -STOP $$"},
                          {.env = {"LD_PRELOAD=" + preload_path()}});
    ASSERT_EVENTUALLY(program.out() == "0 0 now\n");
    EXPECT_EVENTUALLY(leased() == 0 && charged() == 0);
}

TEST_F(Preload, ARefusalIsExplainedOnce) {
    const Output output = preloaded({pinner(), "a2000000", "r2000000", "a4"});
    EXPECT_EQ(output.out, "2 2 0 ");
    EXPECT_THAT(output.err,
                testing::MatchesRegex(
                    "pinmem: pinner .pid [0-9]+.: cannot pin 1.9[0-9]* GiB: quota exceeded: "
                    "[^\n]* of 1 GiB [^\n]*raise[^\n]*\n"));
}

TEST_F(Preload, WithNoDaemonItSaysNothingUnlessAsked) {
    daemon_.stop();
    const Output quiet = preloaded({pinner(), "a4", "a2048", "r4096"});
    EXPECT_EQ(quiet.out + quiet.err, "0 0 0 ");
    EXPECT_CONTAINS(reported({pinner(), "a2048", "r4096"}).err,
                    "6 MiB in 2 calls not charged: pinmemd does not answer (start pinmemd.service");
}

TEST_F(Preload, TheReportSaysWhatCameFromWhereAndWhy) {
    for (const char* ending : {"-", "x", "c"}) {
        const Output output = reported(
            {pinner(), "a2048", "a4096", "a4", "w3072", "a34816", "r5120", "a2097152", ending});
        EXPECT_EQ(output.status, 0);
        for (const char* part :
             {"\n  6 MiB in 2 calls from the pool\n", "\n  4 KiB in 1 call only charged: under 2",
              "\n  3 MiB in 1 call only charged: write-combined\n",
              "\n  34 MiB in 1 call only charged: not available from the pool: ",
              "\n  5 MiB in 1 call only charged: the program's own pages",
              "\n  2 GiB in 1 call refused: quota exceeded"}) {
            EXPECT_CONTAINS(output.err, part);
        }
        EXPECT_THAT(output.err, Not(HasSubstr("nothing was intercepted")));
    }
}

TEST_F(Preload, OnlyTheCommandItselfSaysThatNothingWasIntercepted) {
    const Output output =
        reported({"sh", "-c", "ls /dev/null; (exit); $0 a2048; exit 7", pinner()});
    EXPECT_EQ(output.status, 7);
    EXPECT_THAT(output.err,
                testing::MatchesRegex("pinmem: pinner [^\n]*\n  2 MiB [^\n]*\n"
                                      "pinmem: sh [^\n]*nothing was intercepted[^\n]*\n"));
}

TEST(PreloadRun, ExecsTheCommandAsGivenAndKeepsOtherPreloads) {
    const std::string script =
        R"(printf '%s|' $$ "$LD_PRELOAD" "$ASAN_OPTIONS" "${PINMEM_REPORT-}" "$0" "$@"; exit 9)";
    Program program({pinmemctl_path(), "--timeout", "1s", "run", "--", pinmemctl_path(), "run",
                     "sh", "-c", script, "--report", "[a,b]", "", "--", "status"},
                    {.env = {"LD_PRELOAD=libm.so.6", "ASAN_OPTIONS=a=1"}});
    EXPECT_EQ(program.wait(), 9) << program.err();
    EXPECT_EQ(program.out(), concat(program.pid(), '|', preload_path(), ":libm.so.6|",
                                    "verify_asan_link_order=0:a=1||--report|[a,b]||--|status|"));
}

TEST(PreloadRun, FailsAsAShellDoes) {
    const Output missing = run({pinmemctl_path(), "run", "--", "no-such-command"});
    EXPECT_EQ(missing.status, 127);
    EXPECT_CONTAINS(missing.err, "cannot run \"no-such-command\": No such file");
    EXPECT_EQ(run({pinmemctl_path(), "run", "--", "/dev/null"}).status, 126);
    EXPECT_EQ(run({pinmemctl_path(), "run", "--report"}).status, 2);
}

}  // namespace
}  // namespace pinmem::test
