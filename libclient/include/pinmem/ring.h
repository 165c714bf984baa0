/* A prefetch ring of pinned batches. Include <pinmem/pinmem.h>; docs/heap.md is the reference.
 *
 * A batch goes round: begin, fill, commit; next, read, recycle. Any number of threads may produce
 * and consume, and batches arrive in the order in which they were begun. All memory is acquired
 * when the ring is made. A timeout of 0 does not wait, and one that runs out gives -ETIMEDOUT.
 * The client's `interrupted` callback can end a wait with -EINTR.
 * In a forked child every call but destroy fails with -EPERM. */
#ifndef PINMEM_RING_H
#define PINMEM_RING_H

#include <pinmem/fence.h>
#include <pinmem/slice.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinmem_ring pinmem_ring;
typedef struct pinmem_batch pinmem_batch;

/* Not an error: there are no more batches. */
#define PINMEM_RING_END 1

typedef struct pinmem_ring_options {
    size_t struct_size;
    uint32_t flags;     /* none yet */
    uint32_t depth;     /* batches; default 2 */
    uint32_t alignment; /* of every field: a power of two up to 4096; default 4096 */
    uint32_t reserved;
    /* Placement, registration and timeout of its slices; copied. It takes no name. */
    const pinmem_acquire_options* acquire;
} pinmem_ring_options;

/* Set struct_size before the call. */
typedef struct pinmem_ring_stats {
    size_t struct_size;
    uint64_t held_bytes;
    uint64_t registered_bytes; /* the part of held_bytes that is registered with a driver */
    uint64_t fallback_bytes;   /* the part of held_bytes that no daemon gave */
    uint64_t produced;
    uint64_t consumed;
    uint64_t ready;          /* committed, and not yet taken */
    uint64_t producer_waits; /* begins that found no free batch */
    uint64_t consumer_waits; /* nexts that found none ready: the producer is the bottleneck */
} pinmem_ring_stats;

/* Fills `batch` and returns 0, or returns PINMEM_RING_END or a negative errno without one. */
typedef int (*pinmem_produce_fn)(void* user, pinmem_batch* batch);

/* `field_bytes` is the most that each field will hold; 0 is allowed. */
int pinmem_ring_create(pinmem_client* client, const size_t* field_bytes, size_t field_count,
                       const pinmem_ring_options* options, pinmem_ring** ring);
/* Closes it, waits for its own producer, for blocked calls and for fences, and releases all. */
void pinmem_ring_destroy(pinmem_ring* ring);

/* Produces on a thread of the ring's own, which begins, commits, finishes and fails for it. */
int pinmem_ring_start(pinmem_ring* ring, pinmem_produce_fn produce, void* user);

/* A batch with every field absent and no rows. -EPIPE once the ring has ended or is closed. */
int pinmem_ring_begin(pinmem_ring* ring, uint32_t timeout_ms, pinmem_batch** batch);
/* Both take the batch from its producer, also when commit gives -EPIPE. */
int pinmem_ring_commit(pinmem_ring* ring, pinmem_batch* batch);
int pinmem_ring_cancel(pinmem_ring* ring, pinmem_batch* batch);
/* No more begins. Consumers get the batches begun so far, then PINMEM_RING_END. */
int pinmem_ring_finish(pinmem_ring* ring);
/* Consumers get the batches committed so far, up to the first that was not, then `error` (a
 * negative errno) with `message` as their last error. The first failure stands. */
int pinmem_ring_fail(pinmem_ring* ring, int error, const char* message);

/* 0 and a batch, PINMEM_RING_END, the producer's error, or -EPIPE once the ring is closed. */
int pinmem_ring_next(pinmem_ring* ring, uint32_t timeout_ms, pinmem_batch** batch);
/* Gives the batch back, to be filled again once `fence`, if any, is complete. */
int pinmem_ring_recycle(pinmem_ring* ring, pinmem_batch* batch, pinmem_fence* fence);
/* Stops early: wakes every waiter with -EPIPE. */
int pinmem_ring_close(pinmem_ring* ring);
/* For the next epoch: closes it, waits for its own producer, drops unread batches, and opens it
 * again. -EBUSY, and it stays closed, while a caller still holds a batch. */
int pinmem_ring_reset(pinmem_ring* ring);

int pinmem_ring_get_stats(pinmem_ring* ring, pinmem_ring_stats* stats);

/* Producer: makes a field present with `bytes` bytes, which may be 0, and returns where to write
 * them. A later call changes the size and keeps the contents. NULL, with errno, on failure. */
void* pinmem_batch_set_field(pinmem_batch* batch, size_t field, size_t bytes);
/* Producer: makes a field absent again. */
int pinmem_batch_clear_field(pinmem_batch* batch, size_t field);
/* Producer: a count for the consumer, which the ring does not interpret. */
int pinmem_batch_set_rows(pinmem_batch* batch, uint64_t rows);

/* NULL if the field is absent. An empty field has an address, and a size of 0. */
void* pinmem_batch_field_data(const pinmem_batch* batch, size_t field);
size_t pinmem_batch_field_size(const pinmem_batch* batch, size_t field);
uint64_t pinmem_batch_rows(const pinmem_batch* batch);
/* Counts begins, from 0 at creation and at each reset. */
uint64_t pinmem_batch_sequence(const pinmem_batch* batch);
/* The slice that holds the batch, for its info and registrations. The ring owns it. */
const pinmem_slice* pinmem_batch_slice(const pinmem_batch* batch);

#ifdef __cplusplus
}
#endif

#endif
