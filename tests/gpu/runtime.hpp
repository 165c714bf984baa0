// The CUDA runtime, as the GPU tests and the benchmark use it.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace pinmem::test {

inline void check_cuda(cudaError_t code) {
    if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

inline bool has_gpu() {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

class DeviceBuffer {
public:
    explicit DeviceBuffer(size_t bytes) : bytes_(bytes) { check_cuda(cudaMalloc(&data_, bytes)); }
    DeviceBuffer(const DeviceBuffer&) = delete;
    DeviceBuffer& operator=(const DeviceBuffer&) = delete;
    ~DeviceBuffer() { cudaFree(data_); }

    // Both copy the whole buffer, and wait.
    void upload(const void* host) { copy(data_, host, cudaMemcpyHostToDevice); }
    void download(void* host) { copy(host, data_, cudaMemcpyDeviceToHost); }

private:
    void copy(void* to, const void* from, cudaMemcpyKind kind) const {
        check_cuda(cudaMemcpyAsync(to, from, bytes_, kind, nullptr));
        check_cuda(cudaDeviceSynchronize());
    }

    size_t bytes_;
    void* data_ = nullptr;
};

}  // namespace pinmem::test
