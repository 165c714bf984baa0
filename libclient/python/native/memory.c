/* Memory, which owns a slice or a heap block, and Exporter, the base of pinmem.Slice. */
#include "native.h"

PyObject* memory_from_slice(pinmem_slice* slice) {
    Memory* self = (Memory*)PyType_GenericAlloc(memory_type, 0);
    if (self == NULL) {
        CLEAN_UP_WITHOUT_GIL(pinmem_release(slice));
        return NULL;
    }
    self->slice = slice;
    pinmem_slice_info info = {.struct_size = sizeof info};
    if (failed(pinmem_slice_get_info(slice, &info))) {
        Py_DECREF((PyObject*)self);
        return NULL;
    }
    self->data = pinmem_slice_data(slice);
    self->size = (Py_ssize_t)info.requested_size;
    self->read_only = (info.flags & PINMEM_SLICE_WRITABLE) == 0;
    return (PyObject*)self;
}

PyObject* memory_from_block(Arena* arena, void* block, Py_ssize_t size) {
    Memory* self = (Memory*)PyType_GenericAlloc(memory_type, 0);
    if (self == NULL) {
        arena_free(arena, block);
        return NULL;
    }
    self->arena = arena;
    self->data = block;
    self->size = size;
    return (PyObject*)self;
}

static void memory_dealloc(Memory* self) {
    if (self->weak_references != NULL) PyObject_ClearWeakRefs((PyObject*)self);
    if (self->arena != NULL) {
        arena_free(self->arena, self->data);
    } else {
        CLEAN_UP_WITHOUT_GIL(pinmem_release(self->slice));
    }
    free_object((PyObject*)self);
}

static int memory_get_buffer(Memory* self, Py_buffer* view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject*)self, self->data, self->size, self->read_only, flags);
}

/* Of the slice, or of the slice that holds the block. */
static int get_info(const Memory* self, pinmem_slice_info* info) {
    *info = (pinmem_slice_info){.struct_size = sizeof *info};
    return pinmem_slice_get_info(self->arena != NULL
                                     ? pinmem_heap_slice_of(arena_heap(self->arena), self->data)
                                     : self->slice,
                                 info);
}

static PyObject* memory_info(Memory* self, PyObject* Py_UNUSED(args)) {
    pinmem_slice_info info;
    int code;
    WITHOUT_GIL(code = get_info(self, &info));
    if (failed(code)) return NULL;
    return Py_BuildValue("{sysy#ssszsi" U64 U64 U64 U64 U64 "}", "name", info.name, "metadata",
                         info.metadata != NULL ? info.metadata : "", (Py_ssize_t)info.metadata_size,
                         "backing", pinmem_backing_name(info.backing), "registration_error",
                         info.registration_error, "node", info.node, FIELD(info, id),
                         FIELD(info, size), FIELD(info, page_size), FIELD(info, flags),
                         FIELD(info, owner));
}

static PyObject* memory_publish(Memory* self, PyObject* args) {
    const char* metadata;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &metadata, &size)) return NULL;
    int code;
    pinmem_slice_info info;
    WITHOUT_GIL(code = pinmem_publish(self->slice, metadata, size));
    if (code == 0) WITHOUT_GIL(code = get_info(self, &info));
    if (code == 0) self->read_only = (info.flags & PINMEM_SLICE_WRITABLE) == 0;
    if (failed(code)) return NULL;
    Py_RETURN_NONE;
}

static int register_memory(const Memory* self, bool require) {
    if (self->arena != NULL) return arena_register(self->arena, require);
    return require ? pinmem_slice_register(self->slice)
                   : pinmem_slice_register_if_active(self->slice);
}

/* Whether it is registered, after a call that returned `code`. */
static PyObject* registered_after(const Memory* self, int code) {
    pinmem_slice_info info = {0};
    if (code == 0) WITHOUT_GIL(code = get_info(self, &info));
    if (failed(code)) return NULL;
    return PyBool_FromLong(info.size == 0 || (info.flags & PINMEM_SLICE_REGISTERED) != 0);
}

