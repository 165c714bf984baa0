// The hooks for HIP. It does its own work, and they only charge for it.
#include "libclient/preload/process.hpp"

namespace pinmem::preload {
namespace {

// HIP has no contexts, and a reset frees what was pinned while its device was current. Up to ROCm 6
// this call clears the thread's last error, but so does the program's own, which follows.
uintptr_t current_hip_owner() {
    static constinit std::atomic<void*> get_device = nullptr;
    if (get_device == nullptr) get_device = driver_function("hipGetDevice");
    int device = 0;
    if (get_device != nullptr) reinterpret_cast<Code (*)(int*)>(get_device.load())(&device);
    return static_cast<uintptr_t>(device) + 1;
}

template <typename... Flags>
Code hip_allocate(Hook hook, void** base, size_t bytes, Flags... flags) {
    const auto driver = [&] { return pass_on(hook, base, bytes, flags...); };
    const auto handle = [&](Process& process) {
        const BlockInfo info{.bytes = bytes, .owner = current_hip_owner()};
        return process.allocate(base, info, Outcome::kHipAllocated, {}, std::ref(driver));
    };
    return intercept(hook, handle, base, bytes, flags...);
}

Code hip_release(Hook hook, void* base, Kind kind) {
    const auto handle = [&](Process& process) { return process.release(hook, base, kind); };
    return intercept(hook, handle, base);
}

}  // namespace
}  // namespace pinmem::preload

using namespace pinmem::preload;

// None of the hooked functions has ever changed its parameters, so the version does not matter.
int hipGetProcAddress(const char* name, void** function, int version, uint64_t flags, int* status) {
    const Code code = pass_on(Hook::hipGetProcAddress, name, function, version, flags, status);
    if (code == 0 && function != nullptr && *function != nullptr) {
        *function = hook_for_answer(name, *function, [function](int) { return *function; });
    }
    return code;
}

int hipHostMalloc(void** base, size_t bytes, unsigned flags) {
    return hip_allocate(Hook::hipHostMalloc, base, bytes, flags);
}

int hipHostAlloc(void** base, size_t bytes, unsigned flags) {
    return hip_allocate(Hook::hipHostAlloc, base, bytes, flags);
}

int hipMallocHost(void** base, size_t bytes) {
    return hip_allocate(Hook::hipMallocHost, base, bytes);
}

int hipMemAllocHost(void** base, size_t bytes) {
    return hip_allocate(Hook::hipMemAllocHost, base, bytes);
}

int hipHostFree(void* base) {
    return hip_release(Hook::hipHostFree, base, Kind::kAllocated);
}

int hipFreeHost(void* base) {
    return hip_release(Hook::hipFreeHost, base, Kind::kAllocated);
}

// Unlike CUDA's, it frees host memory too.
int hipFree(void* base) {
    return hip_release(Hook::hipFree, base, Kind::kAllocated);
}

int hipHostRegister(void* base, size_t bytes, unsigned flags) {
    const auto handle = [&](Process& process) {
        const BlockInfo info{Kind::kRegistered, bytes, flags, current_hip_owner()};
        return process.register_range(Hook::hipHostRegister, base, info, false);
    };
    return intercept(Hook::hipHostRegister, handle, base, bytes, flags);
}

int hipHostUnregister(void* base) {
    return hip_release(Hook::hipHostUnregister, base, Kind::kRegistered);
}

int hipDeviceReset() {
    return intercept(Hook::hipDeviceReset, [](Process& process) {
        const uintptr_t owner = current_hip_owner();
        const Code code = pass_on(Hook::hipDeviceReset);
        if (code == 0) process.blocks.drop(owner, [](uintptr_t) { return true; });
        return code;
    });
}
