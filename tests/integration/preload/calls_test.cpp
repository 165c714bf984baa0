// What each of the drivers' calls gets from the preload library.
#include <dlfcn.h>

#include <filesystem>
#include <pinmem/pinmem.hpp>
#include <thread>

#include "common/files.hpp"
#include "libclient/preload/populate.hpp"
#include "tests/integration/preload/fixture.hpp"

namespace pinmem::test {
namespace {

using namespace gpu::cuda;

// Starts again with the library, which the programs that we start then do not inherit.
[[gnu::constructor]] void run_preloaded(int /*argc*/, char** argv) {
    if (::getenv("PINMEM_TEST_PRELOADED") == nullptr) {
        ::setenv("PINMEM_TEST_PRELOADED", "1", 1);
        ::setenv("LD_PRELOAD", preload_path().c_str(), 1);
        must_call(::execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), argv), "exec");
    }
    ::unsetenv("LD_PRELOAD");
}

bool is_hook(void* function) {
    Dl_info info{};
    return ::dladdr(function, &info) != 0 && contains(info.dli_fname, "libpinmem-preload");
}

TEST_F(Preload, ALargeAllocationIsASliceRegisteredInOnePiece) {
    with_cuda([&](const Cuda& cuda) {
        std::byte* block = cuda.allocate(21 * kMiB);
        EXPECT_EQ(leased(), 22 * kMiB);
        EXPECT_EQ(charged(), 0U);
        EXPECT_EQ(cuda.board().allocated_bytes, 0);
        EXPECT_EQ(cuda.board().registrations, 1);
        EXPECT_EQ(cuda.board().last_register_flags, kHostPortable | kHostDeviceMap);
        void* other = nullptr;
        EXPECT_EQ(cuda.call("cuMemAllocHost_v2", &other, 2 * kMiB), 0);
        EXPECT_EQ(leased(), 24 * kMiB);
        EXPECT_EQ(cuda.free(block), 0);
        EXPECT_EQ(cuda.free(other), 0);
        EXPECT_EQ(leased(), 0U);
        EXPECT_EQ(cuda.board().registrations, 0);
        EXPECT_EQ(cuda.board().unregistered_after_unmap, 0);
    });
}

TEST_F(Preload, WhatThePoolCannotServeIsTheDriversAndCharged) {
    with_cuda([&](const Cuda& cuda) {
        const auto expect_charged = [&](const char* why, size_t bytes, unsigned flags = 0) {
            SCOPED_TRACE(why);
            void* block = cuda.allocate(bytes, flags);
            EXPECT_EQ(cuda.board().allocated_bytes, bytes);
            EXPECT_EQ(leased(), 0U);
            EXPECT_EQ(charged(), bytes);
            EXPECT_EQ(cuda.free(block), 0);
            EXPECT_EQ(charged(), 0U);
        };
        expect_charged("write-combined", 4 * kMiB, kHostWriteCombined);
        expect_charged("beyond the pool", 33 * kMiB);
        cuda.board().fail("cuMemHostRegister", kInvalidValue, 0, 1);
        expect_charged("refused in one piece", 8 * kMiB);
        cuda.board().needs_device_pointers = 1;
        expect_charged("no host pointers", 4 * kMiB);
    });
}

TEST_F(Preload, AShareOfThePoolsFailsNobody) {
    reconfigure(config("25%"));
    with_cuda([&](const Cuda& cuda) {
        cuda.allocate(8 * kMiB);
        cuda.allocate(8 * kMiB);
        EXPECT_EQ(leased(), 8 * kMiB);
        EXPECT_EQ(cuda.board().allocated_bytes, 8 * kMiB);
    });
}

TEST_F(Preload, SmallAllocationsShareAStepAndAskNobody) {
    with_cuda([&](const Cuda& cuda) {
        EXPECT_EQ(cuda.free(cuda.allocate(100)), 0);
        EXPECT_EQ(charged(), kStep);
        // A question to the stopped daemon would end in going uncharged.
        ::kill(daemon_.pid(), SIGSTOP);
        for (int round = 0; round < 100; ++round) EXPECT_EQ(cuda.free(cuda.allocate(kMiB)), 0);
        cuda.allocate(kMiB);
        cuda.allocate(kMiB);
        ::kill(daemon_.pid(), SIGCONT);
        cuda.allocate(1);
        EXPECT_EQ(charged(), 2 * kStep);
        EXPECT_EQ(leased(), 0U);
    });
}

