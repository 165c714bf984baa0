/* An arena: one pinmem_heap, which its blocks keep alive.
 *
 * A retired arena gives out nothing more, and shrinks as its blocks go. That is how a Heap is
 * closed under live arrays, and how it survives fork: a child shares the parent's pages, so no
 * block that was live at a fork may be used again, and the child needs an arena of its own. The
 * parent can go on with an arena that is kept from children. */
#include "native.h"

#include <stdatomic.h>
#include <unistd.h>

/* The GIL guards the members. */
struct Arena {
    pinmem_heap* heap;
    size_t references; /* its Heap, its blocks and the calls in progress */
    pid_t process;
    unsigned forks; /* fork_count when no child was known to see a block */
    bool kept_from_children;
    bool retired;
};

static atomic_uint fork_count;

void count_fork(void) {
    ++fork_count;
}

Arena* arena_create(pinmem_client* client, const pinmem_heap_options* options) {
    Arena* arena = PyMem_Malloc(sizeof *arena);
    if (arena == NULL) return (Arena*)PyErr_NoMemory();
    *arena = (Arena){.references = 1,
                     .process = getpid(),
                     .forks = fork_count,
                     .kept_from_children = (options->acquire->flags & PINMEM_DONTFORK) != 0};
    int code;
    WITHOUT_GIL(code = pinmem_heap_create(client, options, &arena->heap));
    if (!failed(code)) return arena;
    arena_drop(arena);
    return NULL;
}

Arena* arena_hold(Arena* arena) {
    ++arena->references;
    return arena;
}

void arena_drop(Arena* arena) {
    if (--arena->references > 0) return;
    CLEAN_UP_WITHOUT_GIL(pinmem_heap_destroy(arena->heap));
    PyMem_Free(arena);
}

static void free_block(pinmem_heap* heap, void* block, bool trim) {
    pinmem_heap_free(heap, block);
    if (trim) pinmem_heap_trim(heap);
}

static bool has_forked(Arena* arena) {
    const unsigned forks = fork_count;
    if (arena->forks == forks) return false;
    if (!arena->kept_from_children || arena->process != getpid()) return true;
    arena->forks = forks;
    return false;
}

void arena_free(Arena* arena, void* block) {
    if (has_forked(arena)) arena->retired = true;
    const bool trim = arena->retired;
    CLEAN_UP_WITHOUT_GIL(free_block(arena->heap, block, trim));
    arena_drop(arena);
}

void arena_retire(Arena* arena) {
    arena->retired = true;
    /* Every child does this as it starts, and most have no other business with the daemon. */
    set_silent_releases(arena->process != getpid());
    arena_free(arena, NULL);
    set_silent_releases(false);
}

bool arena_usable(Arena* arena) {
    if (arena->retired) return false;
    const unsigned forks = fork_count;
    if (!has_forked(arena)) return true;
    if (arena->references > 1 || arena->process != getpid()) return false;
    arena->forks = forks;
    return true;
}

pinmem_heap* arena_heap(const Arena* arena) {
    return arena->heap;
}

int arena_register(const Arena* arena, bool require) {
    return require ? pinmem_heap_register(arena->heap)
                   : pinmem_heap_register_if_active(arena->heap);
}
