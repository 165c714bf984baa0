// The hooks for CUDA's driver API, which its runtime calls too.
#include "libclient/preload/serving.hpp"

namespace pinmem::preload {
namespace {

namespace cuda = gpu::cuda;

// 0 without a context. The driver then refuses the call, and we have nothing to do.
uintptr_t current_owner() {
    const CudaApi* api = CudaApi::get();
    cuda::Context context = nullptr;
    if (api == nullptr || api->current_context(&context) != cuda::kSuccess) return 0;
    return reinterpret_cast<uintptr_t>(context);
}

std::optional<BlockInfo> served_block_at(const Process& process, const void* base,
                                         size_t bytes = 1) {
    const auto found = process.blocks.overlapping(base, bytes);
    return found && found->kind == Kind::kServed ? found : std::nullopt;
}

template <typename... Status>
Code cuda_proc_address(Hook hook, const char* name, void** function, int version, uint64_t flags,
                       Status... status) {
    const Code code = pass_on(hook, name, function, version, flags, status...);
    if (code != cuda::kSuccess || function == nullptr || *function == nullptr) return code;
    const auto ask = [&](int other_version) {
        void* answer = nullptr;
        pass_on(hook, name, &answer, other_version, flags, Status{}...);
        return answer;
    };
    *function = hook_for_answer(name, *function, std::ref(ask));
    return code;
}

template <typename... Flags>
Code cuda_allocate(Hook hook, void** base, size_t bytes, Flags... flags) {
    const auto driver = [&] { return pass_on(hook, base, bytes, flags...); };
    const auto handle = [&](Process& process) {
        const BlockInfo info{Kind::kAllocated, bytes, (0U | ... | flags), current_owner()};
        return info.owner == 0 ? driver()
                               : serve_or_allocate(process, base, info, std::ref(driver));
    };
    return intercept(hook, handle, base, bytes, flags...);
}

// The program must not notice that a served block is registered, so three hooks answer for it as
// the driver does for its own memory.
Code cuda_register(Hook hook, void* base, size_t bytes, unsigned flags) {
    const auto handle = [&](Process& process) {
        const BlockInfo info{Kind::kRegistered, bytes, flags, current_owner()};
        if (info.owner == 0 || bytes == 0) return pass_on(hook, base, bytes, flags);
        if (served_block_at(process, base, bytes)) return cuda::kInvalidValue;
        const bool plain = (flags & ~(cuda::kHostPortable | cuda::kHostDeviceMap)) == 0;
        return process.register_range(hook, base, info, plain);
    };
    return intercept(hook, handle, base, bytes, flags);
}

// The driver has the last word: a context may live on through another reference, and a slice must
// never be unmapped while it is registered.
void drop_blocks_of(Process& process, const CudaApi& api, cuda::Context context) {
    process.blocks.drop(reinterpret_cast<uintptr_t>(context),
                        [&api](uintptr_t base) { return api.context_of(base) == nullptr; });
}

Code end_context(Hook hook, cuda::Context context) {
    const auto handle = [&](Process& process) {
        const CudaApi* api = process.blocks.empty() ? nullptr : CudaApi::get();
        const Code code = pass_on(hook, context);
        if (api != nullptr && code == cuda::kSuccess) drop_blocks_of(process, *api, context);
        return code;
    };
    return intercept(hook, handle, context);
}

bool has_primary(const CudaApi& api, cuda::Device device) {
    unsigned flags = 0;
    int active = 0;
    return api.primary_state(device, &flags, &active) == cuda::kSuccess && active != 0;
}

// Null if there is none, since retaining would make one.
cuda::Context primary_of(const CudaApi& api, cuda::Device device) {
    cuda::Context context = nullptr;
    if (!has_primary(api, device) || api.primary_retain(&context, device) != cuda::kSuccess) {
        return nullptr;
    }
    api.primary_release(device);
    return context;
}

// A release ends the context only if it was the last.
Code end_primary(Hook hook, cuda::Device device, bool resets) {
    const auto handle = [&](Process& process) {
        const CudaApi* api = process.blocks.empty() ? nullptr : CudaApi::get();
        cuda::Context context = api != nullptr ? primary_of(*api, device) : nullptr;
        const Code code = pass_on(hook, device);
        if (context != nullptr && code == cuda::kSuccess &&
            (resets || !has_primary(*api, device))) {
            drop_blocks_of(process, *api, context);
        }
        return code;
    };
    return intercept(hook, handle, device);
}

}  // namespace
}  // namespace pinmem::preload

