/* read_files: ranges of files into a buffer. Each is (fd, offset, size, place in the buffer). */
#include <pinmem/file.h>

#include "native.h"

static int stop_on_signal(void* Py_UNUSED(user), uint64_t Py_UNUSED(done),
                          uint64_t Py_UNUSED(total)) {
    return check_signals(NULL);
}

static bool parse_range(PyObject* item, const Py_buffer* target, pinmem_file_range* range) {
    long long offset;
    Py_ssize_t size, at;
    if (!PyArg_ParseTuple(item, "iLnn", &range->fd, &offset, &size, &at)) return false;
    if (size < 0 || at < 0 || size > target->len - at) {
        PyErr_SetString(PyExc_ValueError, "a range lies outside the buffer");
        return false;
    }
    range->offset = offset;
    range->size = size;
    range->data = (char*)target->buf + at;
    return true;
}

PyObject* read_files(PyObject* Py_UNUSED(module), PyObject* args) {
    Py_buffer target;
    PyObject* items;
    int buffered;
    if (!PyArg_ParseTuple(args, "w*O!p", &target, &PyTuple_Type, &items, &buffered)) return NULL;
    const pinmem_read_options options = {.struct_size = sizeof options,
                                         .flags = buffered ? PINMEM_READ_BUFFERED : 0,
                                         .progress = stop_on_signal};
    const Py_ssize_t count = PyTuple_Size(items);
    pinmem_file_range* ranges = PyMem_Calloc(count, sizeof *ranges);
    bool parsed = ranges != NULL;
    if (!parsed) PyErr_NoMemory();
    for (Py_ssize_t i = 0; parsed && i < count; ++i) {
        parsed = parse_range(PyTuple_GetItem(items, i), &target, &ranges[i]);
    }
    int code = 0;
    if (parsed) WITHOUT_GIL(code = pinmem_read_files(ranges, count, &options));
    PyMem_Free(ranges);
    PyBuffer_Release(&target);
    if (failed(code)) return NULL;
    Py_RETURN_NONE;
}
