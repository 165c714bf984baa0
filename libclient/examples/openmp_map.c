/* An OpenMP offload loop whose host buffers come from a pinmem heap.
 *
 * map() copies from whatever memory it is given, so pinned memory needs no change to the loop.
 * Without an offload device, OpenMP runs the loop on the host. */
#include <pinmem/pinmem.h>
#include <stdio.h>

enum { STEPS = 100, LARGEST = 100000 };

static int fail(void) {
    fprintf(stderr, "%s\n", pinmem_last_error());
    return 1;
}

/* Returns the number of wrong results, or -1. */
static long run_step(pinmem_heap* heap, long count) {
    double* x = pinmem_heap_alloc(heap, count * sizeof *x);
    double* y = pinmem_heap_calloc(heap, count, sizeof *y);
    long wrong = -1;
    if (x != NULL && y != NULL) {
        for (long i = 0; i < count; ++i) x[i] = (double)i;

#pragma omp target teams distribute parallel for map(to : x [0:count]) map(tofrom : y [0:count])
        for (long i = 0; i < count; ++i) y[i] += 2 * x[i];

        wrong = 0;
        for (long i = 0; i < count; ++i) wrong += y[i] != 2 * (double)i;
    }
    /* Without `nowait` the copies are over by now, so this needs no fence. */
    pinmem_heap_free(heap, x);
    pinmem_heap_free(heap, y);
    return wrong;
}

int main(void) {
    /* The runtime starts its device on first use. Slices acquired after that come registered. */
#pragma omp target
    {}

    pinmem_client* client = NULL;
    pinmem_heap* heap = NULL;
    if (pinmem_connect(NULL, &client) != 0) return fail();
    if (pinmem_heap_create(client, NULL, &heap) != 0) return fail();
    pinmem_disconnect(client);

    long wrong = 0;
    for (long step = 1; step <= STEPS; ++step) {
        const long result = run_step(heap, step * LARGEST / STEPS);
        if (result < 0) return fail();
        wrong += result;
    }

    pinmem_heap_stats stats = {.struct_size = sizeof stats};
    if (pinmem_heap_get_stats(heap, &stats) != 0) return fail();
    printf("%d steps: %ld wrong, %llu daemon calls, %llu of %llu bytes registered\n", STEPS, wrong,
           (unsigned long long)stats.daemon_calls, (unsigned long long)stats.registered_bytes,
           (unsigned long long)stats.held_bytes);
    pinmem_heap_destroy(heap);
    return wrong == 0 ? 0 : 1;
}
