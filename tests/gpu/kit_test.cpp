// The GPU kit must tell the truth about a driver that misbehaves. CI's stage `gpu-kit` runs all of
// the packed kit on a driver that behaves.
#include <sys/stat.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/files.hpp"
#include "tests/support/drivers/control.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test {
namespace {

using Json = nlohmann::json;

class GpuKit : public testing::Test {
protected:
    std::vector<std::string> command(const std::vector<std::string>& arguments) const {
        std::vector<std::string> words = {locate("PINMEM_TEST_GPU_KIT", "tests/gpu/check"),
                                          "--report", dir / "report.json", "--largest", "64M"};
        words.insert(words.end(), arguments.begin(), arguments.end());
        return words;
    }

    Output check(const std::vector<std::string>& arguments,
                 const std::string& modes = "default") const {
        return run(command(arguments), {.env = gpu.env(modes)});
    }

    Json report() const { return Json::parse(must(read_file(dir / "report.json"))); }

    Json step(const std::string& name) const {
        const Json steps = report().at("steps");
        for (const Json& entry : steps) {
            if (entry.at("name") == name) return entry;
        }
        give_up("the report lacks ", name);
    }

    std::string verdict(const std::string& name) const {
        return concat(step(name).value("outcome", ""), ": ", step(name).value("note", ""));
    }

    void TearDown() override {
        // The kernel drops a killed worker's pins a moment after its death.
        EXPECT_EVENTUALLY(hugepage_count() == hugepages);
        EXPECT_FALSE(gpu.device_is_open());
    }

