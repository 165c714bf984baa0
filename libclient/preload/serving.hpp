// Giving a CUDA program a slice where it asked the driver for memory.
#pragma once

#include "common/gpu/cuda_memory_api.hpp"
#include "libclient/preload/process.hpp"

namespace pinmem::preload {

struct CudaApi : gpu::cuda::Api, gpu::cuda::OwnerApi {
    static constexpr gpu::Vendor kVendor = gpu::Vendor::kCuda;
    // Null if the driver lacks a function, and the hooks then only pass calls on.
    static const CudaApi* get();

    template <typename Visitor>
    void bind(Visitor& visit) {
        Api::bind(visit);
        OwnerApi::bind(visit);
    }

    // The context that has this host memory, or null if the driver does not know it.
    gpu::cuda::Context context_of(uintptr_t address) const;
};

// A slice if it can, or else what `driver` allocates, charged. `info` has a context as its owner.
Code serve_or_allocate(Process& process, void** base, BlockInfo info,
                       const std::function<Code()>& driver);

// Waits and fails as cuMemFreeHost does. After success the slice is ready to be released.
Code free_served(const Block& block);

}  // namespace pinmem::preload
