/* malloc for pinned memory. Include <pinmem/pinmem.h>; docs/heap.md is the reference.
 *
 * Any thread may allocate, and free any block. A function that returns a pointer returns NULL on
 * failure, and sets errno and pinmem_last_error. A heap outlives pinmem_disconnect. In a heap
 * inherited through fork, allocating fails with EPERM and freeing does nothing. */
#ifndef PINMEM_HEAP_H
#define PINMEM_HEAP_H

#include <pinmem/fence.h>
#include <pinmem/slice.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinmem_heap pinmem_heap;

/* Told of a double or foreign free, on the thread that made it. The heap is unharmed. */
typedef void (*pinmem_bad_free_fn)(void* user, const void* block, const char* message);

typedef struct pinmem_heap_options {
    size_t struct_size;
    uint32_t flags;              /* none yet */
    uint32_t alignment;          /* of every block: a power of two; default 16 */
    uint64_t initial_bytes;      /* acquired at once, and kept until a trim */
    uint64_t max_bytes;          /* the most to hold; default: what the quotas allow */
    uint64_t slice_bytes;        /* the step to grow by; default: 2 to 64 MiB, as needed */
    uint64_t cache_bytes;        /* unused slices to keep; default 256 MiB; 1 keeps none */
    uint64_t thread_cache_bytes; /* freed blocks that a thread keeps; default 16 MiB */
    /* Placement, registration and timeout of the heap's slices; copied. It takes no name. */
    const pinmem_acquire_options* acquire;
    pinmem_bad_free_fn on_bad_free;
    void* user;
    uint32_t fence_wait_ms; /* for deferred blocks, before an allocation fails; default 1 s */
    uint32_t reserved;
} pinmem_heap_options;

/* Set struct_size before the call. Exact while no other thread is inside the heap. */
typedef struct pinmem_heap_stats {
    size_t struct_size;
    uint64_t live_bytes;         /* usable sizes of the blocks that are allocated */
    uint64_t held_bytes;         /* slices, as charged to the quotas */
    uint64_t peak_bytes;         /* the most that was ever held */
    uint64_t cached_bytes;       /* slices that hold no block */
    uint64_t thread_cache_bytes; /* freed blocks in the threads' caches */
    uint64_t deferred_bytes;     /* freed blocks behind a fence */
    uint64_t registered_bytes;   /* the part of held_bytes that is registered with a driver */
    uint64_t fallback_bytes;     /* the part of held_bytes that no daemon gave */
    uint64_t slices;
    uint64_t daemon_calls; /* acquires and releases, refused ones too */
    uint64_t lock_waits;   /* times that a thread found one of the heap's locks taken */
    uint64_t bad_frees;
} pinmem_heap_stats;

int pinmem_heap_create(pinmem_client* client, const pinmem_heap_options* options,
                       pinmem_heap** heap);
/* Waits for deferred blocks, then releases every slice, with the blocks that are still live. */
void pinmem_heap_destroy(pinmem_heap* heap);

/* Zero bytes gives a unique block. */
void* pinmem_heap_alloc(pinmem_heap* heap, size_t bytes);
/* `alignment` is a power of two, at most 1 GiB. */
void* pinmem_heap_alloc_aligned(pinmem_heap* heap, size_t bytes, size_t alignment);
void* pinmem_heap_calloc(pinmem_heap* heap, size_t count, size_t size);
/* On failure the block is intact. Zero bytes shrinks it and never frees it. A block that moves
 * has the heap's alignment. */
void* pinmem_heap_realloc(pinmem_heap* heap, void* block, size_t bytes);
void pinmem_heap_free(pinmem_heap* heap, void* block);
/* Frees now, and reuses the memory once `fence` is complete. -EINVAL for a bad free. */
int pinmem_heap_free_after(pinmem_heap* heap, void* block, pinmem_fence* fence);

/* 0 unless `block` is the start of a live block of this heap. */
size_t pinmem_heap_usable_size(const pinmem_heap* heap, const void* block);
/* The slice that holds a live block, for its info and registrations, or NULL. The heap owns it. */
const pinmem_slice* pinmem_heap_slice_of(const pinmem_heap* heap, const void* block);

/* Empties every thread's cache and releases every slice that holds no block. */
int pinmem_heap_trim(pinmem_heap* heap);
/* As pinmem_slice_register, for the slices held now and all later ones. */
int pinmem_heap_register(pinmem_heap* heap);
/* As pinmem_slice_register_if_active. One load when every slice is registered already. */
int pinmem_heap_register_if_active(pinmem_heap* heap);
int pinmem_heap_get_stats(pinmem_heap* heap, pinmem_heap_stats* stats);

#ifdef __cplusplus
}
#endif

#endif
