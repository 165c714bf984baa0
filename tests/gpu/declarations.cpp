// Compiles only if the declarations in common/gpu and the kit agree with the toolkit's cuda.h.
#include <cuda.h>

#include <type_traits>

#include "tests/gpu/kit/driver_api.hpp"

namespace {

using namespace pinmem::gpu::cuda;

// We pass the driver's enums as int.
template <typename T>
constexpr bool kIntEnum = std::is_enum_v<T>&& requires {
    requires sizeof(T) == sizeof(int);
};
template <typename T>
using Plain = std::conditional_t<kIntEnum<T>, int,
                                 std::conditional_t<kIntEnum<std::remove_pointer_t<T>>, int*, T>>;

template <typename Returned, typename... Parameters>
auto plain(Returned (*)(Parameters...)) -> Plain<Returned> (*)(Plain<Parameters>...);

// cuda.h renames a function with a macro when it changes, so its name must come out as it went in.
#define SPELLING(name) #name
#define EXPANDED(name) SPELLING(name)
constexpr bool same_text(const char* a, const char* b) {
    return *a == *b && (*a == '\0' || same_text(a + 1, b + 1));
}

struct Tables : Api, MemoryApi, OwnerApi, StreamApi, SharingApi {};

#define CHECK(member, name, parameters)                                                       \
    static_assert(std::is_same_v<decltype(Tables::member), decltype(plain(&(name)))>, #name); \
    static_assert(same_text(#name, EXPANDED(name)), #name);
PINMEM_CUDA_FUNCTIONS(CHECK)
PINMEM_CUDA_MEMORY_FUNCTIONS(CHECK)
PINMEM_CUDA_OWNER_FUNCTIONS(CHECK)
PINMEM_CUDA_STREAM_FUNCTIONS(CHECK)
PINMEM_CUDA_SHARING_FUNCTIONS(CHECK)

static_assert(kSuccess == CUDA_SUCCESS);
static_assert(kInvalidValue == CUDA_ERROR_INVALID_VALUE);
static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kDeinitialized == CUDA_ERROR_DEINITIALIZED);
static_assert(kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(kDeviceUnavailable == CUDA_ERROR_DEVICE_UNAVAILABLE);
static_assert(kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kInvalidDevice == CUDA_ERROR_INVALID_DEVICE);
static_assert(kInvalidContext == CUDA_ERROR_INVALID_CONTEXT);
static_assert(kOperatingSystem == CUDA_ERROR_OPERATING_SYSTEM);
static_assert(kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kContextIsDestroyed == CUDA_ERROR_CONTEXT_IS_DESTROYED);
static_assert(kAlreadyRegistered == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
static_assert(kNotRegistered == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
static_assert(kNotSupported == CUDA_ERROR_NOT_SUPPORTED);
static_assert(kRegisterPortable == CU_MEMHOSTREGISTER_PORTABLE);
static_assert(kRegisterReadOnly == CU_MEMHOSTREGISTER_READ_ONLY);
static_assert(kHostPortable == CU_MEMHOSTALLOC_PORTABLE && kHostPortable == kRegisterPortable);
static_assert(kHostDeviceMap == CU_MEMHOSTALLOC_DEVICEMAP);
static_assert(kHostDeviceMap == CU_MEMHOSTREGISTER_DEVICEMAP);
static_assert(kHostWriteCombined == CU_MEMHOSTALLOC_WRITECOMBINED);
static_assert(kAttributeHostPointerForRegistered ==
              CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
static_assert(kPointerContext == CU_POINTER_ATTRIBUTE_CONTEXT);
static_assert(kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kAttributeComputeMode == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
static_assert(kComputeModeDefault == CU_COMPUTEMODE_DEFAULT);
static_assert(kComputeModeProhibited == CU_COMPUTEMODE_PROHIBITED);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kCaptureModeGlobal == CU_STREAM_CAPTURE_MODE_GLOBAL);

#if CUDA_VERSION >= 12020
static_assert(kLocationHostNuma == CU_MEM_LOCATION_TYPE_HOST_NUMA);
#endif
static_assert(kLocationDevice == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(kAllocationPinned == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(kHandleFd == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
static_assert(kAccessReadWrite == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(sizeof(AllocationProperties) == sizeof(CUmemAllocationProp));
static_assert(offsetof(AllocationProperties, location) == offsetof(CUmemAllocationProp, location));
static_assert(sizeof(Access) == sizeof(CUmemAccessDesc));
static_assert(offsetof(Access, flags) == offsetof(CUmemAccessDesc, flags));

}  // namespace
