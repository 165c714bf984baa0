// The daemon's use of CUDA: a context of its own, in which it registers stock.
//
// Every call may block, so the daemon makes them on workers. They are safe on any thread.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "common/result.hpp"

namespace pinmem::gpu {

class StockPinner {
public:
    // Loads the driver and takes a context on one device. A context on a device in an exclusive
    // compute mode locks everybody else out, so such a device is taken only if `allow_exclusive`
    // and there is no other. Fails with ENODEV where there is no driver or no device.
    static Result<std::unique_ptr<StockPinner>> open(bool allow_exclusive);

    StockPinner() = default;
    StockPinner(const StockPinner&) = delete;
    StockPinner& operator=(const StockPinner&) = delete;
    virtual ~StockPinner() = default;  // releases the context

    virtual std::string device_name() const = 0;
    virtual Status pin(void* base, size_t bytes) = 0;
    // After a failure the range is tried again at every later call, so the caller may forget it.
    virtual Status unpin(void* base) = 0;
};

}  // namespace pinmem::gpu
