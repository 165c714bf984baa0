/* The extension pinmem._native: the thinnest layer over libpinmem that keeps memory safe.
 *
 * Nothing here frees memory on request. A Memory object gives its bytes back when its last
 * reference goes, and every view holds such a reference, so no view can dangle.
 *
 * Every call into the library that can take a lock drops the GIL, since the lock's holder may be
 * asking for the GIL in order to look for Ctrl-C.
 *
 * It keeps to the stable ABI, so that the GPU kit's one build serves every Python. */
#ifndef PINMEM_PYTHON_NATIVE_H
#define PINMEM_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pinmem/charge.h>
#include <pinmem/heap.h>
#include <pinmem/named.h>
#include <pinmem/slice.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WITHOUT_GIL(statement)                    \
    do {                                          \
        PyThreadState* gil = PyEval_SaveThread(); \
        statement;                                \
        PyEval_RestoreThread(gil);                \
    } while (0)

/* For destructors, which cannot raise and may run while an exception is on its way. */
#define CLEAN_UP_WITHOUT_GIL(statement)         \
    do {                                        \
        PyObject *type, *value, *traceback;     \
        PyErr_Fetch(&type, &value, &traceback); \
        WITHOUT_GIL(statement);                 \
        postpone_exception();                   \
        PyErr_Restore(type, value, traceback);  \
    } while (0)

#define TYPE_SPEC(Struct, flags, slots)                                    \
    {                                                                      \
        "pinmem._native." #Struct, sizeof(Struct), 0,                      \
            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | (flags), slots \
    }
#define WEAK_REFERENCES(Struct) \
    { "__weaklistoffset__", T_PYSSIZET, offsetof(Struct, weak_references), READONLY, NULL }

/* For Py_BuildValue: an entry of a dict, from an unsigned member of a struct. */
#define U64 "sK"
#define FIELD(record, member) #member, (unsigned long long)(record).member

typedef struct {
    PyObject ob_base;
    pinmem_client* client;
} Client;

typedef struct Arena Arena;

typedef struct {
    PyObject ob_base;
    pinmem_slice* slice; /* either a slice, */
    Arena* arena;        /* or a block of this arena */
    void* data;
    Py_ssize_t size;
    bool read_only;
    PyObject* weak_references;
} Memory;

extern PyType_Spec client_spec, memory_spec, exporter_spec, heap_spec;
extern PyTypeObject *client_type, *memory_type, *heap_type;

/* module.c */
/* True, with an exception set, if `code` is an error or a signal handler raised meanwhile. */
bool failed(int code);
int check_signals(void* unused);
/* Where nothing can be raised: moves a signal handler's exception on to the next bytecode. */
void postpone_exception(void);
/* The end of a type's destructor. */
void free_object(PyObject* object);

/* arena.c. Creating and holding give a reference; dropping, freeing and retiring consume one. */
void count_fork(void);
Arena* arena_create(pinmem_client* client, const pinmem_heap_options* options);
Arena* arena_hold(Arena* arena);
void arena_drop(Arena* arena);
void arena_free(Arena* arena, void* block);
void arena_retire(Arena* arena);
bool arena_usable(Arena* arena);
pinmem_heap* arena_heap(const Arena* arena);
int arena_register(const Arena* arena, bool require);

/* memory.c. Both consume what they wrap, on failure too. */
PyObject* memory_from_slice(pinmem_slice* slice);
PyObject* memory_from_block(Arena* arena, void* block, Py_ssize_t size);

/* file.c */
PyObject* read_files(PyObject* module, PyObject* args);

/* gather.c */
PyObject* gather(PyObject* module, PyObject* args);

/* heap.c */
PyObject* heap_allocate(PyObject* heap, size_t size);

/* capture.cpp */
PyObject* call_again(PyObject* module, PyObject* function);
PyObject* call_relaxed(PyObject* module, PyObject* function);
void block_kept_addresses(void);
void set_silent_releases(bool silent);

/* numpy_allocator.c */
PyObject* make_numpy_handler(PyObject* module, PyObject* args);
PyObject* set_numpy_handler(PyObject* module, PyObject* handler);

#ifdef __cplusplus
}
#endif

#endif
