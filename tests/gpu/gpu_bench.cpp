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
#include "tests/gpu/runtime.hpp"

namespace pinmem::test {
namespace {

using Memory = std::shared_ptr<void>;

double seconds_of(const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
}

// Every kind is resident before its copy, as memory that holds data is.
Memory map_private(size_t bytes, bool locked) {
    void* base = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (locked ? 0 : MAP_POPULATE), -1, 0);
    if (base == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    Memory memory(base, [bytes](void* mapped) { ::munmap(mapped, bytes); });
    return !locked || ::mlock(base, bytes) == 0 ? memory : nullptr;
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
        measure("mlock", [&] { return map_private(bytes_, true); });
        measure("pageable", [&] { return map_private(bytes_, false); });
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
                std::printf("%s: skipped, since ulimit -l is too low\n", name);
                return;
            }
            later.push_back(seconds_of([&] { device_.upload(memory.get()); }));
        }
        std::printf("figure\tfirst copy, %s\t%.3f\tms\n", name, median(first) * 1e3);
        std::printf("figure\tbandwidth, %s\t%.3f\tGB/s\n", name,
                    static_cast<double>(bytes_) / median(later) / 1e9);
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
        return 77;
    }
    pinmem::test::Bench(quick).run();
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
