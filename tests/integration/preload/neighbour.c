/* Another preloaded library. It says when it is called, and finds the functions that it stands for
 * with RTLD_NEXT, or with $NEIGHBOUR_OPENS in the driver itself. With $NEIGHBOUR_FORKS, its fork
 * handler waits for a thread that pins, as one that takes that thread's lock would. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void* pin(void* context) {
    int (*set_context)(void*) = dlsym(RTLD_DEFAULT, "cuCtxSetCurrent");
    int (*allocate)(void**, size_t, unsigned) = dlsym(RTLD_DEFAULT, "cuMemHostAlloc");
    void* block = NULL;
    printf("[fork %d] ", set_context(context) || allocate(&block, 2 << 20, 0));
    return NULL;
}

static void before_fork(void) {
    int (*get_context)(void**) = dlsym(RTLD_DEFAULT, "cuCtxGetCurrent");
    void* context = NULL;
    pthread_t thread = 0;
    get_context(&context);
    if (pthread_create(&thread, NULL, pin, context) == 0) pthread_join(thread, NULL);
}

__attribute__((constructor)) static void start(void) {
    if (!getenv("NEIGHBOUR_FORKS")) return;
    /* First, since the test driver has a fork handler too. */
    int (*init)(unsigned) = dlsym(RTLD_NEXT, "cuInit");
    if (init(0) == 0) pthread_atfork(before_fork, NULL, NULL);
}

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
