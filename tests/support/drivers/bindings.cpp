// The further functions of the test libcuda that PyCUDA and numba-cuda call: what they ask about a
// device, and the forms that CUDA 13's header gives to older calls.
#include <unistd.h>

#include "tests/support/drivers/model.hpp"

using namespace pinmem::gpu::cuda;

DRIVER_API Code cuDeviceGet(Device* device, int ordinal);
DRIVER_API Code cuCtxCreate_v2(Context* context, unsigned flags, Device device);
DRIVER_API Code cuCtxGetCurrent(Context* context);

DRIVER_API Code cuDeviceGetUuid_v2(std::array<char, 16>* uuid, Device device) {
    const Code code = cuDeviceGet(&device, device);
    if (code == kSuccess) uuid->fill(static_cast<char>(device + 1));
    return code;
}

// Contexts do not know their device, so this answers only where there is no choice.
DRIVER_API Code cuCtxGetDevice(Device* device) {
    Context context = nullptr;
    if (const Code code = cuCtxGetCurrent(&context); code != kSuccess) return code;
    if (context == nullptr) return kInvalidContext;
    if (pinmem::test::GpuModel::get().compute_modes().size() > 1) return kNotSupported;
    return cuDeviceGet(device, 0);
}

DRIVER_API Code cuCtxCreate_v4(Context* context, const void* parameters, unsigned flags,
                               Device device) {
    return parameters == nullptr ? cuCtxCreate_v2(context, flags, device) : kNotSupported;
}

// The device's memory is the machine's.
DRIVER_API Code cuMemGetInfo_v2(size_t* free, size_t* total) {
    *free = sysconf(_SC_AVPHYS_PAGES) * getpagesize();
    *total = sysconf(_SC_PHYS_PAGES) * getpagesize();
    return kSuccess;
}
