// Runs the examples, and checks that the manual shows them as they are.
#include "tests/integration/client/helpers.hpp"

namespace pinmem::test {
namespace {

constexpr int kCannotRunHere = 77;

std::string example(const char* name) {
    return concat(PINMEM_BUILD_DIR "/libclient/examples/pinmem-example-", name);
}

std::string source(const char* path) {
    return must(read_file(concat(PINMEM_SOURCE_DIR "/", path)));
}

TEST(Examples, HelloGetsMemoryOrSaysWhyNot) {
    const Daemon daemon;
    const Output output = run({example("hello")}, {.env = daemon.client_env()});
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_CONTAINS(output.out, "33554432 pinned bytes");
    EXPECT_CONTAINS(run({example("hello")}).err, "cannot reach pinmemd");
}

TEST(Examples, SharingComputesOnceAndServesAWaitingReader) {
    const Daemon daemon;
    const ProgramOptions options{.env = daemon.client_env()};
    EXPECT_EQ(run({example("share")}, options).out, "computed: 1000 squared is 1000000\n");
    EXPECT_EQ(run({example("share")}, options).out, "reused: 1000 squared is 1000000\n");
    client_of(daemon).remove("squares");

    Program reader({example("read-shared")}, options);
    EXPECT_CONTAINS(run({example("share")}, options).out, "computed");
    EXPECT_EQ(reader.wait(), 0) << reader.err();
    EXPECT_EQ(reader.out(), "1048576 of uint64, with 144 at 12\n");
    daemon.wait_until_idle();
}

TEST(Examples, DirectReadFillsFixedBuffers) {
    const Daemon daemon;
    // /tmp may be a tmpfs, which has no O_DIRECT.
    const std::string path = concat(PINMEM_BUILD_DIR "/direct-read-", ::getpid());
    for (const size_t size : {size_t{0}, (40 * kMiB) + 123}) {
        std::string bytes(size, '\1');
        if (size > 0) bytes.back() = '\3';
        put_file(path, bytes);
        const Output output = run({example("direct-read"), path}, {.env = daemon.client_env()});
        ::unlink(path.c_str());
        SKIP_UNLESS(output.status != kCannotRunHere, output.err);
        EXPECT_EQ(output.status, 0) << output.err;
        EXPECT_CONTAINS(output.out, concat("sum ", size == 0 ? 0 : size + 2, '\n'));
    }
    daemon.wait_until_idle();
}

TEST(Examples, RdmaWritesAcrossASeam) {
    SKIP_UNLESS(exists(example("rdma")), "built without libibverbs");
    const Daemon daemon;
    const Output output = run({example("rdma")}, {.env = daemon.client_env()});
    SKIP_UNLESS(output.status != kCannotRunHere, output.out);
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_CONTAINS(output.out, "across the seam");
}

TEST(Examples, AreInTheManualAsTheyAre) {
    EXPECT_CONTAINS(source("docs/api.md"), source("libclient/examples/hello.c"));
    EXPECT_CONTAINS(source("docs/sharing.md"), source("libclient/examples/share.c"));
    EXPECT_CONTAINS(source("docs/sharing.md"), source("libclient/examples/read_shared.cpp"));
}

}  // namespace
}  // namespace pinmem::test
