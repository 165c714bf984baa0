// A double-buffered upload: one batch is filled while the other is on its way to the GPU, and an
// event keeps each from being refilled too early. Exits with 77 where there is no GPU.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <pinmem/pinmem.hpp>

constexpr size_t kBatch = 1 << 18;
constexpr size_t kTotal = 16 * kBatch + 1000;  // so the last batch is short

static void check(cudaError_t code) {
    if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

static pinmem::Fence fence_on(cudaStream_t stream) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    check(cudaEventRecord(event, stream));
    return pinmem::Fence::cuda(
        event, [](void* done) { cudaEventDestroy(static_cast<cudaEvent_t>(done)); });
}

static bool read_batch(const pinmem::BatchWriter& batch) {
    const size_t first = batch.sequence() * kBatch;
    if (first >= kTotal) return false;
    const std::span values = batch.set_field<int>(0, std::min(kBatch, kTotal - first));
    std::iota(values.begin(), values.end(), static_cast<int>(first));
    return true;
}

int main() try {
    if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
        std::puts("there is no GPU");
        return 77;
    }
    cudaStream_t stream = cudaStreamPerThread;
    void* device = nullptr;
    check(cudaMalloc(&device, kTotal * sizeof(int)));

    const pinmem::Client client;
    pinmem::Ring ring(client, {kBatch * sizeof(int)}, {.depth = 2});
    ring.start(read_batch);
    while (auto batch = ring.next()) {
        const std::span values = batch->field<int>(0).value();
        check(cudaMemcpyAsync(static_cast<int*>(device) + batch->sequence() * kBatch, values.data(),
                              values.size_bytes(), cudaMemcpyHostToDevice, stream));
        // A kernel on this batch would go here.
        batch->recycle(fence_on(stream));
    }

    const pinmem::Heap heap(client);
    std::vector<int, pinmem::Allocator<int>> result(kTotal, heap);
    check(cudaMemcpyAsync(result.data(), device, kTotal * sizeof(int), cudaMemcpyDeviceToHost,
                          stream));
    fence_on(stream).wait();
    check(cudaFree(device));

    size_t wrong = 0;
    for (size_t i = 0; i < kTotal; ++i) wrong += result[i] != static_cast<int>(i) ? 1 : 0;
    const pinmem_ring_stats stats = ring.stats();
    std::printf("%zu batches, %s, %zu wrong\n", static_cast<size_t>(stats.consumed),
                stats.registered_bytes == stats.held_bytes ? "registered" : "NOT registered",
                wrong);
    return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
