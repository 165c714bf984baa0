/* Client: a connection, and the requests that go through it. The package checks the arguments. */
#include "native.h"

#include <errno.h>

/* An "O&" converter from bytes or None. The string lives as long as the call's arguments. */
static int optional_string(PyObject* object, void* string) {
    if (object == Py_None) return 1;
    return PyBytes_AsStringAndSize(object, string, NULL) == 0;
}

static PyObject* client_new(PyTypeObject* type, PyObject* args, PyObject* Py_UNUSED(keywords)) {
    pinmem_connect_options options = {.struct_size = sizeof options, .interrupted = check_signals};
    if (!PyArg_ParseTuple(args, "yI", &options.socket_path, &options.fallback)) return NULL;
    Client* self = (Client*)PyType_GenericAlloc(type, 0);
    if (self == NULL) return NULL;
    int code;
    WITHOUT_GIL(code = pinmem_connect(&options, &self->client));
    if (failed(code)) Py_CLEAR(self);
    return (PyObject*)self;
}

static void client_dealloc(Client* self) {
    if (self->client != NULL) CLEAN_UP_WITHOUT_GIL(pinmem_disconnect(self->client));
    free_object((PyObject*)self);
}

static PyObject* granted(int code, pinmem_slice* slice) {
    if (!failed(code)) return memory_from_slice(slice);
    /* A signal handler can raise just as the grant arrives. */
    CLEAN_UP_WITHOUT_GIL(pinmem_release(slice));
    return NULL;
}

static PyObject* client_acquire(Client* self, PyObject* args) {
    pinmem_acquire_options options = {.struct_size = sizeof options};
    Py_ssize_t size;
    unsigned long long page_size, ttl_ms;
    if (!PyArg_ParseTuple(args, "nO&IIIIiIKK", &size, optional_string, &options.name,
                          &options.flags, &options.timeout_ms, &options.registration,
                          &options.placement, &options.target, &options.mode, &page_size,
                          &ttl_ms)) {
        return NULL;
    }
    options.page_size = page_size;
    options.ttl_ms = ttl_ms;
    pinmem_slice* slice = NULL;
    int code;
    WITHOUT_GIL(code = pinmem_acquire(self->client, size, &options, &slice));
    return granted(code, slice);
}

static PyObject* client_open(Client* self, PyObject* args) {
    pinmem_open_options options = {.struct_size = sizeof options};
    const char* name;
    if (!PyArg_ParseTuple(args, "yIIII", &name, &options.flags, &options.timeout_ms,
                          &options.registration, &options.owner)) {
        return NULL;
    }
    pinmem_slice* slice = NULL;
    int code;
    WITHOUT_GIL(code = pinmem_open(self->client, name, &options, &slice));
    return granted(code, slice);
}

static void end_charge(PyObject* capsule) {
    pinmem_charged* charge = PyCapsule_GetPointer(capsule, NULL);
    CLEAN_UP_WITHOUT_GIL(pinmem_uncharge(charge));
}

/* The charge ends with the object that this returns. */
static PyObject* client_charge(Client* self, PyObject* args) {
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "n", &size)) return NULL;
    pinmem_charged* charge = NULL;
    int code;
    WITHOUT_GIL(code = pinmem_charge(self->client, size, NULL, &charge));
    PyObject* capsule = failed(code) ? NULL : PyCapsule_New(charge, NULL, end_charge);
    if (capsule == NULL) CLEAN_UP_WITHOUT_GIL(pinmem_uncharge(charge));
    return capsule;
}

static PyObject* client_remove(Client* self, PyObject* args) {
    pinmem_remove_options options = {.struct_size = sizeof options};
    const char* name;
    if (!PyArg_ParseTuple(args, "yII", &name, &options.flags, &options.owner)) return NULL;
    int code;
    WITHOUT_GIL(code = pinmem_remove(self->client, name, &options));
    if (failed(code)) return NULL;
    Py_RETURN_NONE;
}

