// A libamdhip64.so for tests. As in the real one, any call starts the runtime, a failure stays as
// the thread's last error, and unregistering waits for the device.
#include "tests/support/drivers/model.hpp"

namespace {

using namespace pinmem::gpu::cuda;
using pinmem::test::GpuModel;

thread_local Code last_error = kSuccess;

template <typename Body>
Code api(const char* function, const Body& body) {
    GpuModel& model = GpuModel::get();
    Code code = model.enter(function);
    if (code == kSuccess) code = model.initialise();
    if (code == kSuccess) code = body(model);
    if (code != kSuccess || model.board().overwrites_last_error != 0) last_error = code;
    return code;
}

}  // namespace

DRIVER_API Code hipGetProcAddress(const char* name, void** function, int /*version*/,
                                  uint64_t /*flags*/, int* status) {
    return api(__func__, [&](GpuModel&) {
        if (name == nullptr || function == nullptr) return kInvalidValue;
        *function = pinmem::test::own_function(name);
        if (status != nullptr) *status = *function == nullptr ? 1 : 0;
        return *function != nullptr ? kSuccess : kInvalidValue;
    });
}

// The real one is in the HSA library that libamdhip64 links.
DRIVER_API int hsa_system_get_info(int /*attribute*/, void* value) {
    constexpr int kHsaNotInitialized = 0x100b;
    if (!GpuModel::get().usable()) return kHsaNotInitialized;
    *static_cast<uint16_t*>(value) = 1;
    return 0;
}

DRIVER_API Code hipInit(unsigned /*flags*/) {
    return api(__func__, [](GpuModel&) { return kSuccess; });
}

DRIVER_API Code hipGetLastError() {
    return std::exchange(last_error, kSuccess);
}

DRIVER_API Code hipPeekAtLastError() {
    GpuModel::get().initialise();
    return last_error;
}

DRIVER_API const char* hipGetErrorName(Code code) {
    return code == kOutOfMemory ? "hipErrorOutOfMemory" : "hipErrorUnknown";
}

DRIVER_API Code hipGetDeviceCount(int* count) {
    return api(__func__, [&](GpuModel& model) {
        *count = static_cast<int>(model.compute_modes().size());
        return kSuccess;
    });
}

DRIVER_API Code hipDeviceGetPCIBusId(char* address, int capacity, int device) {
    return api(__func__, [&](GpuModel& model) {
        if (static_cast<size_t>(device) >= model.compute_modes().size()) return kInvalidDevice;
        return GpuModel::pci_address(address, capacity);
    });
}

DRIVER_API Code hipDeviceSynchronize() {
    return api(__func__, [](GpuModel& model) { return model.synchronize(); });
}

DRIVER_API Code hipHostRegister(void* base, size_t bytes, unsigned flags) {
    return api(__func__,
               [&](GpuModel& model) { return model.add_range(base, bytes, flags, nullptr); });
}

DRIVER_API Code hipHostMalloc(void** memory, size_t bytes, unsigned flags) {
    flags &= 0x0fff'ffffU;  // HIP's own, for coherence and NUMA, change nothing here
    return api(__func__,
               [&](GpuModel& model) { return model.allocate(memory, bytes, flags, nullptr); });
}

DRIVER_API Code hipHostAlloc(void** memory, size_t bytes, unsigned flags) {
    return hipHostMalloc(memory, bytes, flags);
}

DRIVER_API Code hipMallocHost(void** memory, size_t bytes) {
    return hipHostMalloc(memory, bytes, 0);
}

DRIVER_API Code hipMemAllocHost(void** memory, size_t bytes) {
    return hipHostMalloc(memory, bytes, 0);
}

DRIVER_API Code hipHostFree(void* memory) {
    return api(__func__, [&](GpuModel& model) { return model.free(memory); });
}

DRIVER_API Code hipFreeHost(void* memory) {
    return hipHostFree(memory);
}

// Unlike CUDA's, it frees host memory too.
DRIVER_API Code hipFree(void* memory) {
    return hipHostFree(memory);
}

DRIVER_API Code hipGetDevice(int* device) {
    return api(__func__, [&](GpuModel&) {
        *device = 0;
        return kSuccess;
    });
}

DRIVER_API Code hipDeviceReset() {
    return api(__func__, [](GpuModel& model) {
        model.remove_ranges_of(nullptr);
        return kSuccess;
    });
}

DRIVER_API Code hipHostUnregister(void* base) {
    return api(__func__, [&](GpuModel& model) {
        model.synchronize();
        return model.remove_range(base);
    });
}

DRIVER_API Code hipThreadExchangeStreamCaptureMode(int* mode) {
    return api(__func__, [&](GpuModel&) { return GpuModel::exchange_capture_mode(mode); });
}

DRIVER_API Code hipStreamBeginCapture(void* stream, int /*mode*/) {
    return api(__func__, [&](GpuModel& model) { return model.begin_capture(stream); });
}

DRIVER_API Code hipStreamEndCapture(void* /*stream*/, void** graph) {
    return api(__func__, [&](GpuModel& model) { return model.end_capture(graph); });
}

DRIVER_API Code hipGraphDestroy(void* graph) {
    GpuModel::destroy_graph(graph);
    return kSuccess;
}

DRIVER_API Code hipMemcpyHtoDAsync(void* device, const void* host, size_t bytes, void* /*stream*/) {
    return api(__func__, [&](GpuModel& model) { return model.copy(device, host, bytes, host); });
}

DRIVER_API Code hipEventCreateWithFlags(void** event, unsigned /*flags*/) {
    return api(__func__, [&](GpuModel& model) { return model.create_event(event); });
}

DRIVER_API Code hipEventDestroy(void* event) {
    return api(__func__, [&](GpuModel& model) { return model.destroy_event(event); });
}

DRIVER_API Code hipEventRecord(void* event, void* /*stream*/) {
    return api(__func__, [&](GpuModel& model) { return model.record_event(event); });
}

DRIVER_API Code hipEventQuery(void* event) {
    return api(__func__, [&](GpuModel& model) { return model.check_event(event, false); });
}

DRIVER_API Code hipEventSynchronize(void* event) {
    return api(__func__, [&](GpuModel& model) { return model.check_event(event, true); });
}
