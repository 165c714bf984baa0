// Time to the end of the first copy to a GPU, and the bandwidth after it, for four kinds of memory.
//
// It uses the daemon at $PINMEM_SOCKET, and exits with 77 without a GPU.
#include <sys/mman.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <pinmem/slice.hpp>
#include <thread>

#include "common/size.hpp"
#include "tests/bench/outside.hpp"
#include "tests/gpu/runtime.hpp"
#include "tools/pinmemctl/bench/contenders.hpp"

namespace pinmem::test {
namespace {

using Memory = std::shared_ptr<void>;

double seconds_of(const std::function<void()>& work) {
    const bench::Stopwatch watch;
    work();
    return watch.seconds();
}

// Every kind is resident before its copy, as memory that holds data is. Null if it is refused.
Memory map_private(size_t bytes, bench::OwnMapping::Kind kind) {
    const auto memory = bench::OwnMapping(kind).get(bytes);
    if (!memory) return nullptr;
    return {memory->data(), [bytes](void* mapped) { ::munmap(mapped, bytes); }};
}

class Bench {
public:
    explicit Bench(bool quick)
        : rounds_(quick ? 1 : 7),
          bytes_(std::min({quick ? 16 * kMiB : kGiB, client_.stats().capacity_bytes,
                           client_.stats().headroom_bytes})),
          device_(bytes_) {}

    void run() {
        std::printf("%s to the GPU, medians of %d\n", format_size(bytes_).c_str(), rounds_);
        measure("pinmem", [&] { return from_pinmem(); });
        measure("cudaHostAlloc", [&] {
            void* base = nullptr;
            check_cuda(cudaHostAlloc(&base, bytes_, cudaHostAllocPortable));
            return Memory(base, cudaFreeHost);
        });
        measure("mlock", [&] { return map_private(bytes_, bench::OwnMapping::Kind::kMlock); });
        measure("pageable",
                [&] { return map_private(bytes_, bench::OwnMapping::Kind::kUnlocked); });
    }

private:
    Memory from_pinmem() const {
        const auto slice = std::make_shared<Slice>(client_.acquire(
            bytes_, {.registration = PINMEM_REGISTER_REQUIRE, .placement = PINMEM_PLACE_DEVICE}));
        if (slice->info().registration_count > 1) {
            throw std::runtime_error("the driver took the slice only in pieces");
        }
        return {slice, slice->data()};
    }

    void measure(const char* name, const std::function<Memory()>& get) {
        std::vector<double> first;
        std::vector<double> later;
        for (int round = 0; round < rounds_; ++round) {
            while (client_.stats().refilling_bytes > 0) {
                std::this_thread::sleep_for(std::chrono::milliseconds(10));
            }
            Memory memory;
            first.push_back(seconds_of([&] {
                if ((memory = get())) device_.upload(memory.get());
            }));
            if (!memory) {
                std::printf("%s: skipped, for lack of RAM or of ulimit -l\n", name);
                return;
            }
            later.push_back(seconds_of([&] { device_.upload(memory.get()); }));
        }
        bench::report_figure(concat("first copy, ", name), bench::summarize(first).median * 1e3,
                             "ms");
        bench::report_figure(concat("bandwidth, ", name),
                             static_cast<double>(bytes_) / kGiB / bench::summarize(later).median,
                             "GiB/s");
    }

    Client client_;
    int rounds_;
    size_t bytes_;
    DeviceBuffer device_;
};

}  // namespace
}  // namespace pinmem::test

int main(int argc, char** argv) try {
    const bool quick = argc == 2 && std::string_view(argv[1]) == "--quick";
    if (argc > 1 && !quick) throw std::runtime_error("usage: gpu-bench [--quick]");
    if (!pinmem::test::has_gpu()) {
        std::puts("there is no GPU");
        return pinmem::bench::kSkipped;
    }
    pinmem::test::Bench(quick).run();
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
