/* A program for CUDA's runtime API that knows nothing of pinmem: `runtime-program LIBCUDART BYTES`.
 *
 * It loads the runtime itself, so that building it takes no toolkit. preload.cpp says what it
 * prints. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kToDevice = 1, kToHost = 2, kMapped = 2, kSmall = 4096, kCannotRun = 77 };

static void* runtime;

static void* find(const char* name) {
    void* function = dlsym(runtime, name);
    if (function != NULL) return function;
    fprintf(stderr, "the runtime lacks %s\n", name);
    exit(1);
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define CALL(name, parameters, ...) (__extension__(int(*) parameters) find(#name))(__VA_ARGS__)
#define MUST(name, ...) check(#name, CALL(name, __VA_ARGS__))

static void check(const char* name, int code) {
    if (code == 0) return;
    fprintf(stderr, "%s: error %d\n", name, code);
    exit(1);
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void copy(void* to, const void* from, size_t bytes, int direction) {
    MUST(cudaMemcpyAsync, (void*, const void*, size_t, int, void*), to, from, bytes, direction,
         NULL);
    MUST(cudaDeviceSynchronize, (void), );
}

/* Sends a word of each page to the device and back. Returns a hash of what came back. */
static uint64_t there_and_back(uint64_t* host, void* device, size_t bytes) {
    const size_t words = bytes / sizeof *host;
    const size_t stride = kSmall / sizeof *host;
    uint64_t hash = 0;
    for (size_t at = 0; at < words; at += stride) host[at] = at + 1;
    copy(device, host, bytes, kToDevice);
    for (size_t at = 0; at < words; at += stride) host[at] = 0;
    copy(host, device, bytes, kToHost);
    for (size_t at = 0; at < words; at += stride) hash = hash * 31 + host[at];
    return hash;
}

/* If it did not, the copy would read pages that are no longer the program's. */
static int free_waits_for_a_copy(void* device, size_t bytes) {
    void* block = NULL;
    void* event = NULL;
    MUST(cudaHostAlloc, (void**, size_t, unsigned), &block, bytes, 0);
    MUST(cudaEventCreateWithFlags, (void**, unsigned), &event, 0);
    for (int copies = 0; copies < 4; ++copies) {
        MUST(cudaMemcpyAsync, (void*, const void*, size_t, int, void*), device, block, bytes,
             kToDevice, NULL);
    }
    MUST(cudaEventRecord, (void*, void*), event, NULL);
    MUST(cudaFreeHost, (void*), block);
    return CALL(cudaEventQuery, (void*), event) == 0;
}

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    const size_t bytes = strtoull(argv[2], NULL, 10);
    runtime = dlopen(argv[1], RTLD_NOW);
    if (runtime == NULL) {
        printf("%s\n", dlerror());
        return kCannotRun;
    }
    const int started = CALL(cudaFree, (void*), NULL);
    if (started != 0) {
        printf("the CUDA runtime does not start: error %d\n", started);
        return kCannotRun;
    }
    void* device = NULL;
    void* small = NULL;
    MUST(cudaMalloc, (void**, size_t), &device, bytes);
    /* The driver's first allocation sets up more than later ones. */
    MUST(cudaHostAlloc, (void**, size_t, unsigned), &small, kSmall, 0);
    const uint64_t small_hash = there_and_back(small, device, kSmall);

    void* large = NULL;
    const double before_allocating = now_ms();
    MUST(cudaHostAlloc, (void**, size_t, unsigned), &large, bytes, kMapped);
    const double allocating = now_ms() - before_allocating;
    const uint64_t large_hash = there_and_back(large, device, bytes);
    void* middle = (char*)large + bytes / 2;
    void* for_kernels = NULL;
    unsigned flags = 0;
    MUST(cudaHostGetDevicePointer, (void**, void*, unsigned), &for_kernels, middle, 0);
    MUST(cudaHostGetFlags, (unsigned*, void*), &flags, middle);
    const double before_freeing = now_ms();
    MUST(cudaFreeHost, (void*), large);
    const double freeing = now_ms() - before_freeing;
    const int waited = free_waits_for_a_copy(device, bytes);

    void* own = aligned_alloc(kSmall, bytes);
    const double before_registering = now_ms();
    MUST(cudaHostRegister, (void*, size_t, unsigned), own, bytes, 0);
    const double registering = now_ms() - before_registering;
    const uint64_t own_hash = there_and_back(own, device, bytes);
    MUST(cudaHostUnregister, (void*), own);
    free(own);

    printf("{\"results\": {\"small block\": %" PRIu64 ", \"large block\": %" PRIu64
           ", \"own memory\": %" PRIu64
           ", \"flags\": %u, \"same device pointer\": %d, "
           "\"a free waits\": %d}, ",
           small_hash, large_hash, own_hash, flags, for_kernels == middle, waited);
    printf("\"times_ms\": {\"cudaHostAlloc\": %f, \"cudaFreeHost\": %f, ", allocating, freeing);
    printf("\"cudaHostRegister of untouched memory\": %f}}\n", registering);
    return 0;
}
