// The daemon, for a program that must not depend on it.
//
// It connects on first use. After a failure that the next call would meet too, calls fail at once
// with the same error for a while, so that a daemon which is gone or hung costs next to nothing.
#pragma once

#include <chrono>
#include <mutex>

#include "libclient/src/slice/charge.hpp"
#include "libclient/src/slice/slice.hpp"

namespace pinmem::preload {

struct ReleaseSlice {
    std::atomic<size_t>* count = nullptr;
    void operator()(pinmem_slice* slice) const noexcept;
};
using Slice = std::unique_ptr<pinmem_slice, ReleaseSlice>;
using Charge = std::unique_ptr<pinmem_charged>;

class Service {
public:
    // Not registered. It waits for a refill, but for no other client.
    Result<Slice> acquire(size_t bytes);
    // Only EDQUOT is a refusal. After any other error the program goes on uncharged.
    Result<Charge> charge(size_t bytes, const pinmem_charge_options& options = {});
    // The error that a charge would get without asking the daemon, if any.
    Status check_charging() { return charging_.check(); }

private:
    class Pause {
    public:
        void start(const Error& cause);
        Status check();

    private:
        std::mutex mutex_;
        std::chrono::steady_clock::time_point until_;
        Error cause_;
    };

    Result<pinmem_client*> client();
    Status check_waste(pinmem_client& client, size_t bytes);
    // Pauses everything if `error` shows that there is no daemon to talk to.
    Error noted(Error error);

    Pause contact_;
    Pause charging_;
    std::mutex connecting_;
    std::unique_ptr<pinmem_client> client_;
    std::atomic<uint64_t> page_size_ = 0;
    std::atomic<size_t> slices_ = 0;
};

}  // namespace pinmem::preload