static PyObject* client_remove_matching(Client* self, PyObject* args) {
    pinmem_remove_options options = {.struct_size = sizeof options};
    const char* pattern;
    PyObject* spared;
    if (!PyArg_ParseTuple(args, "yIIO!", &pattern, &options.flags, &options.owner, &PyTuple_Type,
                          &spared)) {
        return NULL;
    }
    const Py_ssize_t count = PyTuple_Size(spared);
    char** keep = PyMem_Calloc(count + 1, sizeof(char*));
    if (keep == NULL) return PyErr_NoMemory();
    int code = 0;
    for (Py_ssize_t i = 0; i < count && code == 0; ++i) {
        code = PyBytes_AsStringAndSize(PyTuple_GetItem(spared, i), &keep[i], NULL);
    }
    options.keep = (const char* const*)keep;
    size_t removed = 0;
    if (code == 0) {
        WITHOUT_GIL(code = pinmem_remove_matching(self->client, pattern, &options, &removed));
    }
    PyMem_Free(keep);
    return failed(code) ? NULL : PyLong_FromSize_t(removed);
}

typedef struct {
    pinmem_name_info info;
    char name[PINMEM_MAX_NAME + 1];
} Listed;

typedef struct {
    Listed* entries;
    size_t count;
    size_t capacity;
    bool out_of_memory;
} Listing;

/* Runs without the GIL, and so collects into plain memory. */
static int collect(void* user, const pinmem_name_info* info) {
    Listing* listing = user;
    if (listing->count == listing->capacity) {
        listing->capacity = 2 * listing->capacity + 16;
        Listed* entries = realloc(listing->entries, listing->capacity * sizeof(Listed));
        listing->out_of_memory = entries == NULL;
        if (entries == NULL) return -ENOMEM;
        listing->entries = entries;
    }
    Listed* entry = &listing->entries[listing->count++];
    entry->info = *info;
    snprintf(entry->name, sizeof entry->name, "%s", info->name);
    return 0;
}

static PyObject* client_list(Client* self, PyObject* Py_UNUSED(args)) {
    Listing listing = {0};
    int code;
    WITHOUT_GIL(code = pinmem_list(self->client, collect, &listing));
    if (listing.out_of_memory) PyErr_NoMemory();
    PyObject* rows = failed(code) ? NULL : PyTuple_New(listing.count);
    for (size_t i = 0; rows != NULL && i < listing.count; ++i) {
        const pinmem_name_info* info = &listing.entries[i].info;
        PyObject* row = Py_BuildValue(
            "{sy" U64 U64 U64 U64 U64 U64 U64 U64 U64 U64 "}", "name", listing.entries[i].name,
            FIELD(*info, id), FIELD(*info, size), FIELD(*info, requested_size),
            FIELD(*info, age_ms), FIELD(*info, ttl_left_ms), FIELD(*info, owner),
            FIELD(*info, group), FIELD(*info, mode), FIELD(*info, flags), FIELD(*info, holders));
        PyTuple_SetItem(rows, i, row);
        if (row == NULL) Py_CLEAR(rows);
    }
    free(listing.entries);
    return rows;
}

static PyObject* client_stats(Client* self, PyObject* Py_UNUSED(args)) {
    pinmem_stats stats = {.struct_size = sizeof stats};
    int code;
    WITHOUT_GIL(code = pinmem_get_stats(self->client, &stats));
    if (failed(code)) return NULL;
    return Py_BuildValue(
        "{" U64 U64 U64 U64 U64 U64 U64 U64 U64 U64 U64 U64 U64 "}", FIELD(stats, capacity_bytes),
        FIELD(stats, ready_bytes), FIELD(stats, refilling_bytes), FIELD(stats, leased_bytes),
        FIELD(stats, missing_bytes), FIELD(stats, process_bytes), FIELD(stats, process_limit),
        FIELD(stats, user_bytes), FIELD(stats, user_limit), FIELD(stats, headroom_bytes),
        FIELD(stats, page_size), FIELD(stats, uid), FIELD(stats, evictable_bytes));
}

static PyMethodDef methods[] = {
    {"acquire", (PyCFunction)client_acquire, METH_VARARGS, NULL},
    {"open", (PyCFunction)client_open, METH_VARARGS, NULL},
    {"charge", (PyCFunction)client_charge, METH_VARARGS, NULL},
    {"remove", (PyCFunction)client_remove, METH_VARARGS, NULL},
    {"remove_matching", (PyCFunction)client_remove_matching, METH_VARARGS, NULL},
    {"list", (PyCFunction)client_list, METH_NOARGS, NULL},
    {"stats", (PyCFunction)client_stats, METH_NOARGS, NULL},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, client_new},
    {Py_tp_dealloc, client_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec client_spec = TYPE_SPEC(Client, 0, slots);