TEST_F(Preload, AQuotaIsMetToTheByteWhateverWasChargedAhead) {
    constexpr size_t kFirst = 64 * kKiB;  // whole pages, as a large block's charge is
    for (const size_t last : {kFirst, kMiB, 100 * kMiB}) {
        with_cuda([&](const Cuda& cuda) {
            cuda.board().skips_pinning = 1;
            EXPECT_EQ(cuda.call("cuMemHostRegister_v2", map_memory(kQuota), kQuota - last - kFirst,
                                kRegisterReadOnly),
                      0);
            cuda.allocate(100);
            cuda.allocate(kFirst - 100);
            EXPECT_EQ(cuda.try_allocate(last + 1), kOutOfMemory);
            void* block = cuda.allocate(last);
            EXPECT_EQ(charged(), kQuota);
            EXPECT_EQ(cuda.try_allocate(1), kOutOfMemory);
            EXPECT_EQ(cuda.pin(map_memory(4096), 4096), kOutOfMemory);
            EXPECT_EQ(cuda.pin(block, last), kInvalidValue);
            EXPECT_EQ(cuda.free(block), 0);
            cuda.allocate(last);
        });
        EXPECT_EVENTUALLY(charged() == 0);
    }
}

TEST_F(Preload, ARegistrationKeepsItsPagesAndIsCharged) {
    with_cuda([&](const Cuda& cuda) {
        std::byte* memory = map_memory(600 * kMiB);
        memory[1] = std::byte{7};
        cuda.board().skips_pinning = 1;
        EXPECT_EQ(cuda.call("cuMemHostRegister_v2", memory, 600 * kMiB, kRegisterReadOnly), 0);
        EXPECT_EQ(charged(), 600 * kMiB);
        EXPECT_EQ(memory[1], std::byte{7});
        // Once within the quota, and once beyond it.
        EXPECT_EQ(cuda.pin(memory, 4 * kMiB), kAlreadyRegistered);
        EXPECT_EQ(cuda.pin(memory, 600 * kMiB), kAlreadyRegistered);
        cuda.board().fail("cuMemHostUnregister", kOperatingSystem, 0, 1);
        EXPECT_EQ(cuda.unpin(memory), kOperatingSystem);
        EXPECT_EQ(charged(), 600 * kMiB);
        EXPECT_EQ(cuda.unpin(memory), 0);
        EXPECT_EQ(charged(), 0U);
    });
}

TEST_F(Preload, OnlyALargeUntouchedAnonymousRangeIsPopulated) {
    constexpr size_t kBytes = 36 * kMiB;
    const auto resident_pages = [](std::byte* base) {
        std::vector<unsigned char> pages(kBytes / ::getpagesize());
        must_call(::mincore(base, kBytes, pages.data()), "mincore");
        return 100 * std::ranges::count(pages, 1) / pages.size();
    };
    with_cuda([&](const Cuda& cuda) {
        cuda.board().skips_pinning = 1;  // so only the library touches pages
        for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
            std::byte* memory = map_memory(kBytes, sharing | MAP_ANONYMOUS);
            memory[kMiB] = std::byte{7};
            EXPECT_EQ(cuda.pin(memory + 16, kBytes - 32), 0);
            EXPECT_EQ(resident_pages(memory), 100U);
            EXPECT_EQ(memory[kMiB], std::byte{7});
            EXPECT_EQ(cuda.unpin(memory + 16), 0);
            EXPECT_NE(::mremap(memory, kBytes, 2 * kBytes, MREMAP_MAYMOVE), MAP_FAILED);
        }
        EXPECT_CONTAINS(must(read_file("/proc/self/smaps")), " hg");

        std::byte* touched = map_memory(kBytes);
        std::fill_n(touched, kBytes / 4 * 3, std::byte{1});
        const Fd file(::memfd_create("file", 0));
        must_call(::ftruncate(file.get(), kBytes), "ftruncate");
        for (std::byte* memory : {touched, map_memory(kBytes, MAP_SHARED, file.get())}) {
            EXPECT_EQ(cuda.pin(memory, kBytes), 0);
            EXPECT_LT(resident_pages(memory), 90U);
        }
    });
}

TEST(PreloadPopulating, CoversARangeOnceAndSplitsNoHugepageAmongThreads) {
    constexpr uintptr_t kBegin = 4 * kGiB - 9 * kMiB;
    for (const size_t hugepage : {2 * kMiB, 32 * kMiB, 512 * kMiB}) {
        for (const uintptr_t end : {kBegin + 33 * kMiB, 5 * kGiB, 5 * kGiB + 509 * kMiB}) {
            uintptr_t done = kBegin;
            for (uintptr_t at = round_down(kBegin, preload::kChunk); at < end;
                 at += preload::kChunk) {
                const auto [from, bytes] = preload::part_to_populate(at, kBegin, end, hugepage);
                if (bytes == 0) continue;
                ASSERT_EQ(from, done);
                const uintptr_t page = round_down(from, hugepage);
                const bool in_hugepage = page >= kBegin && page + hugepage <= end;
                EXPECT_TRUE(!in_hugepage || from == page) << "a second thread would fault it";
                EXPECT_LE(bytes, std::max(preload::kChunk, in_hugepage ? hugepage : 0));
                done += bytes;
            }
            EXPECT_EQ(done, end);
        }
    }
}

