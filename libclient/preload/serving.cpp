#include "libclient/preload/serving.hpp"

#include "common/gpu/capture.hpp"
#include "common/gpu/library.hpp"
#include "common/size.hpp"

namespace pinmem::preload {
namespace {

namespace cuda = gpu::cuda;

constexpr size_t kLeastServed = 2 * kMiB;
constexpr unsigned kServedFlags = cuda::kHostPortable | cuda::kHostDeviceMap;

// Kernels are given the driver's own allocations by their host pointer, on any device.
bool devices_use_host_pointers(const CudaApi& api) {
    int count = 0;
    if (api.device_count(&count) != cuda::kSuccess) return false;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        cuda::Device device = 0;
        int can = 0;
        if (api.device(&device, ordinal) != cuda::kSuccess ||
            api.device_attribute(&can, cuda::kAttributeHostPointerForRegistered, device) !=
                cuda::kSuccess ||
            can == 0) {
            return false;
        }
    }
    return true;
}

// In one piece or not at all, since a copy that crosses from one registration to the next fails.
Code register_whole(const pinmem_slice& slice) {
    const gpu::RelaxedCapture relaxed(client::loaded_drivers());
    return pass_on(Hook::cuMemHostRegister_v2, static_cast<void*>(slice.data()),
                   slice.mapping.size(), kServedFlags);
}

// By having the driver free a byte of its own. That waits for the same work, and fails in the same
// states, as freeing the block would have. cuCtxSynchronize would also spoil a graph capture that
// allows a free.
Code wait_as_a_free_does(const CudaApi& api, unsigned flags) {
    void* byte = nullptr;
    const Code code = pass_on(Hook::cuMemHostAlloc, &byte, size_t{1}, flags);
    if (code == cuda::kOutOfMemory) return api.synchronize();
    return code == cuda::kSuccess ? pass_on(Hook::cuMemFreeHost, byte) : code;
}

}  // namespace

const CudaApi* CudaApi::get() {
    const auto api = gpu::load_api<CudaApi>(gpu::Load::kNever);
    return api ? *api : nullptr;
}

cuda::Context CudaApi::context_of(uintptr_t address) const {
    cuda::Context context = nullptr;
    const Code code =
        pointer_attribute(static_cast<void*>(&context), cuda::kPointerContext, address);
    return code == cuda::kSuccess ? context : nullptr;
}

Code serve_or_allocate(Process& process, void** base, BlockInfo info,
                       const std::function<Code()>& driver) {
    const auto leave_to_driver = [&](Outcome why, std::string_view detail = {}) {
        return process.allocate(base, info, why, detail, driver);
    };
    if (base == nullptr || info.bytes < kLeastServed) return leave_to_driver(Outcome::kSmall);
    if ((info.flags & ~kServedFlags) != 0) return leave_to_driver(Outcome::kWriteCombined);
    if (!devices_use_host_pointers(*CudaApi::get())) {
        return leave_to_driver(Outcome::kNeedsDevicePointers);
    }

    Blocks::Loose block = Blocks::make(info, process.charges);
    auto slice = process.service.acquire(info.bytes);
    if (!slice) return leave_to_driver(Outcome::kPoolRefused, slice.error().message);
    if (const Code code = register_whole(**slice); code != cuda::kSuccess) {
        slice->reset();  // first, since it counts against the same quotas
        return leave_to_driver(Outcome::kDriverRefused, concat("CUDA error ", code));
    }
    *base = (*slice)->data();
    block.mapped().info.kind = Kind::kServed;
    block.mapped().slice = std::move(*slice);
    process.blocks.put(*base, std::move(block));
    process.report.count(Outcome::kServed, info.bytes);
    return cuda::kSuccess;
}

Code free_served(const Block& block) {
    const CudaApi& api = *CudaApi::get();
    void* base = block.slice->data();
    // The thread may have another context, or none.
    cuda::Context context = api.context_of(reinterpret_cast<uintptr_t>(base));
    if (context == nullptr) context = reinterpret_cast<cuda::Context>(block.info.owner);
    if (const Code code = api.push_context(context); code != cuda::kSuccess) return code;
    const Code code = wait_as_a_free_does(api, block.info.flags);
    if (code == cuda::kSuccess) {
        const gpu::RelaxedCapture relaxed(client::loaded_drivers());
        const Code undone = pass_on(Hook::cuMemHostUnregister, base);
        block.slice->mapping.keep_addresses(undone != cuda::kSuccess &&
                                            undone != cuda::kNotRegistered);
    }
    api.pop_context(&context);
    return code;
}

}  // namespace pinmem::preload
