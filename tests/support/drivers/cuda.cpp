// A libcuda.so.1 for tests. It holds callers to the driver's rules on initialisation, contexts,
// registration, graph capture and fork.
#include <sys/mman.h>

#include <cstdlib>

#include "tests/gpu/kit/driver_api.hpp"
#include "tests/support/drivers/model.hpp"

struct CUctx_st {
    std::atomic<int> references = 0;  // 0: destroyed, or a primary context that is not active
};

namespace {

using namespace pinmem::gpu::cuda;
using pinmem::test::GpuModel;

enum class Needs : uint8_t { kNothing, kInit, kContext };

constexpr size_t kMostDevices = 8;
constexpr size_t kAlignment = 4096;
constexpr int kAttributeMajorVersion = 75;
constexpr int kAttributeMinorVersion = 76;

std::array<CUctx_st, kMostDevices> primaries;
std::array<CUctx_st, 64> created;
std::atomic<size_t> created_count = 0;
std::mutex primary_mutex;
thread_local std::array<Context, 16> stack;
thread_local size_t depth = 0;

GpuModel& model() {
    return GpuModel::get();
}

Context current() {
    return depth == 0 ? nullptr : stack.at(depth - 1);
}

template <typename Body>
Code api(const char* function, Needs needs, const Body& body) {
    if (const Code code = model().enter(function); code != kSuccess) return code;
    if (needs != Needs::kNothing && !model().usable()) return kNotInitialized;
    if (needs == Needs::kContext && current() == nullptr) return kInvalidContext;
    if (needs == Needs::kContext && current()->references == 0) return kContextIsDestroyed;
    return body();
}

template <typename Body>
Code device_api(const char* function, Device device, const Body& body) {
    return api(function, Needs::kInit, [&]() -> Code {
        const auto index = static_cast<size_t>(device);
        if (index >= model().compute_modes().size()) return kInvalidDevice;
        return body(primaries.at(index), model().compute_modes()[index]);
    });
}

template <typename T, typename Value>
Code give(T* out, const Value& value) {
    if (out == nullptr) return kInvalidValue;
    *out = value;
    return kSuccess;
}

Code push(Context context) {
    if (context == nullptr) return kInvalidContext;
    stack.at(depth++) = context;
    return kSuccess;
}

Code copy_now(void* to, const void* from, size_t bytes, const void* host) {
    const Code code = model().copy(to, from, bytes, host);
    return code == kSuccess ? model().synchronize() : code;
}

}  // namespace

DRIVER_API Code cuInit(unsigned flags) {
    return api(__func__, Needs::kNothing,
               [&] { return flags == 0 ? model().initialise() : kInvalidValue; });
}

DRIVER_API Code cuDriverGetVersion(int* version) {
    return give(version, 12000);
}

DRIVER_API Code cuGetErrorName(Code code, const char** name) {
    *name = pinmem::test::code_name(code);
    return *name != nullptr ? kSuccess : kInvalidValue;
}

DRIVER_API Code cuGetErrorString(Code code, const char** text) {
    return cuGetErrorName(code, text);
}

DRIVER_API Code cuDeviceGetCount(int* count) {
    return api(__func__, Needs::kInit, [&] { return give(count, model().compute_modes().size()); });
}

DRIVER_API Code cuDeviceGet(Device* device, int ordinal) {
    return device_api(__func__, ordinal, [&](CUctx_st&, int) { return give(device, ordinal); });
}

DRIVER_API Code cuDeviceGetName(char* name, int capacity, Device device) {
    return device_api(__func__, device, [&](CUctx_st&, int) {
        return GpuModel::copy_text("Test GPU " + std::to_string(device), name, capacity);
    });
}

DRIVER_API Code cuDeviceGetAttribute(int* value, int attribute, Device device) {
    return device_api(__func__, device, [&](CUctx_st&, int mode) {
        if (attribute == kAttributeHostPointerForRegistered) {
            return give(value, model().board().needs_device_pointers == 0);
        }
        if (attribute == kAttributeMajorVersion) return give(value, 9);
        if (attribute == kAttributeMinorVersion) return give(value, 0);
        return attribute == kAttributeComputeMode ? give(value, mode) : kInvalidValue;
    });
}