TEST_F(Preload, ASliceOfTheProgramsOwnLibpinmemCountsOnce) {
    with_cuda([&](const Cuda& cuda) {
        pinmem::Client client;
        const pinmem::Slice registered = client.acquire(22 * kMiB);
        EXPECT_EQ(cuda.board().registered_bytes, 22 * kMiB);
        const pinmem::Slice plain = client.acquire(2 * kMiB, {.registration = PINMEM_REGISTER_OFF});
        EXPECT_EQ(cuda.pin(plain.data(), 4096), 0);
        EXPECT_EQ(charged(), 0U);
        EXPECT_EQ(leased(), 24 * kMiB);
    });
}

TEST_F(Preload, ASharedFileCountsOnceForAllWhoRegisterIt) {
    const Fd file(::memfd_create("cache", 0));
    must_call(::ftruncate(file.get(), 12 * kMiB), "ftruncate");
    const auto holder = [&](int sharing, size_t offset) {
        auto child = std::make_unique<Child>([&](Link& parent) {
            std::byte* memory = map_memory(12 * kMiB, sharing, file.get());
            EXPECT_EQ(Cuda().pin(memory + offset, 6 * kMiB), 0);
            parent.meet_and_stay();
        });
        child->meet();
        return child;
    };
    const auto first = holder(MAP_SHARED, 0);
    const auto same = holder(MAP_SHARED, 0);
    EXPECT_EQ(charged(), 6 * kMiB);
    const auto other_range = holder(MAP_SHARED, 6 * kMiB);
    EXPECT_EQ(charged(), 12 * kMiB);
    const auto copy = holder(MAP_PRIVATE, 0);
    EXPECT_EQ(charged(), 18 * kMiB);
}

TEST_F(Preload, AFreeWaitsForTheDeviceBeforeItReleases) {
    with_cuda([&](const Cuda& cuda) {
        std::byte* block = cuda.allocate(2 * kMiB);
        block[0] = std::byte{7};
        std::byte copy{};
        cuda.hold();
        EXPECT_EQ(cuda.copy_async(&copy, block, 1), 0);
        std::jthread without_a_context([&] { EXPECT_EQ(cuda.free(block), 0); });
        // The library's stand-in, which it is freeing.
        EXPECT_EVENTUALLY(cuda.board().allocated_bytes > 0);
        EXPECT_EQ(leased(), 2 * kMiB);
        cuda.resume();
        without_a_context.join();
        EXPECT_EQ(copy, std::byte{7});
        EXPECT_EQ(cuda.board().unregistered_in_flight, 0);
        EXPECT_EQ(leased(), 0U);
    });
}

TEST_F(Preload, AServedBlockAnswersAsTheDriversOwnDoes) {
    with_cuda([&](const Cuda& cuda) {
        const auto answers = [&](size_t bytes, unsigned flags) {
            std::byte* block = cuda.allocate(bytes, flags);
            unsigned at_start = 99;
            unsigned inside = 99;
            std::byte* device = nullptr;
            const std::vector<int64_t> all{
                cuda.call("cuMemHostGetFlags", &at_start, block),
                cuda.call("cuMemHostGetFlags", &inside, block + bytes - 1),
                cuda.call("cuMemHostGetFlags", nullptr, block),
                at_start,
                inside,
                cuda.call("cuMemHostGetDevicePointer_v2", &device, block + 5, 0U),
                device - block,
                cuda.pin(block + 4096, 4096),
                cuda.unpin(block),
                cuda.free(block + 4096),
                cuda.free(&device),
                cuda.free(nullptr),
                cuda.call("cuMemHostAlloc", nullptr, bytes, flags),
                cuda.try_allocate(bytes, 0x80),
                cuda.free(block),
                cuda.free(block)};
            return all;
        };
        for (const unsigned flags : {0U, kHostPortable, kHostDeviceMap}) {
            EXPECT_EQ(answers(2 * kMiB, flags), answers(kMiB, flags));
        }
        EXPECT_EQ(cuda.try_allocate(0), 0);
        EXPECT_EQ(cuda.try_allocate(SIZE_MAX), kOutOfMemory);
        std::jthread([&] { EXPECT_EQ(cuda.try_allocate(2 * kMiB), kInvalidContext); }).join();
        EXPECT_EQ(leased(), 0U);
        EXPECT_EQ(cuda.board().registrations, 0);
    });
}

