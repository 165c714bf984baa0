/* Fences. Include <pinmem/pinmem.h>; docs/heap.md is the reference.
 *
 * A fence stands for work that still uses memory, such as a copy to a device. Heaps, workspaces
 * and rings take one when memory is given back, and do not reuse that memory until it completes.
 * They keep their own reference, so one fence can guard any number of blocks, and the caller may
 * release it at once. Its first outcome is final. Memory behind a failed fence is never reused. */
#ifndef PINMEM_FENCE_H
#define PINMEM_FENCE_H

#include <pinmem/slice.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinmem_fence pinmem_fence;

/* Returns 0 once the work is complete, -EAGAIN until then, or another negative errno if it failed.
 * Called on any thread, perhaps on several at once, with no lock of the library held. */
typedef int (*pinmem_fence_fn)(void* user);

/* Give either `event` or `query`. */
typedef struct pinmem_fence_options {
    size_t struct_size;
    uint32_t flags;              /* none yet */
    uint32_t driver;             /* of `event`: PINMEM_DRIVER_CUDA (default) or _HIP */
    void* event;                 /* a recorded CUevent, cudaEvent_t or hipEvent_t */
    pinmem_fence_fn query;       /* must not block */
    pinmem_fence_fn wait;        /* optional, blocks; without it a wait polls `query` */
    void (*destroy)(void* user); /* optional; after the last reference, to destroy the event */
    void* user;
} pinmem_fence_options;

int pinmem_fence_create(const pinmem_fence_options* options, pinmem_fence** fence);
/* 0 if complete, -EAGAIN if not yet, or the fence's failure. NULL counts as complete. */
int pinmem_fence_query(pinmem_fence* fence);
/* -ETIMEDOUT if it is not complete in time. */
int pinmem_fence_wait(pinmem_fence* fence, uint32_t timeout_ms);
void pinmem_fence_release(pinmem_fence* fence);

#ifdef __cplusplus
}
#endif

#endif
