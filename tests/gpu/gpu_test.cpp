// What only a real driver can confirm. Skipped without a GPU.
#include <numeric>
#include <pinmem/slice.hpp>
#include <thread>

#include "tests/gpu/runtime.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test {
namespace {

constexpr size_t kPool = 64 * kMiB;

class OnGpu : public testing::Test {
protected:
    void SetUp() override {
        SKIP_UNLESS(has_gpu(), "there is no GPU");
        daemon.emplace(DaemonOptions{.config = pool_toml("64M", "cuda = 'on'")});
        const std::string socket = daemon->socket();
        client.emplace(pinmem_connect_options{.socket_path = socket.c_str()});
    }

    std::optional<Daemon> daemon;
    std::optional<Client> client;
};

TEST_F(OnGpu, OneCopyCrossesEverySeamInBothDirections) {
    DeviceBuffer device(kPool);
    const Slice slice = client->acquire(kPool);
    ASSERT_GT(slice.info().extent_count, 1U);
    ASSERT_EQ(slice.info().registration_count, 1U) << "the driver refuses a range over two memfds";
    EXPECT_NE(slice.info().flags & PINMEM_SLICE_STOCK_REGISTERED, 0U);

    const std::span words = slice.as<uint32_t>();
    std::vector<uint32_t> expected(words.size());
    std::iota(expected.begin(), expected.end(), 1U);
    std::ranges::copy(expected, words.begin());
    device.upload(slice.data());
    std::vector<uint32_t> arrived(words.size());
    device.download(arrived.data());
    EXPECT_TRUE(arrived == expected);

    std::ranges::fill(words, 0U);
    device.download(slice.data());
    EXPECT_TRUE(std::ranges::equal(words, expected));
}

TEST_F(OnGpu, AThreadThatNeverUsedCudaRegistersInThePrimaryContext) {
    const DeviceBuffer device(kMiB);
    Slice slice;
    std::thread([&] { slice = client->acquire(kMiB); }).join();
    ASSERT_TRUE(slice.registered());
    EXPECT_EQ(cudaHostRegister(slice.data(), slice.size(), 0),
              cudaErrorHostMemoryAlreadyRegistered);
    std::thread([&] { EXPECT_NO_THROW(slice.release()); }).join();
}

TEST_F(OnGpu, NoPinOutlivesARelease) {
    DeviceBuffer device(kPool);
    for (int round = 0; round < 3; ++round) {
        const Slice slice = client->acquire(kPool);
        ASSERT_TRUE(slice.registered());
        device.upload(slice.data());
    }
    daemon->wait_until_idle();
    EXPECT_EQ(client->stats().missing_bytes, 0U);
}

TEST_F(OnGpu, TheExampleCopiesRegisteredMemory) {
    const Output output =
        run({locate("PINMEM_TEST_GPU_EXAMPLE", "libclient/examples/pinmem-example-cuda-copy")},
            {.env = daemon->client_env()});
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_EQ(output.out, "registered, same bytes\n");
}

TEST_F(OnGpu, TheBenchmarkReportsItsFigures) {
    const Output output = run({locate("PINMEM_TEST_GPU_BENCH", "tests/gpu/gpu-bench"), "--quick"},
                              {.env = daemon->client_env()});
    EXPECT_EQ(output.status, 0) << output.err;
    for (const char* kind : {"pinmem", "cudaHostAlloc", "pageable"}) {
        EXPECT_CONTAINS(output.out, concat("figure\tfirst copy, ", kind));
        EXPECT_CONTAINS(output.out, concat("figure\tbandwidth, ", kind));
    }
}

}  // namespace
}  // namespace pinmem::test
