#include "tools/pinmemctl/bench/gpu.hpp"

#include <array>
#include <cerrno>

#include "common/gpu/cuda_memory_api.hpp"
#include "common/gpu/library.hpp"
#include "common/size.hpp"

namespace pinmem::bench {
namespace {

namespace cuda = gpu::cuda;
using cuda::MemoryApi;

class HostAllocator : public Contender {
public:
    explicit HostAllocator(const Gpu& gpu) : Contender("cudaHostAlloc", false), gpu_(gpu) {}

    bool comes_pinned() const override { return true; }

    Status prepare(uint64_t /*bytes*/) override {
        const auto api = gpu::load_api<MemoryApi>(gpu::Load::kNever);
        if (!api) return api.error();
        api_ = *api;
        return {};
    }

    Result<Memory> get(uint64_t bytes) override {
        void* data = nullptr;
        const Status done = gpu_.check("cuMemHostAlloc", api_->host_alloc(&data, bytes, 0));
        if (!done) return done.error();
        return Memory(static_cast<std::byte*>(data), bytes);
    }

    Status put(Memory memory) override {
        return gpu_.check("cuMemFreeHost", api_->host_free(memory.data()));
    }

private:
    const Gpu& gpu_;
    const MemoryApi* api_ = nullptr;
};

bool is_shared(const cuda::Api& api, cuda::Device device) {
    int mode = 0;
    return api.device_attribute(&mode, cuda::kAttributeComputeMode, device) == cuda::kSuccess &&
           mode == cuda::kComputeModeDefault;
}

}  // namespace

Result<std::unique_ptr<Gpu>> Gpu::open() {
    const auto loaded = gpu::load_api<cuda::Api>(gpu::Load::kIfNeeded);
    if (!loaded) return loaded.error();
    const cuda::Api& api = **loaded;
    int count = 0;
    if (api.init(0) != cuda::kSuccess || api.device_count(&count) != cuda::kSuccess) count = 0;
    for (int index = 0; index < count; ++index) {
        cuda::Device device = 0;
        cuda::Context context = nullptr;
        if (api.device(&device, index) != cuda::kSuccess || !is_shared(api, device)) continue;
        if (api.primary_retain(&context, device) != cuda::kSuccess) continue;
        if (api.push_context(context) == cuda::kSuccess) return std::make_unique<Gpu>(api, device);
        api.primary_release(device);
    }
    return fail(ENODEV, count == 0 ? "CUDA finds no device" : "no CUDA device is free to share");
}

Gpu::~Gpu() {
    cuda::Context context = nullptr;
    api_.pop_context(&context);
    api_.primary_release(device_);
}

std::string Gpu::name() const {
    std::array<char, 128> name{};
    api_.device_name(name.data(), name.size() - 1, device_);
    return concat("CUDA (", printable(name.data()), ')');
}

Status Gpu::check(const char* call, cuda::Code code) const {
    if (code == cuda::kSuccess) return {};
    const char* name = nullptr;
    api_.error_name(code, &name);
    return fail(EIO, call, ": ", name != nullptr ? name : concat("error ", code));
}

Status Gpu::pin(Memory memory, const std::vector<iovec>& /*pieces*/) {
    return check("cuMemHostRegister",
                 api_.host_register(memory.data(), memory.size(), cuda::kRegisterPortable));
}

Status Gpu::unpin(Memory memory) {
    return check("cuMemHostUnregister", api_.host_unregister(memory.data()));
}

std::unique_ptr<Contender> Gpu::host_allocator() const {
    return std::make_unique<HostAllocator>(*this);
}

Result<double> Gpu::copy_rate(Memory memory) const {
    const auto loaded = gpu::load_api<MemoryApi>(gpu::Load::kNever);
    if (!loaded) return loaded.error();
    const MemoryApi& api = **loaded;
    cuda::Address target = 0;
    Status status = check("cuMemAlloc", api.device_alloc(&target, memory.size()));
    if (!status) return status.error();
    std::vector<double> rates;
    while (status && rates.size() < 7) {
        const Stopwatch watch;
        status = check("cuMemcpyHtoD", api.to_device(target, memory.data(), memory.size()));
        rates.push_back(static_cast<double>(memory.size()) / kGiB / watch.seconds());
    }
    api.device_free(target);
    if (!status) return status.error();
    return summarize(rates).median;
}

}  // namespace pinmem::bench
