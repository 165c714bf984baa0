// The CUDA runtime's events on top of the test driver, beside the calls in tests/gpu.
#include <cuda.h>
#include <cuda_runtime_api.h>

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
    return static_cast<cudaError_t>(cuEventCreate(event, flags));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return static_cast<cudaError_t>(cuEventRecord(event, stream));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return static_cast<cudaError_t>(cuEventDestroy(event));
}
