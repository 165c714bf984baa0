/* Uses a heap from a plug-in's position: the library comes with dlopen, and is closed while a
 * thread still has a cache, whose destructor then runs. */
#include <dlfcn.h>
#include <pinmem/pinmem.h>
#include <pthread.h>
#include <stdio.h>

static void* library;

#define CALL(function) ((__typeof__(&(function)))dlsym(library, #function))

static void* use_and_close(void* unused) {
    pinmem_client* client = NULL;
    pinmem_heap* heap = NULL;
    void* block = NULL;
    if (CALL(pinmem_connect)(NULL, &client) != 0 ||
        CALL(pinmem_heap_create)(client, NULL, &heap) != 0 ||
        (block = CALL(pinmem_heap_alloc)(heap, 100)) == NULL) {
        fprintf(stderr, "%s\n", CALL(pinmem_last_error)());
        return &library;
    }
    CALL(pinmem_heap_free)(heap, block);
    CALL(pinmem_heap_destroy)(heap);
    CALL(pinmem_disconnect)(client);
    return dlclose(library) == 0 ? unused : &library;
}

int main(void) {
    library = dlopen(PINMEM_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    pthread_t thread;
    void* failed = NULL;
    if (pthread_create(&thread, NULL, use_and_close, NULL) != 0) return 1;
    pthread_join(thread, &failed);
    return failed == NULL ? 0 : 1;
}
