// The kit's measurements. Each figure is the median of a few rounds in one warm process.
#include <linux/mman.h>
#include <sys/mman.h>

#include <thread>

#include "common/address_space.hpp"
#include "common/amount.hpp"
#include "common/gpu/library.hpp"
#include "common/page_sizes.hpp"
#include "daemon/memory/numa.hpp"
#include "tests/bench/hugepages.hpp"
#include "tests/gpu/kit/device.hpp"
#include "tools/pinmemctl/bench/samples.hpp"

namespace pinmem::kit {
namespace {

using bench::Stopwatch;

// Larger memory is copied through a device buffer of this size, so that any GPU can take it.
constexpr uint64_t kWindow = kGiB;

int rounds_for(uint64_t bytes) {
    if (bytes <= kGiB) return 5;
    return bytes <= 4 * kGiB ? 3 : 1;
}

class Medians {
public:
    void add(const std::string& name, double sample) { samples_[name].push_back(sample); }
    Json get() const {
        Json medians = Json::object();
        for (const auto& [name, samples] : samples_)
            medians[name] = bench::summarize(samples).median;
        return medians;
    }

private:
    std::map<std::string, std::vector<double>> samples_;
};

// Memory that is ready to be copied from, and gives itself back.
struct Ready {
    std::shared_ptr<std::byte> data;
    std::string pages;  // what it is made of, where that varies
    std::vector<size_t>
        seams;  // the offsets at which a registration starts, which no copy may cross
};

void touch_in_parallel(Bytes memory, int node) {
    const uint64_t count =
        std::clamp<uint64_t>(memory.size() / (8 * kMiB), 1, memory::node_cpus(node));
    const uint64_t share = round_up(memory.size() / count, test::kHugePage);
    std::vector<std::jthread> threads;
    for (uint64_t at = 0; at < memory.size(); at += share) {
        threads.emplace_back(stamp, memory.subspan(at, std::min(share, memory.size() - at)), 1);
    }
}

Ready map_pages(uint64_t bytes, bool huge) {
    constexpr int kReadWrite = PROT_READ | PROT_WRITE;
    static const uint64_t alignment = transparent_hugepage_size();
    std::byte* base = must(reserve_aligned(bytes, alignment));
    Ready ready{{base, [bytes](std::byte* mapped) { munmap(mapped, bytes); }}};
    const auto map = [&](int flags) {
        return mmap(base, bytes, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | flags, -1,
                    0) != MAP_FAILED;
    };
    if (huge && map(MAP_HUGETLB | MAP_HUGE_2MB)) return {ready.data, "hugetlb"};
    expect(map(0), system_error(errno, "mmap").message);
    if (huge) madvise(base, bytes, MADV_HUGEPAGE);
    if (huge) ready.pages = "thp";
    return ready;
}

class Race {
public:
    Race(const Context& context, const PoolDaemon& daemon, uint64_t bytes)
        : context_(context), daemon_(daemon), client_(daemon.client()), bytes_(bytes) {
        if (!context.has_gpu()) return;
        device_.emplace(std::min(bytes, kWindow));
        // The driver's first copy and first registration set up more than later ones.
        std::vector<std::byte> scratch(kMiB);
        device_->verify_both_ways(scratch, 1);
        device_->has_registered(scratch);
    }

    Json run() {
        Json ways = {{"pinmem", measure(&Race::from_pinmem)}};
        // Some kernels refuse a large registration, which must not cost the other figures.
        const auto rival = [&](const char* name, Ready (Race::*get)() const) {
            try {
                ways[name] = measure(get);
            } catch (const std::runtime_error& error) {
                ways[name] = {{"error", printable(error.what())}};
            }
        };
        if (device_) rival("cudaHostAlloc", &Race::from_driver);
        rival("own hugepages", &Race::own_hugepages);
        rival("pageable", &Race::pageable);
        return {{"bytes", bytes_}, {"ways", ways}};
    }

private:
    Json measure(Ready (Race::*get)() const) const {
        Medians medians;
        std::string pages;
        for (int round = 0; round < rounds_for(bytes_); ++round) {
            const size_t registrations = daemon_.registrations();
            const Stopwatch watch;
            Ready ready = (this->*get)();
            medians.add("ready_ms", watch.seconds() * 1e3);
            if (device_) {
                copy(ready);
                medians.add("first_copy_ms", watch.seconds() * 1e3);
                const Stopwatch again;
                copy(ready);
                medians.add("gib_per_s", static_cast<double>(bytes_) / kGiB / again.seconds());
            }
            // The kernel takes the advice even if it will not follow it.
            const bool ignored =
                get == &Race::own_hugepages && ready.pages == "thp" &&
                test::read_kib_field("/proc/self/smaps_rollup", "AnonHugePages") < bytes_ / 2;
            pages = ignored ? "small pages" : ready.pages;
            if (ready.seams.size() > 1) pages += concat(", ", ready.seams.size(), " registrations");
            ready = {};
            if (get == &Race::from_pinmem) daemon_.wait_until_warm(registrations);
        }
        Json figures = medians.get();
        if (!pages.empty()) figures["pages"] = pages;
        return figures;
    }

