// The CUDA driver's allocations and copies. Only pinmemctl and the preload library deal with them,
// so libpinmem and the daemon do not load them.
#pragma once

#include "common/gpu/cuda_api.hpp"

namespace pinmem::gpu::cuda {

using Address = unsigned long long;  // CUdeviceptr

// The first two are also flags of a registration.
inline constexpr unsigned kHostPortable = 0x01;
inline constexpr unsigned kHostDeviceMap = 0x02;
inline constexpr unsigned kHostWriteCombined = 0x04;
inline constexpr int kAttributeHostPointerForRegistered = 91;
inline constexpr int kPointerContext = 1;

#define PINMEM_CUDA_MEMORY_FUNCTIONS(X)                           \
    X(host_alloc, cuMemHostAlloc, (void**, size_t, unsigned))     \
    X(host_free, cuMemFreeHost, (void*))                          \
    X(device_alloc, cuMemAlloc_v2, (Address*, size_t))            \
    X(device_free, cuMemFree_v2, (Address))                       \
    X(to_device, cuMemcpyHtoD_v2, (Address, const void*, size_t)) \
    X(to_host, cuMemcpyDtoH_v2, (void*, Address, size_t))

struct MemoryApi {
    PINMEM_CUDA_TABLE(PINMEM_CUDA_MEMORY_FUNCTIONS)
};

// For freeing a block that the preload library has served.
#define PINMEM_CUDA_OWNER_FUNCTIONS(X)                                 \
    X(pointer_attribute, cuPointerGetAttribute, (void*, int, Address)) \
    X(synchronize, cuCtxSynchronize, ())

struct OwnerApi {
    PINMEM_CUDA_TABLE(PINMEM_CUDA_OWNER_FUNCTIONS)
};

}  // namespace pinmem::gpu::cuda
