// The C entry points of <pinmem/heap.h>.
#include <cstring>

#include "libclient/src/checks.hpp"
#include "libclient/src/heap/heap.hpp"

using namespace pinmem;
using namespace pinmem::heap;

namespace {

uintptr_t address_of(const void* block) {
    return reinterpret_cast<uintptr_t>(block);
}

int check_options(const pinmem_heap_options& options) {
    if (const int code = check_no_flags("pinmem_heap_options", options.flags | options.reserved)) {
        return code;
    }
    if (options.alignment != 0) {
        if (const int code = check_alignment(options.alignment)) return code;
    }
    if (options.max_bytes != 0 && options.initial_bytes > options.max_bytes) {
        return refuse(EINVAL, "a heap's initial size, ", format_size(options.initial_bytes),
                      ", is over its maximum, ", format_size(options.max_bytes));
    }
    return check_size(std::max(options.initial_bytes, options.slice_bytes));
}

// These two are out of line so that the fast paths need no stack frame.
[[gnu::noinline]] void* allocate_slowly(pinmem_heap* heap, size_t bytes, size_t alignment,
                                        bool zeroed) noexcept {
    return guard_pointer([&](void*& block) {
        if (heap == nullptr) return refuse_null("an allocation");
        if (const int code = check_alignment(alignment)) return code;
        return heap->allocate({bytes, alignment, zeroed}, block);
    });
}

[[gnu::noinline]] int free_slowly(pinmem_heap* heap, void* block, pinmem_fence* fence) noexcept {
    if (block == nullptr) return 0;
    return guarded([&] {
        return heap != nullptr ? heap->free(address_of(block), fence) : refuse_null("a free");
    });
}

}  // namespace

int pinmem_heap_create(pinmem_client* client, const pinmem_heap_options* options,
                       pinmem_heap** heap) {
    return guarded([&] {
        if (client == nullptr || heap == nullptr) return refuse_null("pinmem_heap_create");
        pinmem_heap_options settings{};
        pinmem_acquire_options acquire{};
        if (const int code = read_into(options, settings)) return code;
        if (const int code = check_options(settings)) return code;
        if (const int code = SliceSource::read(settings.acquire, acquire)) return code;
        auto made = std::make_unique<pinmem_heap>(client, settings, acquire);
        if (const int code = made->start(settings.initial_bytes)) return code;
        *heap = made.release();
        return 0;
    });
}

void pinmem_heap_destroy(pinmem_heap* heap) {
    if (heap != nullptr && heap->inherited()) {
        heap->release_inherited();
    } else {
        delete heap;
    }
}

void* pinmem_heap_alloc(pinmem_heap* heap, size_t bytes) {
    if (heap != nullptr) [[likely]] {
        if (void* block = heap->try_allocate(bytes)) [[likely]]
            return block;
    }
    return allocate_slowly(heap, bytes, 1, false);
}

void* pinmem_heap_alloc_aligned(pinmem_heap* heap, size_t bytes, size_t alignment) {
    if (heap != nullptr && std::has_single_bit(alignment) && alignment <= kPage) [[likely]] {
        if (void* block = heap->try_allocate(bytes, alignment - 1)) [[likely]]
            return block;
    }
    return allocate_slowly(heap, bytes, alignment, false);
}

void* pinmem_heap_calloc(pinmem_heap* heap, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) {
        return guard_pointer([&](void*&) {
            return refuse(ENOMEM, count, " elements of ", size, " bytes overflow a size_t");
        });
    }
    if (heap != nullptr) {
        if (void* block = heap->try_allocate(bytes)) return std::memset(block, 0, bytes);
    }
    return allocate_slowly(heap, bytes, 1, true);
}

void* pinmem_heap_realloc(pinmem_heap* heap, void* block, size_t bytes) {
    if (heap == nullptr || block == nullptr) return pinmem_heap_alloc(heap, bytes);
    return guard_pointer(
        [&](void*& result) { return heap->reallocate(address_of(block), bytes, result); });
}

void pinmem_heap_free(pinmem_heap* heap, void* block) {
    if (heap != nullptr && heap->try_free(address_of(block))) [[likely]]
        return;
    free_slowly(heap, block, nullptr);
}

int pinmem_heap_free_after(pinmem_heap* heap, void* block, pinmem_fence* fence) {
    return free_slowly(heap, block, fence);
}

size_t pinmem_heap_usable_size(const pinmem_heap* heap, const void* block) {
    const Span* span = heap != nullptr ? heap->live_span(address_of(block)) : nullptr;
    return span != nullptr ? span->usable() : 0;
}

const pinmem_slice* pinmem_heap_slice_of(const pinmem_heap* heap, const void* block) {
    const Span* span = heap != nullptr ? heap->live_span(address_of(block)) : nullptr;
    return span != nullptr ? span->run->region->slice : nullptr;
}

int pinmem_heap_trim(pinmem_heap* heap) {
    return guarded(
        [&] { return heap != nullptr ? heap->trim() : refuse_null("pinmem_heap_trim"); });
}

int pinmem_heap_register(pinmem_heap* heap) {
    return guarded([&] {
        return heap != nullptr ? heap->register_slices(true) : refuse_null("pinmem_heap_register");
    });
}

int pinmem_heap_register_if_active(pinmem_heap* heap) {
    return guarded([&] {
        return heap != nullptr ? heap->register_slices(false)
                               : refuse_null("pinmem_heap_register_if_active");
    });
}

int pinmem_heap_get_stats(pinmem_heap* heap, pinmem_heap_stats* stats) {
    return guarded([&] {
        if (heap == nullptr || stats == nullptr) return refuse_null("pinmem_heap_get_stats");
        return heap->inherited() ? refuse_inherited_heap() : write_out(stats, heap->stats());
    });
}
