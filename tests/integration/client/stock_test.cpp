// The daemon's registration of its stock, on the test driver.
#include <csignal>

#include "common/files.hpp"
#include "tests/integration/client/helpers.hpp"
#include "tests/support/drivers/control.hpp"

namespace pinmem::test::stock_tests {
namespace {

constexpr int64_t kPool = 32 * kMiB;

DaemonOptions on_gpu(const RemoteGpu& gpu, const char* cuda, const char* modes = "default") {
    return {.config = pool_toml("32M", concat("cuda = '", cuda, "'")), .env = gpu.env(modes)};
}

// A daemon whose whole stock is registered, and a bus to watch it on.
struct Registered {
    explicit Registered(const RemoteGpu& gpu) : daemon(options(gpu)) {
        EXPECT_EVENTUALLY(bytes() == kPool);
    }
    DaemonOptions options(const RemoteGpu& gpu) const {
        DaemonOptions made = on_gpu(gpu, "auto");
        made.bus = &bus;
        return made;
    }
    uint64_t bytes() const { return bus.list("ListPools").at(0)["RegisteredBytes"].number; }

    Bus bus;
    Daemon daemon;
};

TEST(StockRegistration, CoversTheStockAndEndsAfterTheHandOut) {
    const RemoteGpu gpu;
    const Registered node(gpu);
    const Daemon& daemon = node.daemon;
    EXPECT_EQ(gpu.board().registered_bytes, kPool);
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

TEST(StockRegistration, OnWithADriverThatCrashesAtItsStartSaysSo) {
    const RemoteGpu gpu;
    gpu.board().fail("cuInit", GpuBoard::kCrash);
    DaemonOptions options = on_gpu(gpu, "on");
    options.start = DaemonOptions::Start::kLater;
    Daemon daemon(options);
    daemon.launch();
    EXPECT_EQ(daemon.wait_for_exit(), 1);
    EXPECT_CONTAINS(daemon.log(), "crashed at its start");
}

TEST(StockRegistration, ANewHelperThatCannotStartIsTriedAgain) {
    const RemoteGpu gpu;
    const Registered node(gpu);
    gpu.board().fail("cuInit", 999, 0, 2);
    const std::string children =
        concat("/proc/", node.daemon.pid(), "/task/", node.daemon.pid(), "/children");
    SKIP_UNLESS(exists(children), "needs a kernel with CONFIG_PROC_CHILDREN");
    ASSERT_EQ(::kill(std::stoi(must(read_file(children))), SIGKILL), 0);
    ASSERT_EVENTUALLY(gpu.board().injected_failures == 2);
    EXPECT_EVENTUALLY(node.bytes() == kPool);
}

TEST(StockRegistration, DriverErrorsLoseNoCapacity) {
    for (const char* function : {"cuMemHostRegister", "cuMemHostUnregister", "cuCtxPushCurrent"}) {
        SCOPED_TRACE(function);
        const RemoteGpu gpu;
        const Daemon daemon(on_gpu(gpu, "auto"));
        const Client client = client_of(daemon);
        EXPECT_EVENTUALLY(gpu.board().registered_bytes == kPool);
        gpu.board().fail(function, 2, 0, 3);
        for (const size_t mebibytes : {6, 32, 2, 18}) {
            const Slice slice = client.acquire(mebibytes * kMiB, {.timeout_ms = 60'000});
            EXPECT_EQ(capacity_fault(daemon.stats()), "");
        }
        EXPECT_EVENTUALLY(gpu.board().injected_failures > 0);
        daemon.wait_until_idle();
    }
}

TEST(StockRegistration, PagesThatTheDriverKeepsComeBackWithANewHelper) {
    const RemoteGpu gpu;
    const Registered node(gpu);
    gpu.board().fail("cuMemHostUnregister", 999);
    client_of(node.daemon).acquire(2 * kMiB).release();
    ASSERT_TRUE(node.daemon.wait_for_log("cannot unregister"));
    EXPECT_EQ(capacity_fault(node.daemon.stats()), "");
    node.daemon.wait_until_idle();
    EXPECT_EVENTUALLY(node.bytes() == kPool);
}

TEST(StockRegistration, LeavesTheDriverToTheClientAfterAHandOut) {
    const RemoteGpu gpu;
    const Registered node(gpu);
    const Client client = client_of(node.daemon);
    const auto asked = std::chrono::steady_clock::now().time_since_epoch();
    const Slice slice = client.acquire(6 * kMiB);
    ASSERT_EVENTUALLY(gpu.board().last_unregistration_ns > 0);
    EXPECT_GE(gpu.board().last_unregistration_ns, (asked + Duration(500)).count());
}

TEST(StockRegistration, DriverThatHangsOrCrashesStopsNoHandOut) {
    for (const int fault : {GpuBoard::kHang, GpuBoard::kCrash}) {
        for (const char* function : {"cuMemHostRegister", "cuMemHostUnregister"}) {
            SCOPED_TRACE(concat(function, " ", fault));
            const RemoteGpu gpu;
            const Registered node(gpu);
            const Client client = client_of(node.daemon);
            gpu.board().fail(function, fault);
            client.acquire(2 * kMiB).release();
            ASSERT_EVENTUALLY(gpu.board().injected_failures > 0);
            // Each needs the pages that the last one had.
            for (int round = 0; round < 3; ++round) {
                client.acquire(kPool, {.timeout_ms = 60'000}).release();
            }
            gpu.board().stop_failing();
            EXPECT_EVENTUALLY(node.bytes() == kPool);
        }
    }
}

TEST(StockRegistration, DriverThatHangsAtItsStartStopsNeitherTheDaemonNorCudaOff) {
    SKIP_UNLESS_ROOT();
    const RemoteGpu gpu;
    gpu.board().fail("cuDevicePrimaryCtxRetain", GpuBoard::kHang);
    const Bus bus;
    DaemonOptions options = on_gpu(gpu, "on");
    options.bus = &bus;
    const Daemon daemon(options);
    EXPECT_FALSE(has_flag(client_of(daemon).acquire(1), PINMEM_SLICE_STOCK_REGISTERED));
    EXPECT_EQ(bus.list("ListPools").at(0)["Cuda"].text, "starting");
    EXPECT_TRUE(gpu.device_is_open());
    must(bus.call("SetCuda", {false}));
    EXPECT_FALSE(gpu.device_is_open());
}

TEST(StockRegistration, NoProcessOutlivesTheDaemon) {
    const RemoteGpu gpu;
    Registered node(gpu);
    node.daemon.stop();
    EXPECT_FALSE(gpu.device_is_open());

    gpu.board().fail("cuMemHostRegister", GpuBoard::kHang);
    node.daemon.start();
    ASSERT_EVENTUALLY(gpu.board().injected_failures > 0);
    node.daemon.kill();
    EXPECT_EVENTUALLY(!gpu.device_is_open());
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
    const Registered node(gpu);
    EXPECT_TRUE(gpu.device_is_open());

    must(node.bus.call("SetCuda", {false}));
    EXPECT_FALSE(gpu.device_is_open());
    EXPECT_FALSE(has_flag(client_of(node.daemon).acquire(1), PINMEM_SLICE_STOCK_REGISTERED));
    must(node.bus.call("SetCuda", {true}));
    EXPECT_EVENTUALLY(node.bytes() == kPool);
}

}  // namespace
}  // namespace pinmem::test::stock_tests
