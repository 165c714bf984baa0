// What only a real driver can confirm. A check with a host part runs that without a GPU too.
#include <fcntl.h>

#include <filesystem>
#include <future>
#include <pinmem/heap.hpp>

#include "common/files.hpp"
#include "common/page_sizes.hpp"
#include "tests/gpu/kit/device.hpp"

namespace pinmem::kit {
namespace {

constexpr uint64_t kSlice = 64 * kMiB;
constexpr uint64_t kPool = 2 * kSlice;

// A worker's connection, and its device if the machine has one.
struct Program {
    Program(const Context& context, const PoolDaemon& daemon, uint64_t device_bytes = kSlice)
        : client(daemon.client()) {
        if (context.has_gpu()) device.emplace(device_bytes);
    }

    // A new slice: zeroed, and registered in one piece without being asked to.
    Slice acquire(uint64_t bytes, const pinmem_acquire_options& options = {}) const {
        Slice slice = client.acquire(bytes, options);
        expect_stamp(slice.bytes(), 0, "a new slice");
        expect_registered(slice);
        return slice;
    }

    void expect_registered(const Slice& slice) const {
        if (!device) return;
        slice.wait_registered();
        const pinmem_slice_info info = slice.info();
        expect(
            slice.registered(), "the slice is not registered: ",
            info.registration_error != nullptr ? info.registration_error : "no context was found");
        expect(info.registration_count == 1, "the driver took ", info.extent_count,
               " extents only in ", info.registration_count, " pieces");
    }

    // Leaves `seed` in the slice.
    void exercise(const Slice& slice, uint64_t seed) const {
        if (device) return device->verify_both_ways(slice.bytes(), seed);
        stamp(slice.bytes(), seed);
        expect_stamp(slice.bytes(), seed, "the slice");
    }