TEST_F(Preload, GetProcAddressGivesTheHookForEachVersion) {
    with_cuda([&](const Cuda& cuda) {
        const auto find = [&](const char* name, int version) {
            void* by_four = nullptr;
            void* by_five = nullptr;
            int status = -1;
            cuda.call("cuGetProcAddress", name, &by_four, version, uint64_t{0});
            EXPECT_EQ(
                cuda.call("cuGetProcAddress_v2", name, &by_five, version, uint64_t{0}, &status), 0);
            EXPECT_EQ(by_four, by_five);
            EXPECT_EQ(status, by_five == nullptr ? 1 : 0);
            return by_five;
        };
        EXPECT_EQ(find("cuGetProcAddress", 11030), ::dlsym(RTLD_DEFAULT, "cuGetProcAddress"));
        EXPECT_EQ(find("cuGetProcAddress", 13000), ::dlsym(RTLD_DEFAULT, "cuGetProcAddress_v2"));
        EXPECT_EQ(find("cuMemHostRegister", 6050), ::dlsym(RTLD_DEFAULT, "cuMemHostRegister_v2"));
        EXPECT_TRUE(is_hook(find("cuDevicePrimaryCtxReset", 7000)));
        EXPECT_FALSE(is_hook(find("cuMemHostGetDevicePointer", 3020)));
        EXPECT_EQ(find("", 12000), nullptr);
        EXPECT_EQ(find("cuMemHostAllocate", 12000), nullptr);

        using Allocate = int (*)(void**, size_t, unsigned);
        void* block = nullptr;
        EXPECT_EQ(reinterpret_cast<Allocate>(find("cuMemHostAlloc", 2020))(&block, 4 * kMiB, 0), 0);
        EXPECT_EQ(leased(), 4 * kMiB);
    });
}

TEST(PreloadLookup, DlsymFindsAHookOnlyWhereItWouldHaveFoundTheDriver) {
    const int status = in_child([] {
        for (void* handle : {RTLD_DEFAULT, RTLD_NEXT, ::dlopen(nullptr, RTLD_NOW),
                             ::dlopen("libc.so.6", RTLD_NOW)}) {
            EXPECT_EQ(::dlsym(handle, "cuMemHostAlloc"), nullptr);
            EXPECT_NE(::dlerror(), nullptr);
        }
        void* driver = ::dlopen((test_driver_dir() + "/libcuda.so.1").c_str(), RTLD_NOW);
        EXPECT_TRUE(is_hook(::dlsym(driver, "cuMemHostAlloc")));
        EXPECT_EQ(::dlerror(), nullptr);
        EXPECT_FALSE(is_hook(::dlsym(driver, "cuMemHostGetDevicePointer_v2")));
        EXPECT_EQ(::dlsym(driver, "hipHostMalloc"), nullptr);
        const std::string other = locate("PINMEM_TEST_NEIGHBOUR", "libneighbour.so");
        void* namesake = ::dlsym(::dlopen(other.c_str(), RTLD_NOW), "cuMemHostAlloc");
        EXPECT_TRUE(namesake != nullptr && !is_hook(namesake));
    });
    EXPECT_EQ(status, 0);
}

TEST_F(Preload, HipDoesItsOwnWorkAndIsCharged) {
    const int status = in_child([&] {
        const TestGpu hip(gpu::Vendor::kHip);
        void* block = nullptr;
        const auto expect_refund_by = [&](const char* function) {
            EXPECT_EQ(charged(), 4 * kMiB) << function;
            EXPECT_EQ(hip.board().registered_bytes, 4 * kMiB);
            EXPECT_EQ(hip.call(function, block), 0);
            EXPECT_EQ(charged(), 0U) << function;
        };
        EXPECT_EQ(hip.call("hipHostMalloc", &block, 4 * kMiB, 0U), 0);
        EXPECT_EQ(leased(), 0U);
        expect_refund_by("hipHostFree");
        EXPECT_EQ(hip.call("hipHostAlloc", &block, 4 * kMiB, 0U), 0);
        expect_refund_by("hipFree");
        EXPECT_EQ(hip.call("hipMallocHost", &block, 4 * kMiB), 0);
        expect_refund_by("hipFreeHost");
        EXPECT_EQ(hip.call("hipMemAllocHost", &block, 4 * kMiB), 0);
        expect_refund_by("hipDeviceReset");
        EXPECT_EQ(hip.call("hipHostRegister", block = map_memory(4 * kMiB), 4 * kMiB, 0U), 0);
        expect_refund_by("hipHostUnregister");
        EXPECT_EQ(hip.call("hipGetLastError"), 0);
        EXPECT_EQ(hip.call("hipHostMalloc", &block, kQuota + 1, 0U), kOutOfMemory);
        EXPECT_EQ(hip.call("hipGetProcAddress", "hipHostMalloc", &block, 600, uint64_t{0}, nullptr),
                  0);
        EXPECT_TRUE(is_hook(block));
    });
    EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace pinmem::test
