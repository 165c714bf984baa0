// The one file here that reaches below the C API, mostly to call a Python function in a state of
// the library's.
#include "libclient/src/slice/one_call.hpp"
#include "libclient/src/slice/registrar.hpp"
#include "libclient/src/slice/slice.hpp"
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

// A child still has the arrays over memory that was kept from it. Were the addresses used again,
// those arrays would silently read and overwrite something else.
void block_kept_addresses() {
    pinmem::client::block_kept_addresses();
}

void set_silent_releases(bool silent) {
    pinmem::client::set_silent_releases(silent);
}
