// Copies pinned memory to a GPU and back. Exits with 77 where there is no GPU.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <pinmem/pinmem.hpp>

static void check(cudaError_t code) {
    if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

int main() try {
    if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
        std::puts("there is no GPU");
        return 77;
    }
    constexpr size_t kBytes = 16 << 20;
    void* device = nullptr;
    check(cudaMalloc(&device, kBytes));  // now there is a context, so slices come registered

    const pinmem::Client client;
    const pinmem_acquire_options near_gpu{.placement = PINMEM_PLACE_DEVICE, .target = 0};
    const pinmem::Slice input = client.acquire(kBytes, near_gpu);
    const pinmem::Slice output = client.acquire(kBytes, near_gpu);
    std::iota(input.as<int>().begin(), input.as<int>().end(), 0);

    check(cudaMemcpyAsync(device, input.data(), kBytes, cudaMemcpyHostToDevice, nullptr));
    check(cudaMemcpyAsync(output.data(), device, kBytes, cudaMemcpyDeviceToHost, nullptr));
    check(cudaDeviceSynchronize());  // before the slices are released
    check(cudaFree(device));

    const bool same = std::equal(input.data(), input.data() + kBytes, output.data());
    std::printf("%s, %s\n", input.registered() ? "registered" : "NOT registered",
                same ? "same bytes" : "DIFFERENT bytes");
    return same ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