    Client client;
    std::optional<Device> device;
};

Json noted(const Context& context, const std::string& note = "") {
    if (context.has_gpu()) return {{"note", note}};
    return {{"note", concat("host part only", note.empty() ? "" : ": ", note)}};
}

// Also that the pages come back, which they do not while any pin is left.
Json check_copy(const Context& context, uint64_t pool, uint64_t bytes, const std::string& settings,
                uint64_t least_extent = 0) {
    context.need_memory(std::max(least_extent, kSlice), pool);
    const PoolDaemon daemon(context, pool, settings);
    return in_worker(context, [&] {
        const Program program(context, daemon, bytes);
        Slice slice = program.acquire(bytes);
        const std::vector<pinmem_range> extents = slice.extents();
        const uint64_t largest = std::ranges::max(extents, {}, &pinmem_range::size).size;
        expect(extents.size() > 1, "the slice has only one extent");
        expect(largest >= least_extent, "the largest extent has only ", format_size(largest));
        expect(!program.device || program.device->has_registered(slice.bytes()),
               "the driver does not know the slice");
        program.exercise(slice, 1);
        slice.release();
        daemon.wait_until_warm();
        return noted(context, concat(format_size(bytes), " in ", extents.size(), " extents"));
    });
}

Step copy_step(const std::string& backing) {
    return {"copy-" + backing, concat("one registration and copy across extents, on ", backing),
            [=](const Context& context) {
                return check_copy(context, kPool, kPool, concat("backing = '", backing, "'"));
            }};
}

Json check_giants(const Context& context) {
    if (!page_tables_can_be_shared()) throw Skip("giants need base pages of 4 KiB");
    return check_copy(context, 4 * kGiB, kGiB + kSlice, "backing = 'hugetlb'\ngiants = true", kGiB);
}

Json check_gigantic_pages(const Context& context) {
    const uint64_t page = test::exists(test::hugepage_file("", 512 * kMiB)) ? 512 * kMiB : kGiB;
    return check_copy(context, 2 * page, 2 * page,
                      concat("backing = 'hugetlb'\npage_size = ", page), page);
}

Json check_read_only(const Context& context) {
    const PoolDaemon daemon(context, kPool);
    const Slice weights = daemon.client().acquire(kSlice, {.name = "weights"});
    stamp(weights.bytes(), 2);
    weights.publish();
    return in_worker(context, [&] {
        const Program program(context, daemon);
        const Slice slice = program.client.open("weights");
        expect_stamp(slice.bytes(), 2, "the opened slice");
        program.expect_registered(slice);
        const Fd zeros(open("/dev/zero", O_RDONLY | O_CLOEXEC));
        expect(read(zeros.get(), slice.data(), 1) < 0 && errno == EFAULT, "the slice is writable");
        if (!program.device) return noted(context);
        program.device->verify_upload(slice.bytes(), 2);

        const Slice probe = program.client.open("weights", {.registration = PINMEM_REGISTER_OFF});
        const cuda::Api& api = program.device->api;
        const bool flag_works = api.host_register(probe.data(), probe.size(),
                                                  cuda::kRegisterReadOnly) == cuda::kSuccess;
        if (flag_works) api.host_unregister(probe.data());
        return noted(context, flag_works
                                  ? "with the driver's read-only flag"
                                  : "mapped writable for the driver, which has no such flag");
    });
}

Json check_fences(const Context& context) {
    context.need_gpu();
    const PoolDaemon daemon(context, kPool);
    return in_worker(context, [&] {
        constexpr uint64_t kBlock = 2 * kMiB;
        const Device device(kSlice);
        const Client client = daemon.client();
        const Heap heap(client);
        // Work ahead in the stream keeps each copy waiting while the next block is filled.
        const Slice ballast = client.acquire(kSlice / 2);
        int pending = 0;
        for (uint64_t offset = 0; offset < kSlice / 2; offset += kBlock) {
            const Bytes block(static_cast<std::byte*>(heap.allocate(kBlock)), kBlock);
            stamp(block, 1 + offset / kBlock);
            device.start_upload(ballast.bytes(), kSlice / 2);
            device.start_upload(block, offset);
            const Fence fence = Fence::cuda(device.record_event());
            pending += fence.done() ? 0 : 1;
            heap.free_after(block.data(), fence);
        }
        Fence::cuda(device.record_event()).wait();
        for (uint64_t offset = 0; offset < kSlice / 2; offset += kBlock) {
            device.expect_buffer(offset, kBlock, 1 + offset / kBlock);
        }
        if (pending == 0) throw Skip("every copy was over before its block was freed");
        return noted(context, concat(pending, " blocks were freed during their copies"));
    });
}

Json check_capture(const Context& context) {
    context.need_gpu();
    const PoolDaemon daemon(context, kPool);
    return in_worker(context, [&] {
        const Program program(context, daemon);
        const Device& device = *program.device;
        const cuda::StreamApi& api = device.stream_api;
        const Slice slice = program.acquire(kSlice);
        auto* const earlier = device.record_event();
        const auto use_pinmem = [&] {
            program.acquire(2 * kMiB).release();
            Fence::cuda(earlier).wait();
        };

        device.check("cuStreamBeginCapture",
                     api.begin_capture(device.stream, cuda::kCaptureModeGlobal));
        device.start_upload(slice.bytes());
        std::async(std::launch::async, use_pinmem).get();
        use_pinmem();
        cuda::Graph graph = nullptr;
        cuda::GraphInstance instance = nullptr;
        device.check("cuStreamEndCapture", api.end_capture(device.stream, &graph));
        device.check("cuGraphInstantiate", api.graph_instantiate(&instance, graph, 0));
        stamp(slice.bytes(), 3);
        device.check("cuGraphLaunch", api.graph_launch(instance, device.stream));
        device.expect_buffer(0, kSlice, 3);
        return noted(context);
    });
}

Json check_threads(const Context& context) {
    context.need_gpu();
    const PoolDaemon daemon(context, kPool);
    return in_worker(context, [&] {
        const Program program(context, daemon);
        for (const uint32_t flags : {0U, unsigned{PINMEM_BACKGROUND}}) {
            const auto acquire = [&] { return program.acquire(kSlice, {.flags = flags}); };
            Slice slice = std::async(std::launch::async, acquire).get();
            expect(program.device->has_registered(slice.bytes()), "the driver does not know it");
            program.exercise(slice, 4);
            std::async(std::launch::async, [&] { slice.release(); }).get();
        }
        daemon.wait_until_warm();
        return noted(context);
    });
}

Json check_fork(const Context& context) {
    const PoolDaemon daemon(context, kPool);
    return in_worker(context, [&] {
        const Program program(context, daemon);
        Slice slice = program.acquire(kSlice);
        program.exercise(slice, 5);
        in_worker(context, [&] {
            expect_stamp(slice.bytes(), 5, "the child's view of the slice");
            stamp(slice.bytes(), 6);
            slice.release();
            program.client.acquire(kMiB).release();
            return Json();
        });
        expect_stamp(slice.bytes(), 6, "the parent's view of the slice");
        if (program.device) program.device->verify_upload(slice.bytes(), 6);
        slice.release();
        daemon.wait_until_warm();
        return noted(context);
    });
}

// The device writes, so that a copy that outlived its process would show in the next slice.
Json check_kill(const Context& context) {
    const PoolDaemon daemon(context, kSlice);
    Worker victim(context, [&](Link& parent) -> Json {
        const Program program(context, daemon);
        const Slice slice = program.acquire(kSlice);
        program.exercise(slice, 7);
        for (int i = 0; program.device && i < 200; ++i)
            program.device->start_download(slice.bytes());
        parent.meet_and_stay();
    });
    victim.meet();
    victim.kill();
    return in_worker(context, [&] {
        const Program program(context, daemon);
        daemon.wait_until_warm();
        program.exercise(program.acquire(kSlice), 8);
        return noted(context);
    });
}

Json check_restart(const Context& context) {
    PoolDaemon daemon(context, kPool);
    Worker copier(context, [&](Link& parent) {
        const Program program(context, daemon);
        Slice slice = program.acquire(kSlice);
        parent.meet();
        const auto restarted = std::async(std::launch::async, [&] { parent.meet(); });
        uint64_t rounds = 0;
        do {
            program.exercise(slice, ++rounds);
        } while (restarted.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
        expect_stamp(slice.bytes(), rounds, "the slice after the restarts");
        slice.release();
        program.exercise(program.acquire(kSlice, {.timeout_ms = PINMEM_WAIT_FOREVER}), 9);
        return noted(context, "after a stop, and after a kill -9");
    });
    copier.meet();
    daemon.restart();
    daemon.kill();
    daemon.start();
    copier.meet();
    return copier.finish();
}

bool has_children(pid_t parent) {
    return std::ranges::any_of(
        std::filesystem::directory_iterator("/proc"), [&](const auto& entry) {
            const auto status = read_file(entry.path() / "status");
            return status && test::contains(*status, concat("\nPPid:\t", parent, '\n'));
        });
}

Json check_stock(const Context& context) {
    context.need_gpu();
    PoolDaemon daemon(context, kPool);
    if (!daemon.registers_stock()) throw Skip("the daemon finds no GPU that it may share");
    const auto was_registered = [&] {
        return (daemon.client().acquire(kMiB).info().flags & PINMEM_SLICE_STOCK_REGISTERED) != 0;
    };
    expect(was_registered(), "the driver refused the stock: ", test::last_line(daemon.log()));
    expect(has_children(daemon.pid()), "the daemon has no helper");

    daemon.set_cuda("off");
    context.wait_until([&] { return !has_children(daemon.pid()); }, "the helper to end");
    expect(!test::contains(must(read_file(concat("/proc/", daemon.pid(), "/maps"))), "libcuda"),
           "the daemon itself has loaded the driver");
    expect(!was_registered(), "the stock still counts as registered");
    return noted(context);
}

Step python_step(const std::string& framework, const std::string& title) {
    const auto run = [=](const Context& context) {
        const auto command = python_command("check.py", framework);
        if (framework != "numpy") context.need_gpu();
        const PoolDaemon daemon(context, 4 * kPool);
        const test::Output output = run_to_end(context, command, daemon.client_env());
        skip_if_it_cannot_run(output);
        expect(output.status == 0, "Python ended with ", output.status, ": ",
               test::last_line(output.err));
        return noted(context, test::last_line(output.out));
    };
    return {"python-" + framework, title, run, 3};
}

}  // namespace

std::vector<Step> checks() {
    return {
        copy_step("hugetlb"),
        copy_step("thp"),
        copy_step("shmem"),
        {"copy-giants", "the same with a giant", check_giants, 2},
        {"copy-1g-pages", "the same on pages of 1 GiB, or of 512 MiB", check_gigantic_pages, 2},
        {"read-only", "a read-only slice is registered, and stays read-only", check_read_only},
        {"fences", "a block is not reused during its copy", check_fences},
        {"capture", "acquire, release and fences during a graph capture", check_capture},
        {"threads", "threads without a context, and background registration", check_threads},
        {"fork", "a forked child leaves its parent's registration alone", check_fork},
        {"kill", "kill -9 during a copy leaves zeroed memory", check_kill},
        {"restart", "the daemon restarts during copies", check_restart},
        {"stock", "the daemon registers its stock, and lets go of the GPU", check_stock},
        python_step("numpy", "Python: NumPy"),
        python_step("torch", "Python: PyTorch"),
        python_step("cupy", "Python: CuPy"),
    };
}

}  // namespace pinmem::kit
