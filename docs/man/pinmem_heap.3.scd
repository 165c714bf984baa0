pinmem_heap(3)

# NAME

pinmem_heap - heaps, workspaces, prefetch rings and fences in pinned memory

# SYNOPSIS

```
#include <pinmem/pinmem.h>

int pinmem_heap_create(pinmem_client* client,
        const pinmem_heap_options* options, pinmem_heap** heap);
void pinmem_heap_destroy(pinmem_heap* heap);
void* pinmem_heap_alloc(pinmem_heap* heap, size_t bytes);
void* pinmem_heap_alloc_aligned(pinmem_heap* heap, size_t bytes,
        size_t alignment);
void* pinmem_heap_calloc(pinmem_heap* heap, size_t count,
        size_t size);
void* pinmem_heap_realloc(pinmem_heap* heap, void* block,
        size_t bytes);
void pinmem_heap_free(pinmem_heap* heap, void* block);
int pinmem_heap_free_after(pinmem_heap* heap, void* block,
        pinmem_fence* fence);
size_t pinmem_heap_usable_size(const pinmem_heap* heap,
        const void* block);
const pinmem_slice* pinmem_heap_slice_of(const pinmem_heap* heap,
        const void* block);
int pinmem_heap_trim(pinmem_heap* heap);
int pinmem_heap_register(pinmem_heap* heap);
int pinmem_heap_register_if_active(pinmem_heap* heap);
int pinmem_heap_get_stats(pinmem_heap* heap,
        pinmem_heap_stats* stats);

int pinmem_workspace_get(pinmem_client* client, const char* name,
        const pinmem_workspace_options* options,
        pinmem_workspace** workspace);
pinmem_workspace* pinmem_workspace_find(const char* name);
pinmem_workspace* pinmem_workspace_current(void);
int pinmem_workspace_enter(pinmem_workspace* workspace);
int pinmem_workspace_leave(pinmem_workspace* workspace);
int pinmem_workspace_leave_after(pinmem_workspace* workspace,
        pinmem_fence* fence);
void* pinmem_workspace_alloc(pinmem_workspace* workspace,
        size_t bytes);
void* pinmem_workspace_alloc_aligned(pinmem_workspace* workspace,
        size_t bytes, size_t alignment);
void* pinmem_workspace_keep(pinmem_workspace* workspace,
        const void* data, size_t bytes, pinmem_heap* heap);
int pinmem_workspace_get_stats(pinmem_workspace* workspace,
        pinmem_workspace_stats* stats);
int pinmem_workspace_destroy(pinmem_workspace* workspace);
int pinmem_workspace_destroy_all(void);

int pinmem_ring_create(pinmem_client* client,
        const size_t* field_bytes, size_t field_count,
        const pinmem_ring_options* options, pinmem_ring** ring);
void pinmem_ring_destroy(pinmem_ring* ring);
int pinmem_ring_start(pinmem_ring* ring, pinmem_produce_fn produce,
        void* user);
int pinmem_ring_begin(pinmem_ring* ring, uint32_t timeout_ms,
        pinmem_batch** batch);
int pinmem_ring_commit(pinmem_ring* ring, pinmem_batch* batch);
int pinmem_ring_cancel(pinmem_ring* ring, pinmem_batch* batch);
int pinmem_ring_finish(pinmem_ring* ring);
int pinmem_ring_fail(pinmem_ring* ring, int error,
        const char* message);
int pinmem_ring_next(pinmem_ring* ring, uint32_t timeout_ms,
        pinmem_batch** batch);
int pinmem_ring_recycle(pinmem_ring* ring, pinmem_batch* batch,
        pinmem_fence* fence);
int pinmem_ring_close(pinmem_ring* ring);
int pinmem_ring_reset(pinmem_ring* ring);
int pinmem_ring_get_stats(pinmem_ring* ring,
        pinmem_ring_stats* stats);
void* pinmem_batch_set_field(pinmem_batch* batch, size_t field,
        size_t bytes);
int pinmem_batch_clear_field(pinmem_batch* batch, size_t field);
int pinmem_batch_set_rows(pinmem_batch* batch, uint64_t rows);
void* pinmem_batch_field_data(const pinmem_batch* batch,
        size_t field);
size_t pinmem_batch_field_size(const pinmem_batch* batch,
        size_t field);
uint64_t pinmem_batch_rows(const pinmem_batch* batch);
uint64_t pinmem_batch_sequence(const pinmem_batch* batch);
const pinmem_slice* pinmem_batch_slice(const pinmem_batch* batch);

int pinmem_fence_create(const pinmem_fence_options* options,
        pinmem_fence** fence);
int pinmem_fence_query(pinmem_fence* fence);
int pinmem_fence_wait(pinmem_fence* fence, uint32_t timeout_ms);
void pinmem_fence_release(pinmem_fence* fence);
```