DRIVER_API Code cuDeviceGetPCIBusId(char* address, int capacity, Device device) {
    return device_api(__func__, device,
                      [&](CUctx_st&, int) { return GpuModel::pci_address(address, capacity); });
}

DRIVER_API Code cuDevicePrimaryCtxGetState(Device device, unsigned* flags, int* active) {
    return device_api(__func__, device, [&](CUctx_st& primary, int) {
        return flags == nullptr ? kInvalidValue : give(active, primary.references > 0);
    });
}

DRIVER_API Code cuDevicePrimaryCtxRetain(Context* context, Device device) {
    return device_api(__func__, device, [&](CUctx_st& primary, int mode) {
        if (mode == kComputeModeProhibited) return kDeviceUnavailable;
        const std::scoped_lock lock(primary_mutex);
        ++primary.references;
        model().board().active_devices |= int64_t{1} << device;
        return give(context, &primary);
    });
}

DRIVER_API Code cuDevicePrimaryCtxRelease_v2(Device device) {
    return device_api(__func__, device, [&](CUctx_st& primary, int) {
        const std::scoped_lock lock(primary_mutex);
        if (primary.references == 0) return kInvalidContext;
        if (--primary.references > 0) return kSuccess;
        model().remove_ranges_of(&primary);
        model().board().active_devices &= ~(int64_t{1} << device);
        return kSuccess;
    });
}

// Those who have retained the context go on using it, empty.
DRIVER_API Code cuDevicePrimaryCtxReset_v2(Device device) {
    return device_api(__func__, device, [&](CUctx_st& primary, int) {
        model().remove_ranges_of(&primary);
        return kSuccess;
    });
}

DRIVER_API Code cuCtxCreate_v2(Context* context, unsigned /*flags*/, Device device) {
    return device_api(__func__, device, [&](CUctx_st&, int mode) {
        if (mode == kComputeModeProhibited) return kDeviceUnavailable;
        *context = &created.at(created_count++);
        (*context)->references = 1;
        return push(*context);
    });
}

DRIVER_API Code cuCtxDestroy_v2(Context context) {
    return api(__func__, Needs::kInit, [&] {
        context->references = 0;
        model().remove_ranges_of(context);
        if (current() == context) --depth;
        return kSuccess;
    });
}

DRIVER_API Code cuCtxAttach(Context* context, unsigned /*flags*/) {
    return api(__func__, Needs::kContext, [&] {
        ++current()->references;
        return give(context, current());
    });
}

DRIVER_API Code cuCtxDetach(Context context) {
    return api(__func__, Needs::kContext,
               [&] { return --context->references > 0 ? kSuccess : cuCtxDestroy_v2(context); });
}

DRIVER_API Code cuCtxGetCurrent(Context* context) {
    return api(__func__, Needs::kInit, [&] { return give(context, current()); });
}

DRIVER_API Code cuCtxSetCurrent(Context context) {
    return api(__func__, Needs::kInit, [&] {
        if (depth > 0) --depth;
        return context == nullptr ? kSuccess : push(context);
    });
}

DRIVER_API Code cuCtxPushCurrent_v2(Context context) {
    return api(__func__, Needs::kInit, [&] { return push(context); });
}

DRIVER_API Code cuCtxPopCurrent_v2(Context* context) {
    return api(__func__, Needs::kInit, [&] {
        if (depth == 0) return kInvalidContext;
        if (context != nullptr) *context = current();
        --depth;
        return kSuccess;
    });
}

DRIVER_API Code cuCtxSynchronize() {
    return api(__func__, Needs::kContext, [] { return model().synchronize_device(); });
}

DRIVER_API Code cuMemHostRegister_v2(void* base, size_t bytes, unsigned flags) {
    return api(__func__, Needs::kContext,
               [&] { return model().add_range(base, bytes, flags, current()); });
}

