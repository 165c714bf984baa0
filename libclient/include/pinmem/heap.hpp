// The heap for C++20, with a memory resource and an allocator for the standard containers. Include
// <pinmem/pinmem.hpp>; docs/heap.md is the reference.
#ifndef PINMEM_HEAP_HPP
#define PINMEM_HEAP_HPP

#include <pinmem/heap.h>

#include <cstdint>
#include <memory_resource>
#include <new>
#include <pinmem/fence.hpp>
#include <pinmem/slice.hpp>
#include <stdexcept>
#include <type_traits>

namespace pinmem {

// What allocators and memory resources throw, since containers' callers expect a std::bad_alloc.
class BadAlloc : public std::bad_alloc {
public:
    const char* what() const noexcept override { return text_.what(); }
    std::error_code code() const noexcept { return {code_, std::generic_category()}; }

private:
    int code_ = errno;
    std::runtime_error text_{pinmem_last_error()};
};

namespace detail {

inline void* or_bad_alloc(void* block) {
    if (block == nullptr) throw BadAlloc();
    return block;
}

}  // namespace detail

class Heap {
public:
    explicit Heap(const Client& client, const pinmem_heap_options& options = {}) {
        auto given = detail::sized(options);
        const auto acquire = detail::sized_copy(options.acquire);
        given.acquire = &acquire;
        pinmem_heap* heap = nullptr;
        detail::check(pinmem_heap_create(client.get(), &given, &heap));
        handle_.reset(heap);
    }

    pinmem_heap* get() const noexcept { return handle_.get(); }

    [[nodiscard]] void* allocate(size_t bytes, size_t alignment = 1) const {
        return detail::check_pointer(pinmem_heap_alloc_aligned(get(), bytes, alignment));
    }
    [[nodiscard]] void* allocate_zeroed(size_t count, size_t size = 1) const {
        return detail::check_pointer(pinmem_heap_calloc(get(), count, size));
    }
    [[nodiscard]] void* reallocate(void* block, size_t bytes) const {
        return detail::check_pointer(pinmem_heap_realloc(get(), block, bytes));
    }
    void free(void* block) const noexcept { pinmem_heap_free(get(), block); }
    void free_after(void* block, const Fence& fence) const {
        detail::check(pinmem_heap_free_after(get(), block, fence.get()));
    }
    size_t usable_size(const void* block) const noexcept {
        return pinmem_heap_usable_size(get(), block);
    }

    void trim() const { detail::check(pinmem_heap_trim(get())); }
    void register_now() const { detail::check(pinmem_heap_register(get())); }
    void register_if_active() const { detail::check(pinmem_heap_register_if_active(get())); }
    pinmem_heap_stats stats() const {
        auto result = detail::sized<pinmem_heap_stats>();
        detail::check(pinmem_heap_get_stats(get(), &result));
        return result;
    }

private:
    detail::Handle<pinmem_heap, pinmem_heap_destroy> handle_;
};

// The heap must outlive it, but the Heap object may move.
class HeapResource final : public std::pmr::memory_resource {
public:
    explicit HeapResource(const Heap& heap) noexcept : heap_(heap.get()) {}
    explicit HeapResource(const Heap&&) = delete;

private:
    void* do_allocate(size_t bytes, size_t alignment) override {
        return detail::or_bad_alloc(pinmem_heap_alloc_aligned(heap_, bytes, alignment));
    }
    void do_deallocate(void* block, size_t, size_t) override { pinmem_heap_free(heap_, block); }
    // By identity, as the standard's resources do, which also works without RTTI.
    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    pinmem_heap* heap_;
};

// The same holds for this. It travels with a container's contents.
template <typename T>
class Allocator {
public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    Allocator(const Heap& heap) noexcept : heap_(heap.get()) {}
    Allocator(const Heap&&) = delete;
    template <typename Other>
    Allocator(const Allocator<Other>& other) noexcept : heap_(other.heap()) {}

    pinmem_heap* heap() const noexcept { return heap_; }

    [[nodiscard]] T* allocate(size_t count) const {
        constexpr size_t kSize = sizeof(T);  // NOLINT(bugprone-sizeof-expression)
        if (count > SIZE_MAX / kSize) throw std::bad_array_new_length();
        return static_cast<T*>(
            detail::or_bad_alloc(pinmem_heap_alloc_aligned(heap_, count * kSize, alignof(T))));
    }
    void deallocate(T* block, size_t) const noexcept { pinmem_heap_free(heap_, block); }

    template <typename Other>
    bool operator==(const Allocator<Other>& other) const noexcept {
        return heap_ == other.heap();
    }

private:
    pinmem_heap* heap_;
};

}  // namespace pinmem

#endif
