// A fence: a counted reference to the question "is the device done?", and its answer once known.
//
// The first answer is kept, so a fence that guards many blocks asks the driver only until then,
// and a holder of a lock can read `outcome` without calling out.
#pragma once

#include <pinmem/fence.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <string>
#include <utility>

#include "common/result.hpp"

struct pinmem_fence {
public:
    explicit pinmem_fence(const pinmem_fence_options& options);
    pinmem_fence(const pinmem_fence&) = delete;
    pinmem_fence& operator=(const pinmem_fence&) = delete;
    ~pinmem_fence();

    void retain() { references_.fetch_add(1, std::memory_order_relaxed); }
    void release() {
        if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
    }

    // Each returns 0, -EAGAIN while it is pending, or its failure. None sets the last error.
    int outcome() const { return outcome_.load(std::memory_order_acquire); }
    int poll() noexcept { return ask(false); }
    int wait(uint32_t timeout_ms) noexcept;

    // For a fence that has failed.
    pinmem::Error failure() const;
    bool is_inherited_event() const;

private:
    int ask(bool block) noexcept;
    int ask_driver(bool block, std::string& detail) const;

    const pinmem_fence_options options_;
    const uint64_t generation_;
    std::atomic<size_t> references_{1};
    std::atomic<int> outcome_{-EAGAIN};
    std::mutex settling_;
    std::string detail_;  // the driver's words; fixed once there is an outcome
};

namespace pinmem::heap {

class FenceRef {
public:
    FenceRef() = default;
    explicit FenceRef(pinmem_fence* fence) : fence_(fence) {
        if (fence_ != nullptr) fence_->retain();
    }
    FenceRef(const FenceRef& other) : FenceRef(other.fence_) {}
    FenceRef(FenceRef&& other) noexcept : fence_(std::exchange(other.fence_, nullptr)) {}
    FenceRef& operator=(FenceRef other) noexcept {
        std::swap(fence_, other.fence_);
        return *this;
    }
    ~FenceRef() {
        if (fence_ != nullptr) fence_->release();
    }

    pinmem_fence* get() const { return fence_; }
    pinmem_fence* operator->() const { return fence_; }
    explicit operator bool() const { return fence_ != nullptr; }

private:
    pinmem_fence* fence_ = nullptr;
};

}  // namespace pinmem::heap
