// Where heaps, workspaces and rings get their slices: a client, acquire options, and the totals.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/size.hpp"
#include "libclient/src/alloc/interrupts.hpp"
#include "libclient/src/session/deadline.hpp"
#include "libclient/src/slice/one_call.hpp"
#include "libclient/src/slice/slice.hpp"

namespace pinmem::heap {

class SliceSource;

// Counts in its source's totals for as long as it exists.
class OwnedSlice {
public:
    // Takes `slice`.
    OwnedSlice(SliceSource& source, client::SliceHandle& slice);
    OwnedSlice(const OwnedSlice&) = delete;
    OwnedSlice& operator=(const OwnedSlice&) = delete;
    ~OwnedSlice();

    const pinmem_slice* get() const { return slice_.get(); }
    uintptr_t base() const { return base_; }
    size_t size() const { return size_; }
    bool registered() const { return registered_; }

    // With `require` it starts a driver if it must. Without, no driver is not an error.
    Status register_now(bool require);
    // For a driver that came up after the slice did. A failure leaves it as it was.
    void register_if_wanted();
    bool inherited() const { return slice_->inherited(); }

    // The addresses where one registration ends and the next begins. Nearly always none.
    const std::vector<uintptr_t>& seams() const { return seams_; }
    // The first address from `from` on where an aligned block lies within one registration, or 0.
    uintptr_t place(uintptr_t from, size_t bytes, size_t alignment) const;
    // Where the registration that holds `address` ends. Without any, that is the slice's end.
    uintptr_t registration_end(uintptr_t address) const;

private:
    friend class SliceSource;
    void refresh();

    SliceSource& source_;
    client::SliceHandle slice_;
    const uintptr_t base_;
    const size_t size_;
    bool refused_ = false;
    bool registered_ = false;
    bool fallback_ = false;
    std::vector<uintptr_t> seams_;
};

using SlicePtr = std::unique_ptr<OwnedSlice>;

class SliceSource {
public:
    struct Totals {
        std::atomic<uint64_t> held{0};
        std::atomic<uint64_t> peak{0};
        std::atomic<uint64_t> unregistered{0};
        std::atomic<uint64_t> fallback{0};
        std::atomic<uint64_t> slices{0};
        std::atomic<uint64_t> calls{0};

        uint64_t registered() const { return excess_over(held, unregistered); }
    };

    // Keeps the client alive past its disconnect.
    SliceSource(pinmem_client* client, const pinmem_acquire_options& options)
        : client_(client), options_(options), registration_(options.registration) {}

    // A shortage is refused at once. The options' timeout applies to a daemon that is absent.
    // `ample`: the caller will ask for less if this is refused.
    Result<SlicePtr> acquire(size_t bytes, bool ample = false) {
        return request(bytes, options_.timeout_ms, false, ample || may_wait());
    }
    Result<SlicePtr> acquire_waiting(size_t bytes, uint32_t timeout_ms) {
        return request(bytes, timeout_ms, true, false);
    }
    // Has the process's heaps give back their caches before it waits or fails.
    Result<SlicePtr> acquire_or_reclaim(size_t bytes, const client::Deadline& deadline);

    // One for each call of the API, however many slices that call asks for.
    client::Deadline deadline() const { return client::Deadline(options_.timeout_ms); }
    Interrupts interrupts() const { return Interrupts(client_->session); }

    bool requires_registration() const { return registration_ == PINMEM_REGISTER_REQUIRE; }
    void require_registration() { registration_ = PINMEM_REGISTER_REQUIRE; }
    bool may_wait() const { return options_.timeout_ms != 0; }
    bool inherited() const { return generation_ != client::fork_generation(); }
    const pinmem_acquire_options& options() const { return options_; }
    const Totals& totals() const { return totals_; }

private:
    friend class OwnedSlice;
    Result<SlicePtr> request(size_t bytes, uint32_t timeout_ms, bool may_queue, bool tentative);

    client::ClientRef client_;
    const pinmem_acquire_options options_;
    std::atomic<uint32_t> registration_;
    const uint64_t generation_ = client::fork_generation();
    Totals totals_;
};

// Whether giving memory back could cure a failed acquire.
inline bool is_shortage(int code) {
    return code == EDQUOT || code == ENOSPC || code == ENOMEM;
}

// Whether an acquire failed for want of a daemon. A timeout of the daemon's own has figures.
inline bool is_unanswered(const Error& error) {
    return error.code == ECONNREFUSED || (error.code == ETIMEDOUT && error.figures.requested == 0);
}

// The driver took a slice only in pieces, and none of them can hold the block.
Error refuse_across_seams(size_t bytes);

}  // namespace pinmem::heap
