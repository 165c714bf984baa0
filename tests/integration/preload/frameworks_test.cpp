// The frameworks' own sequences of driver calls, with smaller sizes. docs/frameworks.md names the
// versions that they were read from, and promises what these cases show.
#include <linux/mempolicy.h>
#include <sys/syscall.h>

#include <bit>
#include <cstring>
#include <thread>

#include "tests/integration/preload/fixture.hpp"

namespace pinmem::test {
namespace {

using namespace gpu::cuda;

class Replay : public Preload {
protected:
    // One copy to the device, which must bring the data and need no staging.
    static void expect_direct_upload(const Cuda& cuda, std::byte* host, size_t bytes) {
        std::memset(host, static_cast<int>(bytes % 251) + 1, bytes);
        std::string device(bytes, '\0');
        const int64_t staged = cuda.board().staged_copies;
        EXPECT_EQ(cuda.copy_async(device.data(), host, bytes), kSuccess);
        cuda.synchronize();
        EXPECT_EQ(std::memcmp(device.data(), host, bytes), 0);
        EXPECT_EQ(cuda.board().staged_copies, staged);
    }

    // What Tensor.is_pinned() comes down to.
    static bool is_pinned(const Cuda& cuda, void* address) {
        void* context = nullptr;
        return cuda.call("cuPointerGetAttribute", &context, kPointerContext, address) == kSuccess;
    }

    static void on_another_thread(const Cuda& cuda, const std::function<void()>& body) {
        std::thread([&] {
            cuda.start();
            body();
        }).join();
    }

