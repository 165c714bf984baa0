// Which of the drivers' functions are hooked, how a program comes by the hooks, and how a hook
// finds the function that it stands for.
//
// A program gets a driver's function from the linker, from dlsym or from the driver's own
// GetProcAddress. The first finds our exports, and the other two are hooked themselves.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "common/gpu/cuda_memory_api.hpp"

// X(exported name, the CUDA version that gave it these parameters, parameters). Of two with the
// same name but for the suffix, the older comes first.
#define PINMEM_HOOKS(X)                                                       \
    X(cuGetProcAddress, 11030, (const char*, void**, int, uint64_t))          \
    X(cuGetProcAddress_v2, 12000, (const char*, void**, int, uint64_t, int*)) \
    X(cuMemHostAlloc, 2020, (void**, size_t, unsigned))                       \
    X(cuMemAllocHost_v2, 3020, (void**, size_t))                              \
    X(cuMemFreeHost, 2000, (void*))                                           \
    X(cuMemHostGetFlags, 2030, (unsigned*, void*))                            \
    X(cuMemHostRegister, 4000, (void*, size_t, unsigned))                     \
    X(cuMemHostRegister_v2, 6050, (void*, size_t, unsigned))                  \
    X(cuMemHostUnregister, 4000, (void*))                                     \
    X(cuCtxDestroy, 2000, (CUctx_st*))                                        \
    X(cuCtxDestroy_v2, 4000, (CUctx_st*))                                     \
    X(cuCtxDetach, 2000, (CUctx_st*))                                         \
    X(cuDevicePrimaryCtxRelease, 7000, (int))                                 \
    X(cuDevicePrimaryCtxRelease_v2, 11000, (int))                             \
    X(cuDevicePrimaryCtxReset, 7000, (int))                                   \
    X(cuDevicePrimaryCtxReset_v2, 11000, (int))                               \
    X(hipGetProcAddress, 0, (const char*, void**, int, uint64_t, int*))       \
    X(hipHostMalloc, 0, (void**, size_t, unsigned))                           \
    X(hipHostAlloc, 0, (void**, size_t, unsigned))                            \
    X(hipMallocHost, 0, (void**, size_t))                                     \
    X(hipMemAllocHost, 0, (void**, size_t))                                   \
    X(hipHostFree, 0, (void*))                                                \
    X(hipFreeHost, 0, (void*))                                                \
    X(hipFree, 0, (void*))                                                    \
    X(hipHostRegister, 0, (void*, size_t, unsigned))                          \
    X(hipHostUnregister, 0, (void*))                                          \
    X(hipDeviceReset, 0, ())

#define PINMEM_EXPORT extern "C" [[gnu::visibility("default")]]

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PINMEM_DECLARE_HOOK(name, version, parameters) PINMEM_EXPORT int name parameters;
PINMEM_HOOKS(PINMEM_DECLARE_HOOK)

namespace pinmem::preload {

// HIP has the same numbers.
using gpu::cuda::Code;

#define PINMEM_NAME_HOOK(name, version, parameters) name,
// NOLINTNEXTLINE(readability-identifier-naming): the drivers' own names
enum class Hook : uint8_t { PINMEM_HOOKS(PINMEM_NAME_HOOK) };

// Where a thread is. Only a call from the program is handled, and any other is passed on.
enum class Stage : uint8_t { kProgram, kHook, kDriver };

class StageScope {
public:
    explicit StageScope(Stage stage);
    StageScope(const StageScope&) = delete;
    StageScope& operator=(const StageScope&) = delete;
    ~StageScope();

    Stage before() const { return before_; }

private:
    Stage before_;
};

// What the program would have called without this library, which may be another library's hook.
// If that calls us `again`, the driver's own function. Null if nothing loaded has one.
void* target_of(Hook hook, bool again);

// Makes the call that `hook` stands for. The arguments must have its parameters' exact types.
template <typename... Arguments>
Code pass_on(Hook hook, Arguments... arguments) {
    const StageScope scope(Stage::kDriver);
    void* function = target_of(hook, scope.before() == Stage::kDriver);
    if (function == nullptr) return gpu::cuda::kNotInitialized;
    return reinterpret_cast<Code (*)(Arguments...)>(function)(arguments...);
}

// What to give a program in place of `answer`, which a GetProcAddress gave for `name`. `ask` puts
// the same question for another version. A hook replaces only the very function that the driver has
// for the hook's version, so a later one with other parameters is left alone.
void* hook_for_answer(const char* name, void* answer, const std::function<void*(int version)>& ask);

// A loaded driver's function that is not hooked, or null.
void* driver_function(const char* name);

// The next definition after this library's, for a function that is not a driver's.
void* next_definition(const char* name);

}  // namespace pinmem::preload