using namespace pinmem::preload;

int cuGetProcAddress(const char* name, void** function, int version, uint64_t flags) {
    return cuda_proc_address(Hook::cuGetProcAddress, name, function, version, flags);
}

int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags,
                        int* status) {
    return cuda_proc_address(Hook::cuGetProcAddress_v2, name, function, version, flags, status);
}

int cuMemHostAlloc(void** base, size_t bytes, unsigned flags) {
    return cuda_allocate(Hook::cuMemHostAlloc, base, bytes, flags);
}

int cuMemAllocHost_v2(void** base, size_t bytes) {
    return cuda_allocate(Hook::cuMemAllocHost_v2, base, bytes);
}

int cuMemFreeHost(void* base) {
    const auto handle = [&](Process& process) {
        if (!served_block_at(process, base)) {
            return process.release(Hook::cuMemFreeHost, base, Kind::kAllocated);
        }
        Blocks::Loose block = process.blocks.take(base, Kind::kServed);
        if (!block) return cuda::kInvalidValue;
        const Code code = free_served(block.mapped());
        if (code != cuda::kSuccess) process.blocks.put(base, std::move(block));
        return code;
    };
    return intercept(Hook::cuMemFreeHost, handle, base);
}

int cuMemHostGetFlags(unsigned* flags, void* address) {
    const auto handle = [&](Process& process) {
        const Code code = pass_on(Hook::cuMemHostGetFlags, flags, address);
        const auto served = served_block_at(process, address);
        if (!served || flags == nullptr ||
            (code != cuda::kSuccess && code != cuda::kInvalidValue)) {
            return code;
        }
        // With unified addressing, the driver adds this flag to every allocation.
        *flags = served->flags | cuda::kHostDeviceMap;
        return cuda::kSuccess;
    };
    return intercept(Hook::cuMemHostGetFlags, handle, flags, address);
}

int cuMemHostRegister(void* base, size_t bytes, unsigned flags) {
    return cuda_register(Hook::cuMemHostRegister, base, bytes, flags);
}

int cuMemHostRegister_v2(void* base, size_t bytes, unsigned flags) {
    return cuda_register(Hook::cuMemHostRegister_v2, base, bytes, flags);
}

int cuMemHostUnregister(void* base) {
    const auto handle = [&](Process& process) {
        if (served_block_at(process, base)) return cuda::kInvalidValue;
        return process.release(Hook::cuMemHostUnregister, base, Kind::kRegistered);
    };
    return intercept(Hook::cuMemHostUnregister, handle, base);
}

int cuCtxDestroy(CUctx_st* context) {
    return end_context(Hook::cuCtxDestroy, context);
}

int cuCtxDestroy_v2(CUctx_st* context) {
    return end_context(Hook::cuCtxDestroy_v2, context);
}

int cuCtxDetach(CUctx_st* context) {
    return end_context(Hook::cuCtxDetach, context);
}

int cuDevicePrimaryCtxRelease(int device) {
    return end_primary(Hook::cuDevicePrimaryCtxRelease, device, false);
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    return end_primary(Hook::cuDevicePrimaryCtxRelease_v2, device, false);
}

int cuDevicePrimaryCtxReset(int device) {
    return end_primary(Hook::cuDevicePrimaryCtxReset, device, true);
}

int cuDevicePrimaryCtxReset_v2(int device) {
    return end_primary(Hook::cuDevicePrimaryCtxReset_v2, device, true);
}
