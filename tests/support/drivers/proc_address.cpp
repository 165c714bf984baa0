// The test libcuda's cuGetProcAddress, through which the CUDA runtime finds every function.
//
// A caller gives a name without a suffix, and the CUDA version whose parameters it expects.
#include "tests/support/drivers/model.hpp"

namespace {

using pinmem::gpu::cuda::Code;

constexpr Code kSymbolNotFound = 500;

// The version that brought each "_v2". Any other function is taken to have had its own for ever.
int second_version_of(std::string_view name) {
    if (name == "cuGetProcAddress") return 12000;
    if (name == "cuDevicePrimaryCtxRelease" || name == "cuDevicePrimaryCtxReset") return 11000;
    if (name == "cuMemHostRegister") return 6050;
    if (name == "cuCtxDestroy") return 4000;
    return name == "cuMemAllocHost" ? 3020 : 0;
}

Code look_up(const char* name, void** function, int version) {
    if (name == nullptr || function == nullptr) return pinmem::gpu::cuda::kInvalidValue;
    *function = nullptr;
    const std::string plain = name;
    if (!plain.starts_with("cu") || plain.ends_with("_v2")) return kSymbolNotFound;
    if (version >= second_version_of(plain)) *function = pinmem::test::own_function(plain + "_v2");
    if (*function == nullptr) *function = pinmem::test::own_function(plain);
    return *function != nullptr ? pinmem::gpu::cuda::kSuccess : kSymbolNotFound;
}

}  // namespace

DRIVER_API Code cuGetProcAddress(const char* name, void** function, int version,
                                 uint64_t /*flags*/) {
    return look_up(name, function, version);
}

// In this form an unknown name is no error, and only `status` tells of it.
DRIVER_API Code cuGetProcAddress_v2(const char* name, void** function, int version,
                                    uint64_t /*flags*/, int* status) {
    const Code code = look_up(name, function, version);
    if (status != nullptr) *status = code == kSymbolNotFound ? 1 : 0;
    return code == kSymbolNotFound ? pinmem::gpu::cuda::kSuccess : code;
}