    // The library keeps one step for the next small block.
    void expect_all_given_back(const Cuda& cuda) const {
        EXPECT_EQ(leased(), 0U);
        EXPECT_LE(charged(), kStep);
        EXPECT_EQ(cuda.board().registrations, 0);
    }
};

TEST_F(Replay, PyTorchsLoaderPinsBatchesOnItsThreadAndTheMainOneEmptiesTheCache) {
    with_cuda([&](const Cuda& cuda) {
        constexpr size_t kImages = 5 * kMiB;
        constexpr size_t kLabels = 200;
        std::vector<std::byte*> cache;
        on_another_thread(cuda, [&] {
            for (const size_t bytes : {kImages, kLabels, kImages, kLabels}) {
                cache.push_back(cuda.allocate(std::bit_ceil(bytes)));
            }
        });
        EXPECT_EQ(leased(), 16 * kMiB);
        EXPECT_EQ(charged(), kStep);
        EXPECT_TRUE(is_pinned(cuda, cache[2] + kImages - 1));
        expect_direct_upload(cuda, cache[0], kImages);
        expect_direct_upload(cuda, cache[1], kLabels);
        void* event = cuda.record_event();
        EXPECT_EQ(cuda.call("cuEventQuery", event), kSuccess);
        for (std::byte* block : cache) EXPECT_EQ(cuda.free(block), kSuccess);
        expect_all_given_back(cuda);
    });
}

TEST_F(Replay, PyTorchSetToRegisterKeepsMallocsPagesAndIsCharged) {
    with_cuda([&](const Cuda& cuda) {
        constexpr size_t kBytes = 8 * kMiB;
        auto* block = static_cast<std::byte*>(std::malloc(kBytes));
        for (size_t at = 0; at < kBytes; at += 4 * kKiB) block[at] = {};
        EXPECT_EQ(cuda.pin(block, kBytes), kSuccess);
        EXPECT_EQ(leased(), 0U);
        EXPECT_EQ(charged(), kBytes + ::getpagesize());  // it starts inside a page
        expect_direct_upload(cuda, block, kBytes);
        EXPECT_EQ(cuda.unpin(block), kSuccess);
        std::free(block);
        expect_all_given_back(cuda);
    });
}

TEST_F(Replay, VllmOffloadsMoreWeightsThanThePoolHoldsAndKernelsReachThemAll) {
    with_cuda([&](const Cuda& cuda) {
        constexpr size_t kWeight = 7 * kMiB;
        for (int layer = 0; layer < 5; ++layer) {
            std::byte* weight = cuda.allocate(std::bit_ceil(kWeight));
            EXPECT_TRUE(is_pinned(cuda, weight));
            void* view = nullptr;
            EXPECT_EQ(cuda.call("cuMemHostGetDevicePointer_v2", &view, weight, 0U), kSuccess);
            EXPECT_EQ(view, weight);
        }
        EXPECT_EQ(leased(), 32 * kMiB);
        EXPECT_EQ(charged(), 8 * kMiB);
    });
}

TEST_F(Replay, VllmSleepsInThePoolAndGivesItBackOnWaking) {
    with_cuda([&](const Cuda& cuda) {
        const std::string weights(6 * kMiB, 'w');
        for (int night = 0; night < 2; ++night) {
            daemon_.wait_until_idle();
            std::string device = weights;
            std::byte* backup = cuda.allocate(device.size());
            EXPECT_EQ(cuda.call("cuMemcpyDtoH_v2", backup, device.data(), device.size()), kSuccess);
            EXPECT_EQ(leased(), weights.size());
            device.assign(weights.size(), '\0');
            EXPECT_EQ(cuda.call("cuMemcpyHtoD_v2", device.data(), backup, device.size()), kSuccess);
            EXPECT_TRUE(device == weights);
            // It frees only what it finds pinned.
            EXPECT_TRUE(is_pinned(cuda, backup));
            EXPECT_EQ(cuda.free(backup), kSuccess);
            expect_all_given_back(cuda);
        }
    });
}

TEST_F(Replay, VllmsWorkersRegisterOneKvFileDuringACaptureAndItCountsOnce) {
    constexpr size_t kChunk = 4 * kMiB;
    constexpr size_t kBytes = 3 * kChunk;
    const Fd file(::memfd_create("vllm_offload", 0));
    must_call(::ftruncate(file.get(), kBytes), "ftruncate");
    const auto worker = [&](Link& parent) {
        const Cuda cuda;
        std::byte* region = map_memory(kBytes, MAP_SHARED | MAP_POPULATE, file.get());
        const auto register_region = [&] {
            cuda.start();
            int mode = kCaptureModeRelaxed;
            EXPECT_EQ(cuda.call("cuThreadExchangeStreamCaptureMode", &mode), kSuccess);
            for (size_t at = 0; at < kBytes; at += kChunk) {
                EXPECT_EQ(cuda.pin(region + at, kChunk), kSuccess);
            }
        };
        EXPECT_EQ(cuda.capture_around(register_region), kSuccess);
        parent.meet();
        parent.meet();
        for (size_t at = 0; at < kBytes; at += kChunk) EXPECT_EQ(cuda.unpin(region + at), kSuccess);
    };
    std::array<Child, 2> workers{Child(worker), Child(worker)};
    for (Child& child : workers) child.meet();
    EXPECT_EQ(charged(), kBytes);
    EXPECT_EQ(leased(), 0U);
    for (Child& child : workers) {
        EXPECT_EQ(charged(), kBytes);
        child.meet();
        EXPECT_EQ(child.wait(), 0);
    }
    EXPECT_EVENTUALLY(charged() == 0);
}

TEST_F(Replay, SglangRegistersItsCacheInChunksAndRollsBackOverAQuota) {
    reconfigure(config("10M"));
    with_cuda([&](const Cuda& cuda) {
        constexpr size_t kChunk = 4 * kMiB;
        std::byte* cache = map_memory(3 * kChunk, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE);
        EXPECT_EQ(cuda.pin(cache, kChunk), kSuccess);
        EXPECT_EQ(cuda.pin(cache + kChunk, kChunk), kSuccess);
        EXPECT_EQ(charged(), 2 * kChunk);
        EXPECT_EQ(leased(), 0U);
        expect_direct_upload(cuda, cache + kChunk, kChunk);
        EXPECT_EQ(cuda.pin(cache + 2 * kChunk, kChunk), kOutOfMemory);
        EXPECT_EQ(cuda.unpin(cache + kChunk), kSuccess);
        EXPECT_EQ(cuda.unpin(cache), kSuccess);
        expect_all_given_back(cuda);
    });
}

TEST_F(Replay, LmcachesOneBufferIsServedAndAChunkMayLieAnywhereInIt) {
    with_cuda([&](const Cuda& cuda) {
        constexpr size_t kBytes = 30 * kMiB;
        std::byte* buffer = cuda.allocate(kBytes);
        EXPECT_EQ(leased(), kBytes);
        EXPECT_EQ(charged(), 0U);
        std::byte* chunk = buffer + 15 * kMiB + 512;
        void* for_kernels = nullptr;
        EXPECT_EQ(cuda.call("cuMemHostGetDevicePointer_v2", &for_kernels, chunk, 0U), kSuccess);
        EXPECT_EQ(for_kernels, chunk);
        expect_direct_upload(cuda, chunk, 14 * kMiB);
        EXPECT_EQ(cuda.free(buffer), kSuccess);
        expect_all_given_back(cuda);
    });
}

TEST_F(Replay, LmcacheBoundToANodeKeepsItsPolicyAndIsCharged) {
    constexpr size_t kBytes = 32 * kMiB;
    std::byte* buffer = map_memory(kBytes);
    const unsigned long first_node = 1;
    SKIP_UNLESS(::syscall(SYS_mbind, buffer, kBytes, MPOL_BIND, &first_node, 64, 0) == 0,
                "mbind is forbidden");
    with_cuda([&](const Cuda& cuda) {
        std::memset(buffer, 0, kBytes);
        EXPECT_EQ(cuda.pin(buffer, kBytes), kSuccess);
        EXPECT_EQ(charged(), kBytes);
        EXPECT_EQ(leased(), 0U);
        int policy = MPOL_DEFAULT;
        ::syscall(SYS_get_mempolicy, &policy, nullptr, 0, buffer, MPOL_F_ADDR);
        EXPECT_EQ(policy, MPOL_BIND);
        EXPECT_EQ(cuda.unpin(buffer), kSuccess);
        expect_all_given_back(cuda);
    });
    ::munmap(buffer, kBytes);
}

TEST_F(Replay, LmcachesLazyBufferIsPopulatedAndChargedOnlyAsItGrows) {
    with_cuda([&](const Cuda& cuda) {
        constexpr size_t kChunk = 64 * kMiB;
        cuda.board().skips_pinning = 1;  // so only the library touches pages
        std::byte* buffer = map_memory(3 * kChunk);
        const auto grow = [&](std::byte* chunk) {
            EXPECT_EQ(cuda.call("cuMemHostRegister_v2", chunk, kChunk, kHostDeviceMap), kSuccess);
        };
        const auto middle_is_resident = [](std::byte* chunk) {
            unsigned char state = 0;
            must_call(::mincore(chunk + kChunk / 2, 1, &state), "mincore");
            return (state & 1U) != 0;
        };
        grow(buffer);
        on_another_thread(cuda, [&] { grow(buffer + kChunk); });
        EXPECT_EQ(charged(), 2 * kChunk);
        EXPECT_TRUE(middle_is_resident(buffer + kChunk));
        EXPECT_FALSE(middle_is_resident(buffer + 2 * kChunk));
        for (std::byte* chunk : {buffer, buffer + kChunk}) EXPECT_EQ(cuda.unpin(chunk), kSuccess);
        expect_all_given_back(cuda);
    });
}

TEST_F(Replay, DeepSpeedsPartitionIsServedAndItsOwnBuffersAreCharged) {
    with_cuda([&](const Cuda& cuda) {
        constexpr size_t kBytes = 3 * kMiB;
        std::byte* partition = cuda.allocate(std::bit_ceil(kBytes));
        EXPECT_EQ(leased(), 4 * kMiB);

        auto* native = static_cast<std::byte*>(std::aligned_alloc(::getpagesize(), kBytes));
        ::mlock(native, kBytes);
        EXPECT_EQ(charged(), 0U);
        EXPECT_EQ(cuda.pin(native, kBytes), kSuccess);
        EXPECT_EQ(charged(), kBytes);

        constexpr unsigned kFastFlags = kHostPortable | kHostDeviceMap | kHostWriteCombined;
        std::byte* fast = cuda.allocate(kBytes, kFastFlags);
        EXPECT_EQ(cuda.board().last_register_flags, kFastFlags);
        EXPECT_EQ(charged(), 2 * kBytes);
        EXPECT_EQ(leased(), 4 * kMiB);

        for (std::byte* buffer : {partition, native, fast}) {
            expect_direct_upload(cuda, buffer, kBytes);
        }
        EXPECT_EQ(cuda.unpin(native), kSuccess);
        std::free(native);
        EXPECT_EQ(charged(), kBytes);
    });
}

TEST_F(Replay, LlamaCppsHostBuffersAreServedUntilAQuotaSendsItToPageableMemory) {
    reconfigure(config("20M"));
    with_cuda([&](const Cuda& cuda) {
        std::byte* weights = cuda.allocate(12 * kMiB);
        std::array<std::byte*, 4> staging{};
        for (std::byte*& buffer : staging) buffer = cuda.allocate(kMiB);
        EXPECT_EQ(leased(), 12 * kMiB);
        EXPECT_EQ(charged(), 4 * kMiB);
        for (std::byte* buffer : staging) {
            expect_direct_upload(cuda, buffer, kMiB);
            EXPECT_EQ(cuda.free(buffer), kSuccess);
        }
        // It goes on after a refusal, and its next buffer must not suffer from that.
        EXPECT_EQ(cuda.try_allocate(10 * kMiB), kOutOfMemory);
        std::byte* output = cuda.allocate(4 * kMiB);
        EXPECT_EQ(leased(), 16 * kMiB);
        for (std::byte* buffer : {output, weights}) EXPECT_EQ(cuda.free(buffer), kSuccess);
        expect_all_given_back(cuda);
    });
}

}  // namespace
}  // namespace pinmem::test