DRIVER_API Code cuMemHostUnregister(void* base) {
    return api(__func__, Needs::kContext, [&] { return model().remove_range(base); });
}

DRIVER_API Code cuMemAlloc_v2(void** memory, size_t bytes) {
    return api(__func__, Needs::kContext, [&] {
        *memory = std::aligned_alloc(kAlignment, bytes + (-bytes % kAlignment));
        return *memory != nullptr ? kSuccess : kOutOfMemory;
    });
}

DRIVER_API Code cuMemFree_v2(void* memory) {
    return api(__func__, Needs::kContext, [&] {
        model().synchronize();
        std::free(memory);
        return kSuccess;
    });
}

DRIVER_API Code cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
    return api(__func__, Needs::kContext,
               [&] { return model().allocate(memory, bytes, flags, current()); });
}

DRIVER_API Code cuMemAllocHost_v2(void** memory, size_t bytes) {
    return api(__func__, Needs::kContext,
               [&] { return model().allocate(memory, bytes, 0, current()); });
}

DRIVER_API Code cuMemFreeHost(void* memory) {
    return api(__func__, Needs::kInit, [&] { return model().free(memory); });
}

DRIVER_API Code cuMemHostGetFlags(unsigned* flags, void* address) {
    return api(__func__, Needs::kContext, [&] {
        const auto found = model().find(address);
        return found ? give(flags, found->flags) : kInvalidValue;
    });
}

DRIVER_API Code cuMemHostGetDevicePointer_v2(void** device, void* address, unsigned flags) {
    return api(__func__, Needs::kContext, [&] {
        return flags == 0 && model().find(address) ? give(device, address) : kInvalidValue;
    });
}

DRIVER_API Code cuPointerGetAttribute(const void** value, int attribute, void* address) {
    return api(__func__, Needs::kInit, [&] {
        const auto found = model().find(address);
        return found && attribute == kPointerContext ? give(value, found->owner) : kInvalidValue;
    });
}

// A shareable host allocation is a memfd, and its handle is the fd.
DRIVER_API Code cuMemCreate(Allocation* handle, size_t bytes, const AllocationProperties* wanted,
                            Flags) {
    return api(__func__, Needs::kInit, [&] {
        if (wanted->type != kAllocationPinned || wanted->location.type != kLocationHostNuma) {
            return kNotSupported;
        }
        const int fd = memfd_create("allocation", MFD_CLOEXEC);
        return ftruncate(fd, static_cast<off_t>(bytes)) == 0 ? give(handle, fd) : kOutOfMemory;
    });
}

DRIVER_API Code cuMemExportToShareableHandle(int* fd, Allocation handle, int type, Flags) {
    return api(__func__, Needs::kInit, [&] {
        return type == kHandleFd ? give(fd, dup(static_cast<int>(handle))) : kNotSupported;
    });
}

DRIVER_API Code cuMemImportFromShareableHandle(Allocation* handle, intptr_t fd, int type) {
    return api(__func__, Needs::kInit, [&] {
        return type == kHandleFd ? give(handle, dup(static_cast<int>(fd))) : kNotSupported;
    });
}

