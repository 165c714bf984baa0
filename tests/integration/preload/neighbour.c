/* Another preloaded library. It says when it is called, and finds the functions that it stands for
 * with RTLD_NEXT, or with $NEIGHBOUR_OPENS in the driver itself. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int cuInit(unsigned flags) {
    int (*next)(unsigned) = dlsym(RTLD_NEXT, "cuInit");
    printf("[init] ");
    return next == cuInit ? 1 : next(flags);
}

int cuMemHostAlloc(void** base, size_t bytes, unsigned flags) {
    void* where = getenv("NEIGHBOUR_OPENS") ? dlopen("libcuda.so.1", RTLD_NOW) : RTLD_NEXT;
    int (*next)(void**, size_t, unsigned) = dlsym(where, "cuMemHostAlloc");
    printf("[%zu] ", bytes >> 10);
    return next(base, bytes, flags);
}