    TempDir dir;
    RemoteGpu gpu;
    int64_t hugepages = hugepage_count();
};

TEST_F(GpuKit, WithoutAGpuTheHostPartRunsAndTheStatusIs77) {
    const Output output = check({"fork", "fences", "race-64M"}, "none");
    EXPECT_EQ(output.status, 77) << output.err;
    EXPECT_EQ(verdict("driver"), "skipped: cuInit: CUDA_ERROR_NO_DEVICE");
    EXPECT_EQ(verdict("fork"), "passed: host part only");
    EXPECT_EQ(verdict("fences"), "skipped: there is no GPU");
    EXPECT_GT(step("race-64M").at("ways").at("pinmem").at("ready_ms"), 0);
    EXPECT_FALSE(step("race-64M").at("ways").contains("cudaHostAlloc"));
    EXPECT_TRUE(report().at("targets").empty());
}

TEST_F(GpuKit, ADriverThatDoesNotStartIsAFailureAndNotTheLackOfAGpu) {
    gpu.board().fail("cuInit", 803);
    EXPECT_EQ(check({"fork"}).status, 1);
    EXPECT_EQ(verdict("driver"), "failed: cuInit: error 803");
}

TEST_F(GpuKit, ADriverThatRefusesSeamsFailsTheCopyAndTheRestGoOn) {
    gpu.board().refuses_seams = 1;
    const Output output = check({"copy-shmem", "stock"});
    EXPECT_EQ(output.status, 1);
    EXPECT_CONTAINS(verdict("copy-shmem"), "failed: the driver took");
    EXPECT_EQ(verdict("stock"), "passed: ");
    EXPECT_CONTAINS(output.out, "| **failed** | the driver took");
    EXPECT_CONTAINS(output.out, "2 passed, 1 failed, 0 skipped\n");
}

TEST_F(GpuKit, ACrashInTheDriverCostsOneStep) {
    gpu.board().fail("cuGraphLaunch", GpuBoard::kCrash);
    EXPECT_EQ(check({"capture", "threads"}).status, 1);
    EXPECT_EQ(verdict("capture"), "failed: a worker died: Killed");
    EXPECT_EQ(verdict("threads"), "passed: ");
}

TEST_F(GpuKit, AHangInTheDriverEndsWithItsPatience) {
    gpu.board().fail("cuMemHostAlloc", GpuBoard::kHang);
    EXPECT_EQ(check({"--patience", "1", "race-64M"}).status, 1);
    EXPECT_CONTAINS(verdict("race-64M"), "failed: timed out");
}

TEST_F(GpuKit, ARivalThatFailsCostsOnlyItsOwnRow) {
    gpu.board().max_range = 32 * kMiB;
    const Output output = check({"race-64M"});
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_CONTAINS(output.out, "own hugepages | **cuMemHostRegister: ");
    EXPECT_CONTAINS(step("race-64M").at("ways").at("pinmem").value("pages", ""), " registrations");
}

TEST_F(GpuKit, TheRivalGetsHugetlbPagesToo) {
    SKIP_UNLESS_HUGEPAGES();
    check({"race-64M"});
    EXPECT_EQ(step("race-64M").at("ways").at("own hugepages").at("pages"), "hugetlb");
}

TEST_F(GpuKit, AGpuThatAnotherProcessHasIsAFailure) {
    gpu.board().fail("cuDevicePrimaryCtxRetain", 46);
    EXPECT_EQ(check({"fork"}).status, 1);
    EXPECT_EQ(verdict("driver"), "failed: another process has the GPU exclusively");
}

TEST_F(GpuKit, TheReportReplacesNothingButARegularFile) {
    must_call(::mkfifo((dir / "report.json").c_str(), 0600), "mkfifo");
    EXPECT_CONTAINS(check({"fork"}).err, "not a regular file");
    EXPECT_TRUE(std::filesystem::is_fifo(dir / "report.json"));

    std::filesystem::remove(dir / "report.json");
    put_file(dir / "target", "");
    std::filesystem::create_symlink(dir / "target", dir / "report.json");
    EXPECT_EQ(check({"fork"}).status, 0);
    EXPECT_TRUE(std::filesystem::is_symlink(dir / "report.json"));
    EXPECT_EQ(verdict("fork"), "passed: ");
}

TEST_F(GpuKit, ASignalEndsItTidily) {
    gpu.board().fail("cuGraphLaunch", GpuBoard::kHang);
    Program kit(command({"capture", "threads"}), {.env = gpu.env()});
    ASSERT_EVENTUALLY(gpu.board().injected_failures > 0);
    kit.signal(SIGTERM);
    EXPECT_EQ(kit.wait(), 1);
    EXPECT_EQ(verdict("capture"), "skipped: interrupted");
    EXPECT_EQ(verdict("threads"), "skipped: interrupted");
}

TEST_F(GpuKit, ItSaysHowAReadOnlySliceWasRegistered) {
    gpu.board().refuses_read_only = 1;
    EXPECT_EQ(check({"read-only"}).status, 0);
    EXPECT_CONTAINS(verdict("read-only"), "passed: mapped writable");
}

TEST_F(GpuKit, ARehearsalIsCalledOneAndIsNotJudged) {
    const Output output = check({"race-64M"});
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_CONTAINS(output.out, "A rehearsal on the test driver");
    EXPECT_CONTAINS(output.out, "| not judged |");
    const Json ways = step("race-64M").at("ways");
    EXPECT_DOUBLE_EQ(report().at("targets").at(0).at("value"),
                     ways["pinmem"]["gib_per_s"].get<double>() /
                         ways["cudaHostAlloc"]["gib_per_s"].get<double>());
}

TEST_F(GpuKit, APreloadStepFailsIfThePoolServedNothing) {
    SKIP_UNLESS(std::getenv("PINMEM_TEST_CUDA_RUNTIME") != nullptr, "needs the CUDA Toolkit");
    gpu.board().needs_device_pointers = 1;
    EXPECT_EQ(check({"preload-runtime"}).status, 1);
    EXPECT_CONTAINS(verdict("preload-runtime"), "failed: only charged: a device cannot use");
}

TEST_F(GpuKit, APreloadStepFailsIfTheLibraryChangesAResultOrStopsTheProgram) {
    const auto verdict_on = [&](const std::string& with_the_library) {
        put_file(dir / "python", concat("#!/bin/sh\nsum=1\ncase $LD_PRELOAD in *pinmem-preload*) ",
                                        with_the_library, R"(;; esac
            echo '{"results": {"sum": '$sum'}, "times_ms": {}}')"));
        must_call(::chmod((dir / "python").c_str(), 0700), "chmod");
        std::vector<std::string> env = gpu.env();
        env.insert(env.end(), {"PYTHON=" + dir / "python", "PINMEM_KIT_SCRIPTS=."});
        EXPECT_EQ(run(command({"preload-cupy"}), {.env = env}).status, 1);
        return verdict("preload-cupy");
    };
    EXPECT_EQ(verdict_on("sum=2"), "failed: sum: 1 without the library, and 2 with it");
    EXPECT_EQ(verdict_on("echo no GPU; exit 77"),
              "failed: with the library it ended with 77: no GPU");
    EXPECT_EQ(verdict_on("true"), "failed: nothing came from the pool");
}

TEST_F(GpuKit, BadArgumentsAreNamedBeforeAnyWork) {
    EXPECT_CONTAINS(check({"frok"}).err, "no step is called \"frok\"");
    const Output output =
        run({command({})[0], "--report", dir / "absent/report.json"}, {.env = gpu.env()});
    EXPECT_EQ(output.status, 1);
    EXPECT_CONTAINS(output.err, "absent/report.json");
    EXPECT_EQ(gpu.board().last_register_flags, 0);
}

}  // namespace
}  // namespace pinmem::test
