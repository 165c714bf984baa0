// The daemon's registration of its stock, on the test driver.
#include "tests/integration/client/helpers.hpp"
#include "tests/support/drivers/control.hpp"

namespace pinmem::test::stock_tests {
namespace {

constexpr int64_t kPool = 32 * kMiB;

DaemonOptions on_gpu(const RemoteGpu& gpu, const char* cuda, const char* modes = "default") {
    return {.config = pool_toml("32M", concat("cuda = '", cuda, "'")), .env = gpu.env(modes)};
}

TEST(StockRegistration, CoversTheStockAndEndsWithTheHandOut) {
    const RemoteGpu gpu;
    Daemon daemon(on_gpu(gpu, "auto"));
    EXPECT_EVENTUALLY(gpu.board().registered_bytes == kPool);
    {
        const Slice slice = client_of(daemon).acquire(10 * kMiB);
        EXPECT_TRUE(has_flag(slice, PINMEM_SLICE_STOCK_REGISTERED));
        EXPECT_FALSE(slice.registered());
        daemon.wait_until_filled();
        EXPECT_EVENTUALLY(gpu.board().registered_bytes == kPool - (10 * kMiB));
    }
    daemon.wait_until_idle();
    EXPECT_EVENTUALLY(gpu.board().registered_bytes == kPool);
    EXPECT_EQ(gpu.board().unregistered_after_unmap, 0);
}

TEST(StockRegistration, AutoNeverTakesAnExclusiveGpu) {
    const RemoteGpu gpu;
    const Daemon daemon(on_gpu(gpu, "auto", "exclusive,prohibited"));
    EXPECT_FALSE(has_flag(client_of(daemon).acquire(1), PINMEM_SLICE_STOCK_REGISTERED));
    EXPECT_EQ(gpu.board().initialised, 1);
    EXPECT_EQ(gpu.board().active_devices, 0);
}

TEST(StockRegistration, OnTakesAnExclusiveGpuOnlyIfThereIsNoOther) {
    for (const char* modes : {"exclusive,default", "prohibited,exclusive"}) {
        const RemoteGpu gpu;
        const Daemon daemon(on_gpu(gpu, "on", modes));
        EXPECT_EVENTUALLY(gpu.board().registered_bytes == kPool);
        EXPECT_EQ(gpu.board().active_devices, 0b10) << modes;
    }
}

TEST(StockRegistration, OffNeverTouchesTheDriver) {
    const RemoteGpu gpu;
    const Daemon daemon(on_gpu(gpu, "off"));
    EXPECT_FALSE(has_flag(client_of(daemon).acquire(1), PINMEM_SLICE_STOCK_REGISTERED));
    EXPECT_EQ(gpu.board().calls, 0);
}

TEST(StockRegistration, OnWithoutAGpuSaysSo) {
    const RemoteGpu gpu;
    DaemonOptions options = on_gpu(gpu, "on", "none");
    options.start = DaemonOptions::Start::kLater;
    Daemon daemon(options);
    daemon.launch();
    EXPECT_NE(daemon.wait_for_exit(), 0);
    EXPECT_CONTAINS(daemon.log(), "CUDA_ERROR_NO_DEVICE");
}

TEST(StockRegistration, DriverErrorsLoseNoCapacity) {
    for (const char* function : {"cuMemHostRegister", "cuMemHostUnregister", "cuCtxPushCurrent"}) {
        SCOPED_TRACE(function);
        const RemoteGpu gpu;
        const Daemon daemon(on_gpu(gpu, "auto"));
        const Client client = client_of(daemon);
        gpu.board().fail(function, 2, 0, 3);
        for (const size_t mebibytes : {6, 32, 2, 18}) {
            const Slice slice = client.acquire(mebibytes * kMiB, {.timeout_ms = 60'000});
            EXPECT_EQ(capacity_fault(daemon.stats()), "");
        }
        daemon.wait_until_idle();
        EXPECT_GT(gpu.board().injected_failures, 0);
    }
}

TEST(StockRegistration, PagesThatTheDriverKeptComeBackWhenItRecovers) {
    const RemoteGpu gpu;
    const Daemon daemon(on_gpu(gpu, "auto"));
    const Client client = client_of(daemon);
    gpu.board().fail("cuMemHostUnregister", 999);
    client.acquire(2 * kMiB).release();
    ASSERT_TRUE(daemon.wait_for_log("cannot unregister"));
    EXPECT_EQ(capacity_fault(daemon.stats()), "");
    gpu.board().stop_failing();
    client.acquire(2 * kMiB).release();
    daemon.wait_until_idle();
}

TEST(StockRegistration, StockThatTheDriverRefusedIsNotCalledRegistered) {
    const RemoteGpu gpu;
    gpu.board().fail("cuMemHostRegister", 2);
    const Daemon daemon(on_gpu(gpu, "auto"));
    EXPECT_FALSE(has_flag(client_of(daemon).acquire(1), PINMEM_SLICE_STOCK_REGISTERED));
    EXPECT_TRUE(daemon.wait_for_log("CUDA_ERROR_OUT_OF_MEMORY")) << daemon.log();
}

TEST(StockRegistration, SetCudaFreesTheGpuAndTakesItAgain) {
    SKIP_UNLESS_ROOT();
    const RemoteGpu gpu;
    const Bus bus;
    DaemonOptions options = on_gpu(gpu, "auto");
    options.bus = &bus;
    const Daemon daemon(options);
    EXPECT_EVENTUALLY(gpu.board().registered_bytes == kPool);

    must(bus.call("SetCuda", {false}));
    EXPECT_EVENTUALLY(gpu.board().registrations == 0 && gpu.board().active_devices == 0);
    EXPECT_FALSE(has_flag(client_of(daemon).acquire(1), PINMEM_SLICE_STOCK_REGISTERED));
    must(bus.call("SetCuda", {true}));
    EXPECT_EVENTUALLY(gpu.board().registered_bytes == kPool);
}

}  // namespace
}  // namespace pinmem::test::stock_tests
