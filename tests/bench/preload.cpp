// What the preload library costs and gains, on the test driver. That pins through io_uring, and
// does none of a real driver's own work.
//
// The library is opened and not preloaded, so that one process can take turns between its hooks and
// the driver's own functions.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "tests/bench/outside.hpp"
#include "tests/support/drivers/control.hpp"
#include "tools/pinmemctl/bench/contenders.hpp"
#include "tools/pinmemctl/bench/samples.hpp"

namespace pinmem::bench {
namespace {

using test::must;
using test::must_call;

void check_driver(int code) {
    if (code != 0) test::give_up("a call failed with ", code);
}

struct Calls {
    explicit Calls(void* library) {
        const auto find = [library]<typename Function>(Function*& function, const char* name) {
            function = reinterpret_cast<Function*>(dlsym(library, name));
            if (function == nullptr) test::give_up("there is no ", name);
        };
        find(allocate, "cuMemHostAlloc");
        find(free, "cuMemFreeHost");
        find(pin, "cuMemHostRegister_v2");
        find(unpin, "cuMemHostUnregister");
    }

    int (*allocate)(void**, size_t, unsigned) = nullptr;
    int (*free)(void*) = nullptr;
    int (*pin)(void*, size_t, unsigned) = nullptr;
    int (*unpin)(void*) = nullptr;
};

struct Medians {
    double without = 0;
    double with = 0;
};

// `turn` returns microseconds. The two sides take turns at going first.
Medians compare(const std::string& what, int rounds, const std::function<double(bool with)>& turn) {
    std::array<std::vector<double>, 2> samples;
    for (int count = 0; count < 2 * rounds; ++count) {
        const bool with = (count + 1) / 2 % 2 == 1;
        samples.at(with ? 1 : 0).push_back(turn(with));
    }
    const Medians medians{summarize(samples[0]).median, summarize(samples[1]).median};
    report_figure(what + ", without the preload library", medians.without, "us");
    report_figure(what + ", with it", medians.with, "us");
    return medians;
}

void time_served(const Calls& hooks, const test::TestGpu& gpu, uint64_t bytes, int rounds) {
    const Session session = must(Session::open(getenv("PINMEM_SOCKET")));
    const std::string what = format_size(bytes) + " from the pool, registered";
    const Medians times = compare(what, rounds, [&](bool with) {
        must(session.wait_until_warm());
        void* block = nullptr;
        pinmem_slice* slice = nullptr;
        const Stopwatch watch;
        check_driver(with ? hooks.allocate(&block, bytes, 0)
                          : pinmem_acquire(session.get(), bytes, nullptr, &slice));
        const double us = watch.us();
        if (gpu.board().allocated_bytes != 0 || gpu.board().registrations != 1) {
            test::give_up(what, ": it is not");
        }
        check_driver(with ? hooks.free(block) : pinmem_release(slice));
        return us;
    });
    report_target(what + ", times pinmem_acquire", times.with / times.without, "<=", 1.1);
}

// A batch fits in what is charged ahead. The driver pins nothing, or its noise would hide the rest.
void time_small(const Calls& hooks, const Calls& driver, const test::TestGpu& gpu, int rounds) {
    gpu.board().skips_pinning = 1;
    const Medians times = compare("allocating and freeing 4 KiB", rounds, [&](bool with) {
        const Calls& calls = with ? hooks : driver;
        std::array<void*, 256> blocks{};
        const Stopwatch watch;
        for (void*& block : blocks) check_driver(calls.allocate(&block, 4 * kKiB, 0));
        for (void* block : blocks) check_driver(calls.free(block));
        return watch.us() / blocks.size();
    });
    gpu.board().skips_pinning = 0;
    report_target("added to a small allocation and its free, us", times.with - times.without,
                  "<=", 1);
}

void* map_anonymous(uint64_t bytes) {
    void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) test::give_up("cannot map ", format_size(bytes));
    return base;
}

// A virtual machine may give free memory back to its host, and the next touch then costs many times
// what the kernel's own work does. So each turn finds free pages that were just in use.
void warm_free_memory(uint64_t bytes) {
    void* base = map_anonymous(bytes);
    madvise(base, bytes, MADV_HUGEPAGE);
    madvise(base, bytes, MADV_POPULATE_WRITE);
    munmap(base, bytes);
}

void time_registration(const Calls& hooks, const Calls& driver, const test::TestGpu& gpu,
                       int rounds) {
    const std::string what = "registering an untouched anonymous 1 GiB";
    const Medians times = compare(what, rounds, [&](bool with) {
        const Calls& calls = with ? hooks : driver;
        warm_free_memory(2 * kGiB);
        void* base = map_anonymous(kGiB);
        const Stopwatch watch;
        check_driver(calls.pin(base, kGiB, 0));
        const double us = watch.us();
        if (gpu.board().pinned_bytes != kGiB) test::give_up("cannot pin 1 GiB (raise ulimit -l)");
        check_driver(calls.unpin(base));
        munmap(base, kGiB);
        return us;
    });
    report_target(what + ", times as fast", times.without / times.with, ">=", 4);
}

void time_start(const std::string& library, int rounds) {
    std::string program = "/bin/true";
    std::string setting = "LD_PRELOAD=" + library;
    const Medians times = compare("running /bin/true", rounds, [&](bool with) {
        const std::array<char*, 2> arguments{program.data()};
        const std::array<char*, 2> environment{with ? setting.data() : nullptr};
        pid_t pid = 0;
        int status = 0;
        const Stopwatch watch;
        check_driver(posix_spawn(&pid, program.c_str(), nullptr, nullptr, arguments.data(),
                                 environment.data()));
        must_call(waitpid(pid, &status, 0), "waitpid");
        check_driver(status);
        return watch.us();
    });
    report_target("added to a process that never uses CUDA, us", times.with - times.without,
                  "<=", 1000);
}

void* open_library(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) test::give_up("cannot load ", path);
    return library;
}

void measure_preload(bool quick) {
    const std::string library =
        test::locate("PINMEM_TEST_PRELOAD", "libclient/libpinmem-preload.so");
    time_start(library, quick ? 100 : 1000);
    const Calls hooks(open_library(library));
    const test::TestGpu gpu;
    gpu.start();
    const Calls driver(open_library(test::test_driver_dir() + "/libcuda.so.1"));
    time_served(hooks, gpu, 64 * kMiB, quick ? 40 : 400);
    time_served(hooks, gpu, kGiB, quick ? 5 : 31);
    time_small(hooks, driver, gpu, quick ? 100 : 1000);
    time_registration(hooks, driver, gpu, quick ? 3 : 9);
}

}  // namespace
}  // namespace pinmem::bench

int main(int argc, char** argv) {
    try {
        pinmem::bench::measure_preload(argc > 1 && std::string_view(argv[1]) == "--quick");
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
