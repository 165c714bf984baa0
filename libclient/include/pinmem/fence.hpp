// Fences for C++20. Include <pinmem/pinmem.hpp>; docs/heap.md is the reference.
#ifndef PINMEM_FENCE_HPP
#define PINMEM_FENCE_HPP

#include <pinmem/fence.h>

#include <cerrno>
#include <memory>
#include <pinmem/slice.hpp>
#include <type_traits>
#include <utility>

namespace pinmem {

namespace detail {

// For the C functions that fail with NULL and errno.
inline void* check_pointer(void* result) {
    if (result == nullptr) throw Exception(-errno);
    return result;
}

// For options within options, whose struct_size may be left out too.
template <typename Struct>
Struct sized_copy(const Struct* given) {
    return sized(given != nullptr ? *given : Struct{});
}

}  // namespace detail

// What takes a fence keeps its own reference, so a temporary will do. An empty one is complete.
class Fence {
public:
    Fence() = default;
    explicit Fence(const pinmem_fence_options& options) {
        const auto given = detail::sized(options);
        pinmem_fence* fence = nullptr;
        detail::check(pinmem_fence_create(&given, &fence));
        handle_.reset(fence);
    }

    // A recorded event, which must outlive the fence's last use, unless `destroy` is given: that
    // is called with the event when nothing refers to the fence any more.
    static Fence cuda(void* event, void (*destroy)(void* event) = nullptr) {
        return of_event(PINMEM_DRIVER_CUDA, event, destroy);
    }
    static Fence hip(void* event, void (*destroy)(void* event) = nullptr) {
        return of_event(PINMEM_DRIVER_HIP, event, destroy);
    }

    // Complete once `done` returns true, and failed if it throws. Any thread may call it.
    template <typename Done>
    static Fence when(Done done) {
        static_assert(std::is_invocable_r_v<bool, Done&>);
        auto owned = std::make_unique<Done>(std::move(done));
        pinmem_fence_options options{};
        options.query = [](void* user) { return (*static_cast<Done*>(user))() ? 0 : -EAGAIN; };
        options.destroy = [](void* user) { delete static_cast<Done*>(user); };
        options.user = owned.get();
        Fence fence(options);
        [[maybe_unused]] const Done* now_the_fences = owned.release();
        return fence;
    }

    pinmem_fence* get() const noexcept { return handle_.get(); }

    // Both throw if the fence has failed.
    bool done() const {
        const int result = pinmem_fence_query(get());
        if (result != -EAGAIN) detail::check(result);
        return result == 0;
    }
    void wait(uint32_t timeout_ms = PINMEM_WAIT_FOREVER) const {
        detail::check(pinmem_fence_wait(get(), timeout_ms));
    }

private:
    // Designated initializers would give every user of this header warnings under GCC's -Wextra.
    static Fence of_event(uint32_t driver, void* event, void (*destroy)(void*)) {
        pinmem_fence_options options{};
        options.driver = driver;
        options.event = options.user = event;
        options.destroy = destroy;
        return Fence(options);
    }

    detail::Handle<pinmem_fence, pinmem_fence_release> handle_;
};

}  // namespace pinmem

#endif
