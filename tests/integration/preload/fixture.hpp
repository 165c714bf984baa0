// This test program runs with the preload library in it, and each case's calls come from a forked
// child, which loads the test driver as the CUDA runtime would.
#pragma once

#include <sys/mman.h>

#include "common/gpu/cuda_memory_api.hpp"
#include "tests/support/drivers/control.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test {

inline constexpr uint64_t kQuota = kGiB;
inline constexpr uint64_t kStep = 2 * kMiB;

inline std::string preload_path() {
    return locate("PINMEM_TEST_PRELOAD", "libclient/libpinmem-preload.so");
}

inline std::byte* map_memory(size_t bytes, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1) {
    void* base = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, fd, 0);
    if (base == MAP_FAILED) give_up("cannot map ", format_size(bytes));
    return static_cast<std::byte*>(base);
}

// A started CUDA driver, and its calls on host memory.
class Cuda : public TestGpu {
public:
    Cuda() { start(); }

    int try_allocate(size_t bytes, unsigned flags = 0) const {
        void* base = nullptr;
        return call("cuMemHostAlloc", &base, bytes, flags);
    }
    std::byte* allocate(size_t bytes, unsigned flags = 0) const {
        std::byte* base = nullptr;
        EXPECT_EQ(call("cuMemHostAlloc", &base, bytes, flags), 0);
        return base;
    }
    int free(void* base) const { return call("cuMemFreeHost", base); }
    int pin(void* base, size_t bytes) const {
        return call("cuMemHostRegister_v2", base, bytes, 0U);
    }
    int unpin(void* base) const { return call("cuMemHostUnregister", base); }
};

class Preload : public testing::Test {
protected:
    static std::string config(const std::string& quota = "1G") {
        return pool_toml("32M", "backing = 'shmem'") + "[quota.default]\nuser = '" + quota + "'\n";
    }

    Preload() { ::setenv("PINMEM_SOCKET", daemon_.socket().c_str(), 1); }

    void reconfigure(const std::string& toml) {
        daemon_.write_config(daemon_.options().config = toml);
        daemon_.restart();
    }
    static void with_cuda(const std::function<void(const Cuda&)>& body) {
        EXPECT_EQ(in_child([&] { body(Cuda()); }), 0);
    }
    uint64_t leased() const { return daemon_.stats().leased; }
    uint64_t charged() const {
        const protocol::Stats stats = daemon_.stats();
        return stats.user_limit - stats.user_used - stats.headroom;
    }

    Daemon daemon_{{.config = config()}};
};

}  // namespace pinmem::test