static PyObject* memory_register(Memory* self, PyObject* require) {
    int code;
    WITHOUT_GIL(code = register_memory(self, require == Py_True));
    return registered_after(self, code);
}

static PyObject* memory_wait_registered(Memory* self, PyObject* args) {
    unsigned timeout_ms;
    if (!PyArg_ParseTuple(args, "I", &timeout_ms)) return NULL;
    int code;
    WITHOUT_GIL(code = pinmem_slice_wait_registered(self->slice, timeout_ms));
    return registered_after(self, code);
}

static PyObject* memory_address(Memory* self, void* Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(self->data);
}

static PyMethodDef memory_methods[] = {
    {"info", (PyCFunction)memory_info, METH_NOARGS, NULL},
    {"publish", (PyCFunction)memory_publish, METH_VARARGS, NULL},
    {"register", (PyCFunction)memory_register, METH_O, NULL},
    {"wait_registered", (PyCFunction)memory_wait_registered, METH_VARARGS, NULL},
    {NULL},
};

/* CuPy reads `ptr` and `size`. */
static PyGetSetDef memory_properties[] = {{"ptr", (getter)memory_address}, {NULL}};
static PyMemberDef memory_members[] = {
    {"size", T_PYSSIZET, offsetof(Memory, size), READONLY, NULL},
    WEAK_REFERENCES(Memory),
    {NULL},
};

static PyType_Slot memory_slots[] = {
    {Py_tp_dealloc, memory_dealloc}, {Py_bf_getbuffer, memory_get_buffer},
    {Py_tp_methods, memory_methods}, {Py_tp_getset, memory_properties},
    {Py_tp_members, memory_members}, {0},
};

PyType_Spec memory_spec = TYPE_SPEC(Memory, Py_TPFLAGS_DISALLOW_INSTANTIATION, memory_slots);

/* Passes requests for its buffer on to a Memory, which the views then refer to. */
typedef struct {
    PyObject ob_base;
    PyObject* memory; /* None once released */
    PyObject* lent;
} Exporter;

static int exporter_get_buffer(Exporter* self, Py_buffer* view, int flags) {
    if (self->memory == NULL || !Py_IS_TYPE(self->memory, memory_type)) {
        view->obj = NULL;
        PyErr_SetString(PyExc_ValueError, "the slice has been released");
        return -1;
    }
    /* numpy.ndarray(buffer=x) drops the buffer at once and keeps only x, so then x has to keep
     * the memory for life. It is nearly alone in asking with this flag. */
    if ((flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS && self->lent == NULL) {
        self->lent = Py_NewRef(self->memory);
    }
    return memory_get_buffer((Memory*)self->memory, view, flags);
}

/* Never called, as views belong to the Memory. Without it numpy.frombuffer would keep no view. */
static void exporter_release_buffer(PyObject* Py_UNUSED(self), Py_buffer* Py_UNUSED(view)) {}

static void exporter_dealloc(Exporter* self) {
    Py_CLEAR(self->memory);
    Py_CLEAR(self->lent);
    free_object((PyObject*)self);
}

static PyMemberDef exporter_members[] = {
    {"_memory", T_OBJECT, offsetof(Exporter, memory), 0, NULL},
    {NULL},
};

static PyType_Slot exporter_slots[] = {
    {Py_tp_new, PyType_GenericNew},         {Py_tp_dealloc, exporter_dealloc},
    {Py_bf_getbuffer, exporter_get_buffer}, {Py_bf_releasebuffer, exporter_release_buffer},
    {Py_tp_members, exporter_members},      {0},
};

PyType_Spec exporter_spec = TYPE_SPEC(Exporter, Py_TPFLAGS_BASETYPE, exporter_slots);