Link with *-lpinmem*. C++20 has *pinmem::Heap*, *HeapResource*, *Allocator*,
*Workspace*, *Ring* and *Fence* in _<pinmem/pinmem.hpp>_.

# DESCRIPTION

These divide slices from *pinmemd*(8) inside the process. Options and
statistics begin with their own size, and zero in a field, or NULL for the
options, means the default. The headers describe each field. Heaps, workspaces
and rings outlive *pinmem_disconnect*().

## Heap

Any thread may allocate, and free any block. Blocks up to 256 KiB come from a
per-thread cache. Above 128 bytes, rounding wastes less than 12.5% and less than
4 KiB. A block never moves or spans two registrations. A failed realloc leaves
its block intact. A double or foreign free frees nothing: it sets the last
error, counts in _bad_frees_ and calls _on_bad_free_.

A slice goes back only whole, so blocks of unlike sizes get separate slices, and
a large block gets its own. Threads wait for the daemon side by side, each with
its own deadline.

Caches are bounded, and are given back before a quota error is reported.
*pinmem_heap_trim*() releases every slice that holds no block.
*pinmem_heap_destroy*() waits for fences and releases everything.

## Workspace

A bump arena: leaving a scope frees all that was allocated in it. Scopes nest.
*pinmem_workspace_keep*() copies a result to a heap. A named workspace belongs
to its thread and goes when that exits. An unnamed one serves any thread, one at
a time. It learns its size over time, from the first loop, or not at all. When
it is full it grows, fails or spills to a heap. Destroying has refunded when it
returns.

## Ring

A fixed number of batches go round: begin, fill, commit; next, read, recycle.
They arrive in the order in which they were begun. A field is absent, and its
data NULL, until it is set. *pinmem_ring_start*() produces on a thread of the
ring's own. After the last batch, *pinmem_ring_next*() returns *PINMEM_RING_END*
or the producer's error.

## Fence

A recorded CUDA or HIP event, or a callback that returns 0 once the work is done
and -EAGAIN until then. Memory that is given back with a fence is not reused
until it completes, and never if it fails. What takes a fence keeps its own
reference.

# RETURN VALUE

Functions that return _int_ return 0 or a negative errno. Allocating functions
return NULL and set _errno_. *pinmem_last_error*() gives the cause, the figures
and the remedy.

# ERRORS

Besides those of *pinmem_acquire*(), such as *EDQUOT* and *ENOSPC*:

*ENOMEM*
	A heap or workspace has reached its own limit.

*E2BIG*
	The driver registers only ranges that are smaller than the block.

*EINVAL*
	A bad option, alignment or block, no open scope, or a batch in the wrong
	state.

*EPERM*
	The object was inherited through *fork*(2), or the workspace is another
	thread's. In a forked child, freeing does nothing.

*EBUSY*
	A scope is open, a batch is out, or the ring has its producer already.

*EDEADLK*
	A ring's own producer tried to reset it.

*EINTR*
	The client's _interrupted_ callback ended a wait for the daemon, for a batch
	or for the fences that an allocation needs.

*EMSGSIZE*
	A field is smaller than that.

*EPIPE*
	The ring is closed, or takes no more batches.

*ETIMEDOUT*
	A wait ran out.

# SEE ALSO

*pinmem*(3), *pinmemd*(8), and _heap.md_ in the documentation.
