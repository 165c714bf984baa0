// Today's daemon and library beside the last release's, taking turns in one process.
#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "tests/bench/heap/workloads.hpp"
#include "tests/bench/sections.hpp"

namespace pinmem::bench {
namespace {

constexpr uint64_t kReleasedPool = 3 * kGiB;
// The margin is for noise.
constexpr double kNoSlower = 1.05;

// One build's daemon, and a client of it through that build's library.
class Build final : public Contender {
public:
    Build(const std::string& name, const std::string& folder)
        : Contender(name, true), service_(start(folder)), library_(load(folder)) {
        const std::string socket = service_.daemon.socket();
        const pinmem_connect_options options{.struct_size = sizeof options,
                                             .socket_path = socket.c_str()};
        if (find(pinmem_connect, "pinmem_connect")(&options, &client_) < 0 ||
            find(pinmem_heap_create, "pinmem_heap_create")(client_, nullptr, &heap_) < 0) {
            test::give_up(find(pinmem_last_error, "pinmem_last_error")());
        }
    }
    ~Build() override {
        find(pinmem_heap_destroy, "pinmem_heap_destroy")(heap_);
        find(pinmem_disconnect, "pinmem_disconnect")(client_);
    }

    const Service& service() const { return service_; }
    Allocator heap() {
        return {this,
                [](void* self, size_t bytes) {
                    const auto* build = static_cast<Build*>(self);
                    return build->allocate_(build->heap_, bytes);
                },
                [](void* self, void* block) {
                    const auto* build = static_cast<Build*>(self);
                    build->free_(build->heap_, block);
                }};
    }

    Status prepare(uint64_t /*bytes*/) override {
        const auto warm = service_.session.wait_until_warm();
        return warm ? Status{} : warm.error();
    }
    Result<Memory> get(uint64_t bytes) override {
        const pinmem_acquire_options options{.struct_size = sizeof options,
                                             .registration = PINMEM_REGISTER_OFF};
        const int code = acquire_(client_, bytes, &options, &slice_);
        if (code < 0) return system_error(-code, name(), " cannot acquire");
        return Memory(static_cast<std::byte*>(data_(slice_)), bytes);
    }
    Status put(Memory memory) override {
        release_(slice_);
        return prepare(memory.size());
    }

private:
    static Service start(const std::string& folder) {
        const std::unique_ptr<const char, int (*)(const char*)> variable("PINMEM_TEST_PINMEMD",
                                                                         ::unsetenv);
        ::setenv(variable.get(), (folder + "/daemon/pinmemd").c_str(), 1);
        return Service({.bytes = kReleasedPool});
    }
    // The release's allocators call their own C ABI, which must not be this program's.
    static void* load(const std::string& folder) {
        void* library = ::dlopen((folder + "/libclient/libpinmem.so.0").c_str(),
                                 RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
        if (library == nullptr) test::give_up(::dlerror());
        return library;
    }
    template <typename Function>
    Function* find(Function& /*like*/, const char* symbol) const {
        return reinterpret_cast<Function*>(::dlsym(library_, symbol));
    }

    Service service_;
    void* library_;
    decltype(&pinmem_acquire) acquire_ = find(pinmem_acquire, "pinmem_acquire");
    decltype(&pinmem_release) release_ = find(pinmem_release, "pinmem_release");
    decltype(&pinmem_slice_data) data_ = find(pinmem_slice_data, "pinmem_slice_data");
    decltype(&pinmem_heap_alloc) allocate_ = find(pinmem_heap_alloc, "pinmem_heap_alloc");
    decltype(&pinmem_heap_free) free_ = find(pinmem_heap_free, "pinmem_heap_free");
    pinmem_client* client_ = nullptr;
    pinmem_heap* heap_ = nullptr;
    pinmem_slice* slice_ = nullptr;
};

struct Builds {
    const Run& run;
    Build today;
    Build released;

    void judge(const std::string& what, double ratio) const {
        run.results.at_most("times the last release's: " + what, ratio, kNoSlower);
    }

    // A ratio is taken within each round, where both met the same machine.
    void compare(const std::string& what, int rounds, const std::function<double(Build&)>& time) {
        std::vector<double> ratios;
        for (int round = 0; round < run.setup.pick(rounds, 5); ++round) {
            const double first = time(round % 2 == 0 ? today : released);
            const double second = time(round % 2 == 0 ? released : today);
            ratios.push_back(round % 2 == 0 ? first / second : second / first);
        }
        judge(what, summarize(std::move(ratios)).median);
    }

    void compare_hand_outs() {
        const Placement placement(run.setup.cpus,
                                  {today.service().daemon.pid(), released.service().daemon.pid()});
        for (const uint64_t bytes : {2 * kMiB, 64 * kMiB, kGiB}) {
            const auto timings =
                must(race({&today, &released}, bytes, run.setup.close_plan(), nullptr));
            for (const Timing& timing : timings) {
                if (timing.resident.count == 0) test::give_up(timing.skipped);
            }
            judge("a hand-out of " + format_size(bytes),
                  timings[0].resident.median / timings[1].resident.median);
        }
    }
};

}  // namespace

uint64_t released_bytes() {
    return 2 * kReleasedPool;
}

void compare_with_release(const Run& run) {
    const char* folder = std::getenv("PINMEM_BENCH_RELEASED");
    if (folder == nullptr) throw Skip("the last release is not built");
    Builds builds{run, {"today", PINMEM_BUILD_ROOT}, {"released", folder}};
    builds.compare_hand_outs();
    builds.compare("kill -9 to the refund of 64 MiB", 101,
                   [](Build& build) { return time_refund(build.service(), 64 * kMiB); });
    builds.compare("a release of 1 GiB until it is ready again", 31, [](Build& build) {
        const Memory memory = must(build.get(kGiB));
        must(build.prepare(kGiB));
        const Stopwatch watch;
        must(build.put(memory));
        return watch.us();
    });
    for (const auto& [workload, name] : {std::pair{Workload::kOneThread, "one thread"},
                                         {Workload::kTwoThreads, "two threads"},
                                         {Workload::kCrossThread, "cross-thread frees"}}) {
        if (threads_of(workload) > usable_cores()) continue;
        builds.compare(concat("the heap, ", name), 41, [each = workload](Build& build) {
            return run_workload(each, {build.heap(), build.heap()}, size_t{1} << 19U);
        });
    }
}

}  // namespace pinmem::bench
