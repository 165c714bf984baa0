/* Scratch space for a loop. Include <pinmem/pinmem.h>; docs/heap.md is the reference.
 *
 * A workspace is a bump arena: leaving a scope frees all that was allocated in it. Scopes nest,
 * in one workspace or across several. From an outermost enter to its leave is one cycle.
 *
 * A named workspace belongs to the thread that made it, and goes when that thread exits. An
 * unnamed one serves any thread, one at a time, and stays until it is destroyed. Use by another
 * thread, or by a forked child, fails with EPERM. A function that returns a pointer returns NULL
 * on failure, and sets errno and pinmem_last_error. */
#ifndef PINMEM_WORKSPACE_H
#define PINMEM_WORKSPACE_H

#include <pinmem/fence.h>
#include <pinmem/heap.h>
#include <pinmem/slice.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinmem_workspace pinmem_workspace;

enum {
    PINMEM_LEARN_OVER_TIME = 0,  /* follow the largest of the recent cycles, up and down */
    PINMEM_LEARN_FIRST_LOOP = 1, /* grow freely in the first cycle that allocates, then stay */
    PINMEM_LEARN_NONE = 2        /* stay at initial_bytes */
};

/* What an allocation does when the workspace is full. What spills goes when the cycle ends. */
enum {
    PINMEM_SPILL_GROW = 0, /* take another slice, up to max_bytes */
    PINMEM_SPILL_FAIL = 1, /* fail with ENOMEM */
    PINMEM_SPILL_HEAP = 2  /* allocate from a heap, whatever max_bytes says */
};

typedef struct pinmem_workspace_options {
    size_t struct_size;
    uint32_t flags;     /* none yet */
    uint32_t alignment; /* of every block: a power of two; default 64 */
    uint64_t initial_bytes;
    uint64_t max_bytes;              /* for each buffer; default: what the quotas allow */
    uint32_t learning;               /* PINMEM_LEARN_* */
    uint32_t learning_cycles;        /* how many cycles count as recent; default 100 */
    uint32_t overallocation_percent; /* added to a learned size */
    uint32_t spill;                  /* PINMEM_SPILL_* */
    uint32_t buffers; /* used in turn, so that a cycle overlaps earlier ones' copies; default 1 */
    uint32_t reserved;
    pinmem_heap* heap; /* to spill to; it must outlive the workspace; default: one of its own */
    /* Placement, registration and timeout of its slices; copied. It takes no name. */
    const pinmem_acquire_options* acquire;
} pinmem_workspace_options;

/* Set struct_size before the call. */
typedef struct pinmem_workspace_stats {
    size_t struct_size;
    uint64_t size_bytes;       /* what a cycle starts with: the initial or the learned size */
    uint64_t held_bytes;       /* slices, as charged to the quotas, its own heap's too */
    uint64_t used_bytes;       /* by the open scopes, with padding and spills */
    uint64_t peak_bytes;       /* the most that was ever used */
    uint64_t spilled_bytes;    /* the part of used_bytes that did not fit the first slice */
    uint64_t registered_bytes; /* the part of held_bytes that is registered with a driver */
    uint64_t fallback_bytes;   /* the part of held_bytes that no daemon gave */
    uint64_t spills;           /* allocations that ever spilled */
    uint64_t cycles;           /* that have ended */
    uint64_t daemon_calls;
    uint64_t depth; /* open scopes */
} pinmem_workspace_stats;

/* This thread's workspace of that name, which is made with `options` if there is none. A NULL
 * name makes an unnamed one. */
int pinmem_workspace_get(pinmem_client* client, const char* name,
                         const pinmem_workspace_options* options, pinmem_workspace** workspace);
/* This thread's workspace of that name, or NULL. */
pinmem_workspace* pinmem_workspace_find(const char* name);
/* The workspace of this thread's innermost open scope, or NULL. */
pinmem_workspace* pinmem_workspace_current(void);

/* A new cycle first waits for the fences of the last one that used its buffer. */
int pinmem_workspace_enter(pinmem_workspace* workspace);
int pinmem_workspace_leave(pinmem_workspace* workspace);
/* Leaves now, and reuses the scope's memory once `fence` is complete. */
int pinmem_workspace_leave_after(pinmem_workspace* workspace, pinmem_fence* fence);

/* Needs an open scope. The memory is not zeroed. */
void* pinmem_workspace_alloc(pinmem_workspace* workspace, size_t bytes);
void* pinmem_workspace_alloc_aligned(pinmem_workspace* workspace, size_t bytes, size_t alignment);
/* Copies a result out of an open scope into a new block of `heap`, which the caller frees. */
void* pinmem_workspace_keep(pinmem_workspace* workspace, const void* data, size_t bytes,
                            pinmem_heap* heap);

int pinmem_workspace_get_stats(pinmem_workspace* workspace, pinmem_workspace_stats* stats);

/* Both wait for fences, and have refunded when they return. With a scope open they fail with
 * -EBUSY and destroy nothing. destroy_all takes this thread's named workspaces. */
int pinmem_workspace_destroy(pinmem_workspace* workspace);
int pinmem_workspace_destroy_all(void);

#ifdef __cplusplus
}
#endif

#endif
