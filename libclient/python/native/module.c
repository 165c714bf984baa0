/* The module's table, and the way of errors and signals from the library into Python. */
#include "native.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

PyTypeObject *client_type, *memory_type, *heap_type;
static PyObject* error_factory;

bool failed(int code) {
    if (PyErr_Occurred()) return true;
    if (code >= 0) return false;
    pinmem_error_info info = {.struct_size = sizeof info};
    pinmem_last_error_info(&info);
    const char* text = pinmem_last_error();
    PyObject* error = PyObject_CallFunction(
        error_factory, "iNKKK", -code, PyUnicode_DecodeUTF8(text, strlen(text), "backslashreplace"),
        (unsigned long long)info.requested, (unsigned long long)info.used,
        (unsigned long long)info.limit);
    if (error != NULL) {
        PyErr_SetObject((PyObject*)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return true;
}

int check_signals(void* Py_UNUSED(unused)) {
    /* Only the main thread runs handlers. Any other that asked for the GIL while the interpreter
     * shuts down would be ended on the spot, in the middle of the library. */
    if (syscall(SYS_gettid) != getpid() || !Py_IsInitialized()) return 0;
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool raised = PyErr_Occurred() != NULL || PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return raised;
}

static int raise_postponed(void* exception) {
    PyErr_SetObject((PyObject*)Py_TYPE((PyObject*)exception), exception);
    Py_DECREF((PyObject*)exception);
    return -1;
}

void postpone_exception(void) {
    if (!PyErr_Occurred()) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (Py_AddPendingCall(raise_postponed, value) == 0) {
        Py_XDECREF(type);
        Py_XDECREF(traceback);
    } else {
        PyErr_Restore(type, value, traceback);
        PyErr_WriteUnraisable(NULL);
    }
}

void free_object(PyObject* object) {
    PyTypeObject* type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF((PyObject*)type);
}

static PyObject* version(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(args)) {
    return PyUnicode_FromString(pinmem_version());
}

typedef void (*TerminateHandler)(void);
static TerminateHandler previous_handler;

static void park_or_terminate(void) {
    while (syscall(SYS_gettid) != getpid() && !Py_IsInitialized()) pause();
    previous_handler();
}

/* Before 3.14, Python ends a thread that asks for the GIL during shutdown with pthread_exit. Inside
 * PyTorch that unwinds into a destructor, and so to std::terminate. This makes such a thread sleep
 * until the process is gone. The C++ runtime is looked up, as this module may have its own copy. */
static PyObject* park_threads_at_exit(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(args)) {
    void* runtime = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    TerminateHandler (*set_terminate)(TerminateHandler) = NULL;
    if (runtime != NULL) *(void**)&set_terminate = dlsym(runtime, "_ZSt13set_terminatePFvvE");
    if (set_terminate != NULL && previous_handler == NULL) {
        previous_handler = set_terminate(park_or_terminate);
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"version", version, METH_NOARGS, NULL},
    {"park_threads_at_exit", park_threads_at_exit, METH_NOARGS, NULL},
    {"call_again", call_again, METH_O, NULL},
    {"call_relaxed", call_relaxed, METH_O, NULL},
    {"read_files", read_files, METH_VARARGS, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {"make_numpy_handler", make_numpy_handler, METH_VARARGS, NULL},
    {"set_numpy_handler", set_numpy_handler, METH_O, NULL},
    {NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "pinmem._native",
    .m_size = -1,
    .m_methods = functions,
};

#define CONSTANT(name) \
    { #name, PINMEM_##name }

static const struct {
    const char* name;
    long long value;
} constants[] = {
    CONSTANT(WAIT_FOREVER),      CONSTANT(FALLBACK_NONE),    CONSTANT(FALLBACK_LOCAL),
    CONSTANT(FALLBACK_PAGEABLE), CONSTANT(REGISTER_AUTO),    CONSTANT(REGISTER_REQUIRE),
    CONSTANT(REGISTER_OFF),      CONSTANT(PLACE_LOCAL),      CONSTANT(PLACE_NODE),
    CONSTANT(PLACE_DEVICE),      CONSTANT(PLACE_SPREAD),     CONSTANT(STRICT),
    CONSTANT(PERSIST),           CONSTANT(EXCLUSIVE),        CONSTANT(WAIT_PUBLISHED),
    CONSTANT(WRITABLE),          CONSTANT(OTHER_OWNER),      CONSTANT(SLICE_LOCKED),
    CONSTANT(SLICE_REGISTERED),  CONSTANT(SLICE_WRITABLE),   CONSTANT(SLICE_CREATED),
    CONSTANT(SLICE_PUBLISHED),   CONSTANT(SLICE_PERSISTENT), CONSTANT(SLICE_INHERITED),
    CONSTANT(SLICE_REGISTERING), CONSTANT(BACKGROUND),       CONSTANT(MAX_METADATA),
    CONSTANT(EVICTABLE),         CONSTANT(SLICE_EVICTABLE),  CONSTANT(DONTFORK),
    CONSTANT(TENTATIVE),         CONSTANT(READ_ONLY),
};

static PyTypeObject* add_type(PyObject* module, PyType_Spec* spec) {
    PyTypeObject* type = PyErr_Occurred() ? NULL : (PyTypeObject*)PyType_FromSpec(spec);
    if (type != NULL) PyModule_AddType(module, type);
    return type;
}

static bool fill(PyObject* module) {
    client_type = add_type(module, &client_spec);
    memory_type = add_type(module, &memory_spec);
    heap_type = add_type(module, &heap_spec);
    add_type(module, &exporter_spec);
    if (PyErr_Occurred()) return false;
    for (size_t i = 0; i < sizeof constants / sizeof constants[0]; ++i) {
        PyObject* value = PyLong_FromLongLong(constants[i].value);
        const int code = PyModule_AddObjectRef(module, constants[i].name, value);
        Py_XDECREF(value);
        if (code < 0) return false;
    }
    PyObject* errors = PyImport_ImportModule("pinmem._errors");
    if (errors == NULL) return false;
    error_factory = PyObject_GetAttrString(errors, "from_errno");
    Py_DECREF(errors);
    if (error_factory == NULL) return false;
    if (pthread_atfork(count_fork, NULL, block_kept_addresses) == 0) return true;
    PyErr_NoMemory();
    return false;
}

PyMODINIT_FUNC PyInit__native(void) {
    PyObject* module = PyModule_Create(&definition);
    if (module != NULL && !fill(module)) Py_CLEAR(module);
    return module;
}
