/* Heap: allocates from one arena at a time. */
#include "native.h"

#include <errno.h>
#include <unistd.h>

typedef struct {
    PyObject ob_base;
    Client* client;
    pinmem_heap_options options;
    pinmem_acquire_options acquire;
    Arena* arena; /* NULL until it is needed */
    PyObject* weak_references;
} Heap;

static void retire(Heap* self) {
    Arena* arena = self->arena;
    self->arena = NULL;
    if (arena != NULL) arena_retire(arena);
}

/* A new reference to the current arena, or NULL if there is none. */
static Arena* current_arena(Heap* self) {
    /* Retiring drops the GIL, and another thread may put a new arena in place meanwhile. */
    while (self->arena != NULL && !arena_usable(self->arena)) retire(self);
    return self->arena != NULL ? arena_hold(self->arena) : NULL;
}

/* The same, but it makes one if need be. NULL with an exception set. */
static Arena* needed_arena(Heap* self) {
    Arena* arena = current_arena(self);
    if (arena != NULL) return arena;
    arena = arena_create(self->client->client, &self->options);
    if (arena == NULL) return NULL;
    if (self->arena == NULL) return self->arena = arena_hold(arena);
    arena_drop(arena);
    return needed_arena(self);
}

/* O_DIRECT wants a buffer aligned to the device's blocks, which are 512 bytes to a page. So a block
 * is aligned to the largest of those sizes that fits into it. */
static size_t alignment_for(size_t size) {
    if (size < 512) return 1;
    size_t alignment = (size_t)getpagesize();
    while (alignment > size) alignment /= 2;
    return alignment;
}

static int allocate_block(pinmem_heap* heap, size_t size, void** block) {
    *block = pinmem_heap_alloc_aligned(heap, size, alignment_for(size));
    return *block != NULL ? 0 : -errno;
}

PyObject* heap_allocate(PyObject* heap, size_t size) {
    Arena* arena = needed_arena((Heap*)heap);
    if (arena == NULL) return NULL;
    void* block;
    int code;
    WITHOUT_GIL(code = allocate_block(arena_heap(arena), size, &block));
    if (!failed(code)) return memory_from_block(arena, block, (Py_ssize_t)size);
    arena_free(arena, block);
    return NULL;
}

static PyObject* heap_new(PyTypeObject* type, PyObject* args, PyObject* Py_UNUSED(keywords)) {
    PyObject* client;
    unsigned registration, flags = 0;
    unsigned long long initial_bytes, max_bytes, cache_bytes;
    if (!PyArg_ParseTuple(args, "O!IKKK|I", client_type, &client, &registration, &initial_bytes,
                          &max_bytes, &cache_bytes, &flags)) {
        return NULL;
    }
    Heap* self = (Heap*)PyType_GenericAlloc(type, 0);
    if (self == NULL) return NULL;
    self->client = (Client*)Py_NewRef(client);
    self->acquire = (pinmem_acquire_options){
        .struct_size = sizeof self->acquire, .flags = flags, .registration = registration};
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
    Py_DECREF((PyObject*)self->client);
    free_object((PyObject*)self);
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
    WITHOUT_GIL(code = pinmem_heap_trim(arena_heap(arena)));
    const bool raised = failed(code);
    arena_drop(arena);
    if (raised) return NULL;
    Py_RETURN_NONE;
}

static PyObject* heap_register(Heap* self, PyObject* require) {
    Arena* arena = current_arena(self);
    if (arena == NULL) Py_RETURN_NONE;
    int code;
    WITHOUT_GIL(code = arena_register(arena, require == Py_True));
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
        WITHOUT_GIL(code = pinmem_heap_get_stats(arena_heap(arena), &stats));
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

static PyMemberDef members[] = {WEAK_REFERENCES(Heap), {NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, heap_new},
    {Py_tp_dealloc, heap_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {0},
};

PyType_Spec heap_spec = TYPE_SPEC(Heap, 0, slots);
