// The CUDA driver's copies. Only `pinmemctl doctor` makes any, so the library does not load them.
#pragma once

#include "common/gpu/cuda_api.hpp"

namespace pinmem::ctl {

struct CudaCopyApi {
    using Address = unsigned long long;  // CUdeviceptr
    static constexpr gpu::Vendor kVendor = gpu::Vendor::kCuda;

    gpu::cuda::Code (*allocate)(Address*, size_t) = nullptr;
    gpu::cuda::Code (*free)(Address) = nullptr;
    gpu::cuda::Code (*to_device)(Address, const void*, size_t) = nullptr;
    gpu::cuda::Code (*to_host)(void*, Address, size_t) = nullptr;

    template <typename Visitor>
    void bind(Visitor& visit) {
        visit("cuMemAlloc_v2", allocate);
        visit("cuMemFree_v2", free);
        visit("cuMemcpyHtoD_v2", to_device);
        visit("cuMemcpyDtoH_v2", to_host);
    }
};

}  // namespace pinmem::ctl
