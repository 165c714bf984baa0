/* Heap: allocates from one arena at a time.
 *
 * A retired arena gives out nothing more, and shrinks as its blocks go. That is how a heap is
 * closed under live arrays, and how it survives fork: a child shares the parent's pages, so no
 * block that was live at a fork may be used again, and the child needs an arena of its own. */
#include "native.h"

#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

/* The GIL guards the members. */
struct Arena {
    pinmem_heap* heap;
    size_t references; /* its Heap, its blocks and the calls in progress */
    pid_t process;
    unsigned forks; /* fork_count when no child was known to see a block */
    bool retired;
};

typedef struct {
    PyObject ob_base;
    Client* client;
    pinmem_heap_options options;
    pinmem_acquire_options acquire;
    Arena* arena; /* NULL until it is needed */
    PyObject* weak_references;
} Heap;

static atomic_uint fork_count;

void count_fork(void) {
    ++fork_count;
}

pinmem_heap* arena_heap(const Arena* arena) {
    return arena->heap;
}

int register_heap(pinmem_heap* heap, bool require) {
    return require ? pinmem_heap_register(heap) : pinmem_heap_register_if_active(heap);
}

static void arena_drop(Arena* arena) {
    if (--arena->references > 0) return;
    CLEAN_UP_WITHOUT_GIL(pinmem_heap_destroy(arena->heap));
    PyMem_Free(arena);
}

static void free_block(pinmem_heap* heap, void* block, bool trim) {
    pinmem_heap_free(heap, block);
    if (trim) pinmem_heap_trim(heap);
}

void arena_free(Arena* arena, void* block) {
    if (arena->forks != fork_count) arena->retired = true;
    const bool trim = arena->retired;
    CLEAN_UP_WITHOUT_GIL(free_block(arena->heap, block, trim));
    arena_drop(arena);
}

static void retire(Heap* self) {
    Arena* arena = self->arena;
    if (arena == NULL) return;
    self->arena = NULL;
    arena->retired = true;
    CLEAN_UP_WITHOUT_GIL(pinmem_heap_trim(arena->heap));
    arena_drop(arena);
}

static bool usable(Arena* arena) {
    if (arena->retired) return false;
    const unsigned forks = fork_count;
    if (arena->forks == forks) return true;
    if (arena->references > 1 || arena->process != getpid()) return false;
    arena->forks = forks;
    return true;
}

/* A new reference to the current arena, or NULL if there is none. */
static Arena* current_arena(Heap* self) {
    /* Retiring drops the GIL, and another thread may put a new arena in place meanwhile. */
    while (self->arena != NULL && !usable(self->arena)) retire(self);
    if (self->arena != NULL) ++self->arena->references;
    return self->arena;
}

/* The same, but it makes one if need be. NULL with an exception set. */
static Arena* needed_arena(Heap* self) {
    Arena* arena = current_arena(self);
    if (arena != NULL) return arena;
    arena = PyMem_Malloc(sizeof *arena);
    if (arena == NULL) return (Arena*)PyErr_NoMemory();
    *arena = (Arena){.references = 1, .process = getpid(), .forks = fork_count};
    int code;
    WITHOUT_GIL(code = pinmem_heap_create(self->client->client, &self->options, &arena->heap));
    if (failed(code)) {
        arena_drop(arena);
        return NULL;
    }
    if (self->arena == NULL) {
        self->arena = arena;
        ++arena->references;
        return arena;
    }
    arena_drop(arena);
    return needed_arena(self);
}

static int allocate_block(pinmem_heap* heap, size_t size, void** block) {
    *block = pinmem_heap_alloc(heap, size);
    return *block != NULL ? 0 : -errno;
}

PyObject* heap_allocate(PyObject* heap, size_t size) {
    Arena* arena = needed_arena((Heap*)heap);
    if (arena == NULL) return NULL;
    void* block;
    int code;
    WITHOUT_GIL(code = allocate_block(arena->heap, size, &block));
    if (!failed(code)) return memory_from_block(arena, block, (Py_ssize_t)size);
    arena_free(arena, block);
    return NULL;
}

