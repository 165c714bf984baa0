/* gather: pieces of memory, each (address, size), one after the other to an address.
 *
 * It writes past the caches. A batch is too large for them and is next read by a device, and
 * ordinary stores would first fetch each line that they overwrite. memcpy does the same only for
 * single pieces of many MiB. Tensors have no buffer, so the caller vouches for the addresses. */
#include "native.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { kLine = 64 };

__attribute__((target("avx"))) static void stream(char* to, const char* from, size_t size) {
    size_t done = -(uintptr_t)to % kLine;
    if (done > size) done = size;
    memcpy(to, from, done);
    for (; size - done >= kLine; done += kLine) {
        const __m256i* source = (const __m256i*)(from + done);
        __m256i* line = (__m256i*)(to + done);
        _mm256_stream_si256(line, _mm256_loadu_si256(source));
        _mm256_stream_si256(line + 1, _mm256_loadu_si256(source + 1));
    }
    memcpy(to + done, from + done, size - done);
    _mm_sfence();
}
#endif

typedef struct {
    unsigned long long address, size;
} Piece;

static void copy_pieces(char* to, const Piece* pieces, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; to += pieces[i++].size) {
        const char* from = (const char*)(uintptr_t)pieces[i].address;
#ifdef __x86_64__
        if (__builtin_cpu_supports("avx")) {
            stream(to, from, pieces[i].size);
            continue;
        }
#endif
        memcpy(to, from, pieces[i].size);
    }
}

PyObject* gather(PyObject* Py_UNUSED(module), PyObject* args) {
    unsigned long long target;
    PyObject* items;
    if (!PyArg_ParseTuple(args, "KO!", &target, &PyTuple_Type, &items)) return NULL;
    const Py_ssize_t count = PyTuple_Size(items);
    Piece* pieces = PyMem_Calloc(count, sizeof *pieces);
    if (pieces == NULL) return PyErr_NoMemory();
    bool parsed = true;
    for (Py_ssize_t i = 0; parsed && i < count; ++i) {
        parsed =
            PyArg_ParseTuple(PyTuple_GetItem(items, i), "KK", &pieces[i].address, &pieces[i].size);
    }
    if (parsed) WITHOUT_GIL(copy_pieces((char*)(uintptr_t)target, pieces, count));
    PyMem_Free(pieces);
    if (!parsed) return NULL;
    Py_RETURN_NONE;
}
