// The settings and counters of a test driver, which stands in for libcuda.so.1 or libamdhip64.so.
//
// A driver reads these variables when it is first used:
//
//   PINMEM_TEST_GPU_MODES      its devices: "default,exclusive,prohibited", or "none"
//   PINMEM_TEST_GPU_PCI        their PCI address
//   PINMEM_TEST_GPU_MAX_RANGE  the largest registration, in bytes
//   PINMEM_TEST_GPU_MAX_TOTAL  the most bytes registered at once
//   PINMEM_TEST_GPU_FAIL       "FUNCTION:CODE[:SKIP[:COUNT]]": after SKIP calls, COUNT calls fail
//                              (default all). FUNCTION has no "_v2": "cuMemHostRegister:2:1:3"
//   PINMEM_TEST_GPU_BOARD      a file that holds the Board, so that another process can use it
//   PINMEM_TEST_GPU_DEVICE     a file that stands for /dev/nvidia0. From cuInit until it exits, a
//                              process holds a shared flock on it
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace pinmem::test {

// All zero is a driver with no limits that has done nothing.
struct GpuBoard {
    using Number = std::atomic<int64_t>;

    // Codes for `fail` that are never returned. A call that hangs goes on after `stop_failing`.
    static constexpr int kHang = -1;
    static constexpr int kCrash = -2;

    Number max_range;
    Number max_total;
    Number refuses_read_only;
    Number refuses_seams;          // a range over two mappings
    Number overwrites_last_error;  // HIP up to ROCm 6: a call that succeeds clears it
    Number needs_device_pointers;  // a kernel cannot use the host's pointer to registered memory
    Number skips_pinning;  // and the look at the mappings: for many ranges, or to time the caller

    Number calls;  // of any function
    Number initialised;
    Number active_devices;  // a bit for each device with a primary context
    Number registrations;
    Number registered_bytes;
    Number allocated_bytes;  // the part of that which is the driver's own memory
    // Less than that for read-only memory, or where io_uring or ulimit -l forbids the pin.
    Number pinned_bytes;
    Number last_register_flags;
    Number last_unregistration_ns;  // on the steady clock
    Number pending_copies;
    Number staged_copies;  // from or to memory that is not registered
    Number injected_failures;
    // Mistakes that a real driver lets pass.
    Number unregistered_in_flight;
    Number unregistered_after_unmap;

    std::array<char, 64> failing_function;
    Number failure_code;
    Number calls_to_skip;
    Number calls_to_fail;

    void fail(std::string_view function, int code, int64_t skip = 0, int64_t count = INT64_MAX) {
        calls_to_fail = 0;
        failing_function = {};
        function.copy(failing_function.data(), failing_function.size() - 1);
        failure_code = code;
        calls_to_skip = skip;
        calls_to_fail = count;
    }
    void stop_failing() { calls_to_fail = 0; }
};

}  // namespace pinmem::test