static PyObject* heap_new(PyTypeObject* type, PyObject* args, PyObject* Py_UNUSED(keywords)) {
    PyObject* client;
    unsigned registration;
    unsigned long long initial_bytes, max_bytes, cache_bytes;
    if (!PyArg_ParseTuple(args, "O!IKKK", &client_type, &client, &registration, &initial_bytes,
                          &max_bytes, &cache_bytes)) {
        return NULL;
    }
    Heap* self = (Heap*)type->tp_alloc(type, 0);
    if (self == NULL) return NULL;
    self->client = (Client*)Py_NewRef(client);
    self->acquire =
        (pinmem_acquire_options){.struct_size = sizeof self->acquire, .registration = registration};
    self->options = (pinmem_heap_options){.struct_size = sizeof self->options,
                                          .alignment = 64, /* a cache line, and AVX-512 */
                                          .initial_bytes = initial_bytes,
                                          .max_bytes = max_bytes,
                                          .cache_bytes = cache_bytes,
                                          .acquire = &self->acquire};
    return (PyObject*)self;
}

static void heap_dealloc(Heap* self) {
    if (self->weak_references != NULL) PyObject_ClearWeakRefs((PyObject*)self);
    retire(self);
    Py_DECREF(self->client);
    Py_TYPE(self)->tp_free(self);
}

static PyObject* heap_alloc(Heap* self, PyObject* argument) {
    const size_t size = PyLong_AsSize_t(argument);
    return PyErr_Occurred() ? NULL : heap_allocate((PyObject*)self, size);
}

static PyObject* heap_reserve(Heap* self, PyObject* Py_UNUSED(args)) {
    Arena* arena = needed_arena(self);
    if (arena == NULL) return NULL;
    arena_drop(arena);
    Py_RETURN_NONE;
}

static PyObject* heap_close(Heap* self, PyObject* Py_UNUSED(args)) {
    retire(self);
    Py_RETURN_NONE;
}

static PyObject* heap_trim(Heap* self, PyObject* Py_UNUSED(args)) {
    Arena* arena = current_arena(self);
    if (arena == NULL) Py_RETURN_NONE;
    int code;
    WITHOUT_GIL(code = pinmem_heap_trim(arena->heap));
    const bool raised = failed(code);
    arena_drop(arena);
    if (raised) return NULL;
    Py_RETURN_NONE;
}

static PyObject* heap_register(Heap* self, PyObject* require) {
    Arena* arena = current_arena(self);
    if (arena == NULL) Py_RETURN_NONE;
    int code;
    WITHOUT_GIL(code = register_heap(arena->heap, require == Py_True));
    const bool raised = failed(code);
    arena_drop(arena);
    if (raised) return NULL;
    Py_RETURN_NONE;
}

static PyObject* heap_stats(Heap* self, PyObject* Py_UNUSED(args)) {
    pinmem_heap_stats stats = {.struct_size = sizeof stats};
    Arena* arena = current_arena(self);
    if (arena != NULL) {
        int code;
        WITHOUT_GIL(code = pinmem_heap_get_stats(arena->heap, &stats));
        const bool raised = failed(code);
        arena_drop(arena);
        if (raised) return NULL;
    }
    return Py_BuildValue("{" U64 U64 U64 U64 U64 "}", FIELD(stats, live_bytes),
                         FIELD(stats, held_bytes), FIELD(stats, peak_bytes),
                         FIELD(stats, registered_bytes), FIELD(stats, daemon_calls));
}

static PyMethodDef methods[] = {
    {"alloc", (PyCFunction)heap_alloc, METH_O, NULL},
    {"reserve", (PyCFunction)heap_reserve, METH_NOARGS, NULL},
    {"close", (PyCFunction)heap_close, METH_NOARGS, NULL},
    {"trim", (PyCFunction)heap_trim, METH_NOARGS, NULL},
    {"register", (PyCFunction)heap_register, METH_O, NULL},
    {"stats", (PyCFunction)heap_stats, METH_NOARGS, NULL},
    {NULL},
};

PyTypeObject heap_type = {
    TYPE_HEAD("Heap"),
    .tp_basicsize = sizeof(Heap),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = heap_new,
    .tp_dealloc = (destructor)heap_dealloc,
    .tp_weaklistoffset = offsetof(Heap, weak_references),
    .tp_methods = methods,
};
