// A program's own GPU events: CUevent (which is also cudaEvent_t) or hipEvent_t.
//
// Neither call loads or initialises a driver, and both work on a thread with no current context.
// They fail with ENODEV if the process has not loaded the driver.
#pragma once

#include "common/gpu/vendor.hpp"
#include "common/result.hpp"

namespace pinmem::gpu {

// Whether the work before the event has completed.
Result<bool> query_event(Vendor vendor, void* event);
Status synchronize_event(Vendor vendor, void* event);

}  // namespace pinmem::gpu