    void copy(const Ready& ready) const {
        for (uint64_t at = 0; at < bytes_;) {
            const auto seam = std::ranges::upper_bound(ready.seams, at);
            const uint64_t end = std::min(at + kWindow, seam != ready.seams.end() ? *seam : bytes_);
            device_->start_upload({ready.data.get() + at, end - at});
            device_->synchronize();
            at = end;
        }
    }

    Ready from_pinmem() const {
        const auto slice = std::make_shared<Slice>(client_.acquire(
            bytes_, {.registration = device_ ? PINMEM_REGISTER_REQUIRE : PINMEM_REGISTER_OFF}));
        Ready ready{{slice, slice->data()}, pinmem_backing_name(slice->info().backing)};
        for (const pinmem_range& piece : slice->registrations())
            ready.seams.push_back(piece.offset);
        return ready;
    }

    Ready from_driver() const {
        void* base = nullptr;
        device_->check("cuMemHostAlloc", device_->memory_api.host_alloc(&base, bytes_, 0));
        return {{static_cast<std::byte*>(base), device_->memory_api.host_free}};
    }

    Ready own_hugepages() const {
        Ready ready = map_pages(bytes_, true);
        touch_in_parallel({ready.data.get(), bytes_}, context_.machine.node);
        if (!device_) return ready;
        device_->check("cuMemHostRegister", device_->api.host_register(ready.data.get(), bytes_,
                                                                       cuda::kRegisterPortable));
        const auto unregister = [this, mapping = ready.data](std::byte* base) {
            device_->api.host_unregister(base);
        };
        return {{ready.data.get(), unregister}, ready.pages};
    }

    Ready pageable() const {
        Ready ready = map_pages(bytes_, false);
        touch_in_parallel({ready.data.get(), bytes_}, context_.machine.node);
        return ready;
    }

    const Context& context_;
    const PoolDaemon& daemon_;
    Client client_;
    uint64_t bytes_;
    std::optional<Device> device_;
};

Step race_step(uint64_t bytes) {
    const auto run = [=](const Context& context) {
        context.need_memory(bytes, bytes);
        const PoolDaemon daemon(context, bytes);
        const bench::SparePages for_the_rival(bytes, test::kHugePage);
        return in_worker(context, [&] { return Race(context, daemon, bytes).run(); });
    };
    return {"race-" + format_amount({bytes}), "the race for " + format_size(bytes), run, 4};
}

uint64_t design_size(const Context& context) {
    context.need_gpu();
    return std::min(kGiB, context.machine.largest);
}

Json time_registration(const Context& context) {
    const uint64_t bytes = design_size(context);
    PoolDaemon daemon(context, bytes);
    if (!daemon.registers_stock()) throw Skip("the daemon finds no GPU that it may share");
    const auto measure = [&](const std::string& state) {
        const Device device(kMiB);
        const Client client = daemon.client();
        const std::string condition = ", with the daemon's registration " + state;
        Medians medians;
        for (int round = 0; round < rounds_for(bytes); ++round) {
            const size_t registrations = daemon.registrations();
            Slice slice = client.acquire(bytes, {.registration = PINMEM_REGISTER_OFF});
            const Stopwatch watch;
            slice.register_now();
            medians.add("the client registers" + condition, watch.seconds() * 1e3);
            // Now the helper has to unregister while the client waits.
            const Stopwatch again;
            slice.release();
            slice = client.acquire(bytes, {.registration = PINMEM_REGISTER_REQUIRE});
            medians.add("it releases, and gets the whole pool again" + condition,
                        again.seconds() * 1e3);
            slice.release();
            daemon.wait_until_warm(registrations);
        }
        return medians.get();
    };
    Json times = in_worker(context, [&] { return measure("on"); });
    daemon.set_cuda("off");
    times.update(in_worker(context, [&] { return measure("off"); }));
    return {{"bytes", bytes}, {"times_ms", times}};
}

// A process's side of a host allocation that the driver shares.
class SharedAllocation {
public:
    SharedAllocation(const Context& context, uint64_t bytes)
        : device(bytes), host_{cuda::kLocationHostNuma, context.machine.node}, bytes_(bytes) {
        const auto api = gpu::load_api<cuda::SharingApi>(gpu::Load::kNever);
        if (!api) throw Skip(api.error().message);
        api_ = *api;
    }

