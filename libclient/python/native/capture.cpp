// Calls a Python function in a state of the library's. It is the one file here that reaches below
// the C API.
#include "libclient/src/slice/one_call.hpp"
#include "libclient/src/slice/registrar.hpp"
#include "native.h"

// For a second try after a refusal, which the daemon has counted already.
PyObject* call_again(PyObject* /*module*/, PyObject* function) {
    const pinmem::client::OneCall call(true);
    return PyObject_CallNoArgs(function);
}

// Lets the package's fences ask their events while another thread captures a graph.
PyObject* call_relaxed(PyObject* /*module*/, PyObject* function) {
    const pinmem::gpu::RelaxedCapture relaxed(pinmem::client::loaded_drivers());
    return PyObject_CallNoArgs(function);
}
