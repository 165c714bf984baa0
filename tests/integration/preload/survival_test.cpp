// The preload library fails no program, whatever that or the daemon does.
#include <dlfcn.h>
#include <link.h>
#include <sys/socket.h>

#include <random>
#include <thread>

#include "protocol/transport.hpp"
#include "tests/integration/preload/fixture.hpp"

namespace pinmem::test {
namespace {

using namespace gpu::cuda;

// One call of each kind, undone again.
void use_each_call(const Cuda& cuda) {
    for (const size_t bytes : {kKiB, 2 * kMiB}) {
        errno = EDOM;
        std::byte* block = cuda.allocate(bytes);
        block[bytes - 1] = std::byte{1};
        EXPECT_EQ(cuda.free(block), 0);
        std::byte* own = map_memory(bytes);
        EXPECT_EQ(cuda.pin(own, bytes), 0);
        EXPECT_EQ(cuda.unpin(own), 0);
        EXPECT_EQ(errno, EDOM);
        ::munmap(own, bytes);
    }
}

TEST_F(Preload, EndingAContextFreesWhatWasPinnedInIt) {
    with_cuda([&](const Cuda& cuda) {
        const auto pin_some = [&] {
            cuda.allocate(2 * kMiB);
            cuda.allocate(3 * kMiB, kHostWriteCombined);
            EXPECT_EQ(cuda.pin(map_memory(4 * kMiB), 4 * kMiB), 0);
        };
        const auto expect_sets = [&](uint64_t count, const char* after) {
            EXPECT_EQ(leased(), count * 2 * kMiB) << after;
            EXPECT_EQ(charged(), count * 7 * kMiB) << after;
        };
        pin_some();
        void* context = nullptr;
        for (const char* end : {"cuCtxDestroy", "cuCtxDestroy_v2", "cuCtxDetach"}) {
            EXPECT_EQ(cuda.call("cuCtxCreate_v2", &context, 0U, 0), 0);
            pin_some();
            EXPECT_EQ(cuda.call("cuCtxAttach", &context, 0U), 0);
            EXPECT_EQ(cuda.call("cuCtxDetach", context), 0);
            expect_sets(2, "a detach that is not the last");
            EXPECT_EQ(cuda.call(end, context), 0);
            expect_sets(1, end);
        }
        for (const char* reset : {"cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset_v2"}) {
            EXPECT_EQ(cuda.call(reset, 0), 0);
            expect_sets(0, reset);
            pin_some();
        }
        EXPECT_EQ(cuda.call("cuDevicePrimaryCtxRetain", &context, 0), 0);
        EXPECT_EQ(cuda.call("cuDevicePrimaryCtxRelease_v2", 0), 0);
        expect_sets(1, "a release that is not the last");
        EXPECT_EQ(cuda.call("cuDevicePrimaryCtxRelease", 0), 0);
        expect_sets(0, "the last release");
        EXPECT_EQ(cuda.board().active_devices, 0);
    });
}

TEST_F(Preload, ACaptureIsSpoiltOnlyWhereTheDriverWouldSpoilIt) {
    with_cuda([&](const Cuda& cuda) {
        const int relaxed = cuda.capture_around([&] {
            cuda.start();
            int mode = kCaptureModeRelaxed;
            cuda.call("cuThreadExchangeStreamCaptureMode", &mode);
            use_each_call(cuda);
        });
        EXPECT_EQ(relaxed, 0);
        for (const size_t bytes : {kKiB, 2 * kMiB}) {
            void* block = cuda.allocate(bytes);
            EXPECT_NE(cuda.capture_around([&] { EXPECT_EQ(cuda.free(block), 900); }), 0);
            EXPECT_EQ(cuda.free(block), 0);
        }
        EXPECT_EQ(leased(), 0U);
    });
}

TEST_F(Preload, AFreeThatTheDriverFailsLosesNothing) {
    with_cuda([&](const Cuda& cuda) {
        std::byte* block = cuda.allocate(2 * kMiB);
        cuda.board().fail("cuCtxPushCurrent", kDeinitialized, 0, 1);
        EXPECT_EQ(cuda.free(block), kDeinitialized);
        block[0] = std::byte{1};
        cuda.board().fail("cuMemHostAlloc", kOutOfMemory, 0, 1);
        EXPECT_EQ(cuda.free(block), 0);

        // The driver still has these addresses, so nothing else may get them.
        block = cuda.allocate(2 * kMiB);
        cuda.board().fail("cuMemHostUnregister", kOperatingSystem, 0, 1);
        EXPECT_EQ(cuda.free(block), 0);
        EXPECT_EQ(::msync(block, 2 * kMiB, MS_ASYNC), 0);
        EXPECT_EQ(cuda.board().registrations, 1);
    });
}

TEST_F(Preload, ManyRegistrationsTakeFewChargesAndAllCount) {
    reconfigure(config("64G") + "[limits]\nextents = 400\n");
    with_cuda([&](const Cuda& cuda) {
        cuda.board().skips_pinning = 1;
        const uint64_t small = std::max<uint64_t>(16 * kKiB, ::getpagesize());
        for (const auto& [count, bytes] : {std::pair{40'000U, small}, {4'000U, 2 * kMiB}}) {
            const uint64_t total = count * bytes;
            std::byte* memory = map_memory(total);
            for (uint64_t at = 0; at < total; at += bytes)
                ASSERT_EQ(cuda.pin(memory + at, bytes), 0);
            EXPECT_GE(charged(), total);
            EXPECT_LE(charged(), total + total / 16);
            for (uint64_t at = 0; at < total; at += bytes) ASSERT_EQ(cuda.unpin(memory + at), 0);
            EXPECT_LE(charged(), kStep);
        }
    });
}

TEST_F(Preload, ARegistrationIsChargedForEveryPageThatItTouches) {
    with_cuda([&](const Cuda& cuda) {
        cuda.board().skips_pinning = 1;
        const auto page = static_cast<size_t>(::getpagesize());
        std::byte* memory = map_memory(8 * kMiB);
        for (size_t at = page - 32; at < 8 * kMiB; at += 2 * page)
            ASSERT_EQ(cuda.pin(memory + at, 64), 0);
        EXPECT_GE(charged(), 8 * kMiB);
    });
}

TEST_F(Preload, ALimitOnCountsIsNoQuota) {
    reconfigure(config() + "[limits]\nextents = 2\n");
    with_cuda([&](const Cuda& cuda) {
        for (int count = 0; count < 4; ++count) cuda.allocate(2 * kMiB);
        EXPECT_EQ(leased() + charged(), 4 * kMiB);
    });
}

TEST_F(Preload, ThreadsPinAndFreeEachOthersBlocksWhileAnotherForks) {
    with_cuda([&](const Cuda& cuda) {
        cuda.board().skips_pinning = 1;
        std::array<std::atomic<std::byte*>, 8> slots{};
        std::vector<std::jthread> threads;
        for (unsigned seed = 0; seed < 4; ++seed) {
            threads.emplace_back([&, seed] {
                cuda.start();
                std::minstd_rand random(seed + 1);
                for (int round = 0; round < 150; ++round) {
                    std::byte* block = cuda.allocate(1 + random() % (9 * kMiB / 4));
                    block[0] = std::byte{1};
                    EXPECT_EQ(cuda.free(slots.at(random() % slots.size()).exchange(block)), 0);
                }
            });
        }
        for (int round = 0; round < 10; ++round) {
            const int status = in_child([&] {
                // It hangs if the fork caught one of the library's looks at the loader's list.
                EXPECT_EQ(::dl_iterate_phdr([](auto...) { return 1; }, nullptr), 1);
                EXPECT_EQ(cuda.free(slots[0]), kNotInitialized);
            });
            EXPECT_EQ(status, 0);
        }
        threads.clear();
        for (const auto& slot : slots) EXPECT_EQ(cuda.free(slot), 0);
        EXPECT_EQ(cuda.board().registrations, 0);
        EXPECT_EVENTUALLY(leased() == 0 && charged() <= kStep);
    });
}

TEST_F(Preload, AForkedChildReadsItsParentsBlocksAndEndsNoneOfThem) {
    with_cuda([&](const Cuda& cuda) {
        std::byte* block = cuda.allocate(2 * kMiB);
        cuda.allocate(3 * kMiB, kHostWriteCombined);
        block[9] = std::byte{7};
        const int status = in_child([&] {
            EXPECT_EQ(cuda.free(block), kNotInitialized);
            EXPECT_EQ(cuda.try_allocate(2 * kMiB), kNotInitialized);
            EXPECT_EQ(block[9], std::byte{7});
        });
        EXPECT_EQ(status, 0);
        EXPECT_EQ(leased(), 2 * kMiB);
        EXPECT_EQ(charged(), 3 * kMiB);
        use_each_call(cuda);
    });
}

TEST_F(Preload, AHookStillWorksAfterItsDriverIsClosedAndOpenedAgain) {
    const int status = in_child([&] {
        const std::string path = test_driver_dir() + "/libcuda.so.1";
        void* driver = ::dlopen(path.c_str(), RTLD_NOW);
        const auto free = reinterpret_cast<int (*)(void*)>(::dlsym(driver, "cuMemFreeHost"));
        EXPECT_EQ(::dlclose(driver), 0);
        EXPECT_EQ(free(nullptr), kNotInitialized);
        EXPECT_EQ(::dlclose(::dlopen(preload_path().c_str(), RTLD_NOW)), 0);
        EXPECT_EQ(free(Cuda().allocate(2 * kMiB)), 0);
    });
    EXPECT_EQ(status, 0);
}

TEST_F(Preload, AProgramThatClosesEveryFdGoesOn) {
    with_cuda([&](const Cuda& cuda) {
        cuda.board().skips_pinning = 1;  // the driver's pins are fds too
        void* block = cuda.allocate(2 * kMiB);
        ::close_range(3, ~0U, 0);
        cuda.allocate(4 * kMiB);
        EXPECT_EQ(cuda.free(block), 0);
        EXPECT_EQ(leased(), 4 * kMiB);
    });
}

TEST_F(Preload, ItGoesOnWithoutADaemonAndUsesOneThatComesBack) {
    Child program([&](Link& parent) {
        const Cuda cuda;
        std::byte* served = cuda.allocate(2 * kMiB);
        void* driver_own = cuda.allocate(3 * kMiB, kHostWriteCombined);
        parent.meet();
        parent.meet();
        use_each_call(cuda);
        served[0] = std::byte{1};
        EXPECT_EQ(cuda.free(served), 0);
        EXPECT_EQ(cuda.free(driver_own), 0);
        cuda.board().skips_pinning = 1;
        std::byte* untouched = map_memory(2 * kQuota);
        EXPECT_EQ(cuda.pin(untouched, 2 * kQuota), 0);
        EXPECT_LT(read_kib_field("/proc/self/status", "RssAnon"), 100 * kMiB);
        parent.meet();
        parent.meet();
        EXPECT_TRUE(wait_until([&] {
            void* block = cuda.allocate(2 * kMiB);
            return cuda.board().allocated_bytes == 0 || cuda.free(block) != 0;
        }));
        EXPECT_EQ(leased(), 2 * kMiB);
    });
    program.meet();
    daemon_.kill();
    program.meet();
    program.meet();
    daemon_.start();
    program.meet();
    EXPECT_EQ(program.wait(), 0);
}

// Were each call to wait for it, the child would outlast the harness's patience.
TEST_F(Preload, AHungDaemonIsWaitedForOnce) {
    with_cuda([&](const Cuda& cuda) {
        void* served = cuda.allocate(2 * kMiB);
        ::kill(daemon_.pid(), SIGSTOP);
        for (int round = 0; round < 40; ++round) use_each_call(cuda);
        EXPECT_EQ(cuda.free(served), 0);
        ::kill(daemon_.pid(), SIGCONT);
        EXPECT_EVENTUALLY(leased() == 0);
    });
}

// A scripted peer stands for an old daemon, and for one with only 1 GiB pages.
TEST(PreloadPeer, AnOldDaemonOrHugePagesLeaveItToTheDriver) {
    const TempDir dir;
    const sockaddr_un address = must(protocol::socket_address(dir / "socket"));
    const Fd listener(::socket(AF_UNIX, SOCK_SEQPACKET, 0));
    must_call(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
              "bind");
    must_call(::listen(listener.get(), 1), "listen");
    Child program([&](Link&) {
        ::setenv("PINMEM_SOCKET", address.sun_path, 1);
        use_each_call(Cuda());
    });
    const Fd peer(::accept(listener.get(), nullptr, nullptr));
    std::set<protocol::Type> asked;
    std::array<char, 1024> packet{};
    for (ssize_t size = 0; (size = ::recv(peer.get(), packet.data(), packet.size(), 0)) > 0;) {
        const auto frame = must(protocol::parse_frame({packet.data(), static_cast<size_t>(size)}));
        std::string reply = protocol::encode(frame.request, protocol::Failure{.code = EOPNOTSUPP});
        if (frame.type == protocol::Hello::kType) {
            reply = protocol::encode(frame.request, protocol::Welcome{});
        } else if (frame.type == protocol::GetStats::kType) {
            reply = protocol::encode(frame.request, protocol::Stats{.page_size = kGiB});
        }
        protocol::send_packet(peer.get(), reply);
        asked.insert(frame.type);
    }
    EXPECT_EQ(program.wait(), 0);
    EXPECT_TRUE(asked.contains(protocol::Charge::kType));
    EXPECT_FALSE(asked.contains(protocol::Acquire::kType));
}

}  // namespace
}  // namespace pinmem::test