    Fd create() {
        const cuda::AllocationProperties properties{.location = host_};
        const cuda::Code code = api_->create(
            &allocation_, bytes_, reinterpret_cast<const CUmemAllocationProp_st*>(&properties), 0);
        if (code == cuda::kNotSupported || code == cuda::kInvalidValue) {
            throw Skip(concat("cuMemCreate refuses shareable host memory with error ", code));
        }
        device.check("cuMemCreate", code);
        int fd = -1;
        device.check("cuMemExportToShareableHandle",
                     api_->export_handle(&fd, allocation_, cuda::kHandleFd, 0));
        return Fd(fd);
    }

    void import(const Fd& fd) {
        device.check("cuMemImportFromShareableHandle",
                     api_->import_handle(&allocation_, reinterpret_cast<void*>(intptr_t{fd.get()}),
                                         cuda::kHandleFd));
    }

    Bytes map() const {
        cuda::Address base = 0;
        const std::array<cuda::Access, 2> access = {{{host_}, {{cuda::kLocationDevice, 0}}}};
        device.check("cuMemAddressReserve", api_->reserve(&base, bytes_, 0, 0, 0));
        device.check("cuMemMap", api_->map(base, bytes_, 0, allocation_, 0));
        device.check("cuMemSetAccess",
                     api_->set_access(base, bytes_,
                                      reinterpret_cast<const CUmemAccessDesc_st*>(access.data()),
                                      access.size()));
        return {reinterpret_cast<std::byte*>(base), bytes_};
    }

    const Device device;

private:
    const cuda::SharingApi* api_ = nullptr;
    cuda::Location host_;
    uint64_t bytes_;
    cuda::Allocation allocation_ = 0;
};

// Each round has an importer of its own, since a second import in one process may cost less.
Json time_import(const Context& context) {
    const uint64_t bytes = design_size(context);
    Worker exporter(context, [&](Link& parent) -> Json {
        SharedAllocation shared(context, bytes);
        const Fd fd = shared.create();
        stamp(shared.map(), 1);
        parent.send_fd(fd.get());
        parent.meet_and_stay();
    });
    Fd fd;
    exporter.talk([&](Link& link) { fd = link.receive_fd(); });
    Medians medians;
    for (int round = 0; round < 3; ++round) {
        const Json ms = in_worker(context, [&] {
            SharedAllocation shared(context, bytes);
            const Stopwatch watch;
            shared.import(fd);
            const Bytes memory = shared.map();
            const double seconds = watch.seconds();
            shared.device.verify_upload(memory, 1);
            return Json(seconds * 1e3);
        });
        medians.add("the client imports and maps another process's cuMemCreate (HOST_NUMA)", ms);
    }
    return {{"bytes", bytes}, {"times_ms", medians.get()}};
}

}  // namespace

std::vector<Step> races() {
    std::vector<Step> steps = {
        {"registration", "registration, with the daemon's own on and off", time_registration, 2},
        {"import", "importing the driver's shared host memory", time_import, 2},
    };
    for (const uint64_t bytes : {64 * kMiB, 256 * kMiB, kGiB, 4 * kGiB, 16 * kGiB, 32 * kGiB}) {
        steps.push_back(race_step(bytes));
    }
    return steps;
}

}  // namespace pinmem::kit