DRIVER_API Code cuMemAddressReserve(void** base, size_t bytes, size_t /*alignment*/, void* hint,
                                    Flags) {
    return api(__func__, Needs::kInit, [&] {
        *base = mmap(hint, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        return *base != MAP_FAILED ? kSuccess : kOutOfMemory;
    });
}

DRIVER_API Code cuMemMap(void* base, size_t bytes, off_t offset, Allocation handle, Flags) {
    return api(__func__, Needs::kInit, [&] {
        const void* mapped =
            mmap(base, bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, static_cast<int>(handle), offset);
        return mapped == base ? kSuccess : kInvalidValue;
    });
}

DRIVER_API Code cuMemSetAccess(void* base, size_t bytes, const Access* access, size_t count) {
    return api(__func__, Needs::kInit, [&] {
        if (count == 0 || mprotect(base, bytes, access->flags) != 0) return kInvalidValue;
        return model().add_range(base, bytes, 0, nullptr);
    });
}

DRIVER_API Code cuMemcpyHtoD_v2(void* device, const void* host, size_t bytes) {
    return api(__func__, Needs::kContext, [&] { return copy_now(device, host, bytes, host); });
}

DRIVER_API Code cuMemcpyDtoH_v2(void* host, const void* device, size_t bytes) {
    return api(__func__, Needs::kContext, [&] { return copy_now(host, device, bytes, host); });
}

DRIVER_API Code cuMemcpyHtoDAsync_v2(void* device, const void* host, size_t bytes, void* stream) {
    return api(__func__, Needs::kContext,
               [&] { return model().copy(device, host, bytes, host, stream); });
}

DRIVER_API Code cuMemcpyDtoHAsync_v2(void* host, const void* device, size_t bytes, void* stream) {
    return api(__func__, Needs::kContext,
               [&] { return model().copy(host, device, bytes, host, stream); });
}

DRIVER_API Code cuStreamCreate(void** stream, unsigned /*flags*/) {
    static std::atomic<uintptr_t> last = kAlignment;
    return api(__func__, Needs::kContext,
               [&] { return give(stream, reinterpret_cast<void*>(++last)); });
}

DRIVER_API Code cuStreamDestroy_v2(void* /*stream*/) {
    return api(__func__, Needs::kInit, [] { return kSuccess; });
}

DRIVER_API Code cuStreamSynchronize(void* /*stream*/) {
    return api(__func__, Needs::kContext, [] { return model().synchronize(); });
}

DRIVER_API Code cuThreadExchangeStreamCaptureMode(int* mode) {
    return api(__func__, Needs::kInit, [&] { return GpuModel::exchange_capture_mode(mode); });
}

DRIVER_API Code cuStreamBeginCapture_v2(void* stream, int /*mode*/) {
    return api(__func__, Needs::kContext, [&] { return model().begin_capture(stream); });
}

DRIVER_API Code cuStreamEndCapture(void* /*stream*/, void** graph) {
    return api(__func__, Needs::kContext, [&] { return model().end_capture(graph); });
}

// The instance is the graph itself, so it ends with that.
DRIVER_API Code cuGraphInstantiateWithFlags(void** instance, void* graph, uint64_t /*flags*/) {
    return api(__func__, Needs::kContext, [&] { return give(instance, graph); });
}

DRIVER_API Code cuGraphLaunch(void* instance, void* /*stream*/) {
    return api(__func__, Needs::kContext, [&] { return model().launch(instance); });
}

DRIVER_API Code cuGraphDestroy(void* graph) {
    GpuModel::destroy_graph(graph);
    return kSuccess;
}

DRIVER_API Code cuEventCreate(void** event, unsigned /*flags*/) {
    return api(__func__, Needs::kContext, [&] { return model().create_event(event); });
}

DRIVER_API Code cuEventDestroy_v2(void* event) {
    return api(__func__, Needs::kInit, [&] { return model().destroy_event(event); });
}

DRIVER_API Code cuEventRecord(void* event, void* /*stream*/) {
    return api(__func__, Needs::kContext, [&] { return model().record_event(event); });
}

DRIVER_API Code cuEventQuery(void* event) {
    return api(__func__, Needs::kContext, [&] { return model().check_event(event, false); });
}

DRIVER_API Code cuEventSynchronize(void* event) {
    return api(__func__, Needs::kContext, [&] { return model().check_event(event, true); });
}

// The first versions of these have the same parameters, and the runtime still asks for some.

DRIVER_API Code cuMemHostRegister(void* base, size_t bytes, unsigned flags) {
    return cuMemHostRegister_v2(base, bytes, flags);
}

DRIVER_API Code cuDevicePrimaryCtxRelease(Device device) {
    return cuDevicePrimaryCtxRelease_v2(device);
}

DRIVER_API Code cuDevicePrimaryCtxReset(Device device) {
    return cuDevicePrimaryCtxReset_v2(device);
}

DRIVER_API Code cuCtxDestroy(Context context) {
    return cuCtxDestroy_v2(context);
}
