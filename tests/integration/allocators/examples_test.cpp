#include <cstdlib>

#include "tests/integration/allocators/fixture.hpp"
#include "tests/support/drivers/control.hpp"

namespace pinmem::test {
namespace {

Output run_example(const char* path, std::vector<std::string> env = {}) {
    for (const std::string& entry : shared_daemon().client_env()) env.push_back(entry);
    return run({path}, {.env = env});
}

TEST(AllocatorExamples, AnOpenMpLoopMapsHeapBlocks) {
    const char* path = std::getenv("PINMEM_TEST_OPENMP_MAP");
    SKIP_UNLESS(path != nullptr, "needs OpenMP, and a build without ThreadSanitizer");
    const Output output = run_example(path, {"OMP_NUM_THREADS=2", "OMP_WAIT_POLICY=passive"});
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_CONTAINS(output.out, ": 0 wrong");
}

TEST(AllocatorExamples, TheCudaPipelineRunsOnAGpu) {
    const char* path = std::getenv("PINMEM_TEST_CUDA_PIPELINE");
    SKIP_UNLESS(path != nullptr, "needs the CUDA Toolkit");
    const Output output = run_example(path);
    SKIP_UNLESS(output.status != 77, "there is no GPU");
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_EQ(output.out, "17 batches, registered, 0 wrong\n");
}

TEST(AllocatorExamples, TheCudaPipelineIsRehearsedOnTheTestDriver) {
    const char* path = std::getenv("PINMEM_TEST_CUDA_PIPELINE_REHEARSAL");
    SKIP_UNLESS(path != nullptr, "needs the CUDA Toolkit");
    const Output output = run_example(path, {"LD_LIBRARY_PATH=" + test_driver_dir()});
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_EQ(output.out, "17 batches, registered, 0 wrong\n");
}

TEST(AllocatorExamples, AHeapWorksInALibraryThatIsOpenedAndClosed) {
    const char* path = std::getenv("PINMEM_TEST_DLOPEN_HEAP");
    SKIP_UNLESS(path != nullptr, "is run by meson");
    const Output output = run_example(path);
    EXPECT_EQ(output.status, 0) << output.err;
}

}  // namespace
}  // namespace pinmem::test
