// The few calls of the CUDA runtime that the examples, the kit and PyTorch's pinning make, on top
// of the test driver. Preloaded, it takes the place of PyTorch's own runtime for these calls.
//
// It lets those programs be rehearsed where there is no GPU, so that they do not rot. A rehearsal
// shows that they work, and says nothing about a real driver or its speed.
#include <cuda.h>
#include <cuda_runtime_api.h>

namespace {

// Like the real runtime, it makes device 0's primary context current on first use.
template <typename Body>
cudaError_t in_primary_context(const Body& body) {
    static CUcontext primary = [] {
        CUcontext context = nullptr;
        if (cuInit(0) == CUDA_SUCCESS) cuDevicePrimaryCtxRetain(&context, 0);
        return context;
    }();
    const CUresult code = cuCtxSetCurrent(primary);
    return static_cast<cudaError_t>(code == CUDA_SUCCESS ? body() : code);
}

CUdeviceptr on_device(const void* address) {
    return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace

const char* cudaGetErrorString(cudaError_t code) {
    const char* name = nullptr;
    return cuGetErrorName(static_cast<CUresult>(code), &name) == CUDA_SUCCESS ? name : "error";
}

cudaError_t cudaGetDeviceCount(int* count) {
    cuInit(0);
    return static_cast<cudaError_t>(cuDeviceGetCount(count));
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
    return in_primary_context(
        [&] { return cuMemAlloc(reinterpret_cast<CUdeviceptr*>(memory), bytes); });
}

cudaError_t cudaFree(void* memory) {
    return in_primary_context([&] { return cuMemFree(on_device(memory)); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    return in_primary_context([&] { return cuMemGetInfo(free, total); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return in_primary_context([&] {
        return kind == cudaMemcpyHostToDevice
                   ? cuMemcpyHtoDAsync(on_device(to), from, bytes, stream)
                   : cuMemcpyDtoHAsync(to, on_device(from), bytes, stream);
    });
}

cudaError_t cudaDeviceSynchronize() {
    return in_primary_context(cuCtxSynchronize);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
    return static_cast<cudaError_t>(cuEventCreate(event, flags));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return static_cast<cudaError_t>(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return flags == 0 ? cudaEventRecord(event, stream) : cudaErrorNotSupported;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return static_cast<cudaError_t>(cuEventDestroy(event));
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return in_primary_context([&] { return cuEventQuery(event); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return in_primary_context([&] { return cuEventSynchronize(event); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return in_primary_context([&] { return cuStreamSynchronize(stream); });
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned flags) {
    return in_primary_context([&] { return cuMemHostAlloc(memory, bytes, flags); });
}

cudaError_t cudaFreeHost(void* memory) {
    return in_primary_context([&] { return cuMemFreeHost(memory); });
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned flags) {
    return in_primary_context([&] { return cuMemHostRegister(memory, bytes, flags); });
}

cudaError_t cudaHostUnregister(void* memory) {
    return in_primary_context([&] { return cuMemHostUnregister(memory); });
}

cudaError_t cudaHostGetFlags(unsigned* flags, void* address) {
    return in_primary_context([&] { return cuMemHostGetFlags(flags, address); });
}

cudaError_t cudaHostGetDevicePointer(void** device, void* address, unsigned flags) {
    return in_primary_context([&] {
        return cuMemHostGetDevicePointer(reinterpret_cast<CUdeviceptr*>(device), address, flags);
    });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
    return static_cast<cudaError_t>(
        cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode*>(mode)));
}

// The test driver knows only of host memory.
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
    return in_primary_context([&] {
        CUcontext owner = nullptr;
        cuPointerGetAttribute(static_cast<void*>(&owner), CU_POINTER_ATTRIBUTE_CONTEXT,
                              on_device(address));
        *attributes = {.type = owner != nullptr ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered};
        return CUDA_SUCCESS;
    });
}

// There is one device, and these programs capture no graphs.

cudaError_t cudaGetDevice(int* device) {
    return static_cast<cudaError_t>(cuDeviceGet(device, 0));
}

cudaError_t cudaSetDevice(int device) {
    return in_primary_context(
        [&] { return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
    *properties = {};
    cuDeviceGetAttribute(&properties->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    return static_cast<cudaError_t>(
        cuDeviceGetName(properties->name, sizeof properties->name, device));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    *least = *greatest = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

// Its parameters differ in older toolkits. The tests' PyTorch needs these.
#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* /*id*/, cudaGraph_t* /*graph*/,
                                     const cudaGraphNode_t** /*nodes*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* /*count*/) {
    return cudaStreamIsCapturing(stream, status);
}
#endif

// Each call has returned its own error.
cudaError_t cudaGetLastError() {
    return cudaSuccess;
}
