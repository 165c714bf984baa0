// The memory of one cycle: its first slice, what spilled, and the fences that guard them.
//
// A position is all that a scope has to remember. Rewinding to one only moves it; nothing beyond
// it is reused or given back until `await_fences` has seen the fences complete.
#pragma once

#include <vector>

#include "libclient/src/alloc/heap/heap.hpp"
#include "libclient/src/alloc/slice_source.hpp"

namespace pinmem::workspace {

class Buffer {
public:
    struct Position {
        size_t slice = 0;
        size_t offset = 0;
        size_t heap_blocks = 0;
    };

    // Null if it does not fit the slices that are there.
    void* bump(size_t bytes, size_t alignment);
    bool in_first_slice() const { return at_.slice == 0; }

    // Appends a slice of which at most `most_usable` bytes may be used.
    Status add_slice(Result<heap::SlicePtr> slice, size_t asked, size_t most_usable);
    // Releases the slices beyond the position, and the one at it if that is empty and `all`.
    void drop_unused_slices(bool all);
    uint64_t capacity() const;
    uint64_t capacity_in_use() const;

    Result<void*> allocate_from(pinmem_heap& heap, size_t bytes, size_t alignment);

    Position position() const { return at_; }
    void rewind(Position to) { at_ = to; }
    void guard_with(pinmem_fence* fence) { fences_.emplace_back(fence); }
    bool guarded() const { return !fences_.empty(); }
    // Does the waiting for `await_fences`, if the client can interrupt it.
    Status poll_fences(heap::Interrupts interrupts) const;
    // Waits for the fences and frees the heap blocks beyond the position. If a fence has failed,
    // it returns that one, and the buffer stays guarded until it is abandoned.
    pinmem_fence* await_fences(pinmem_heap* heap);
    void abandon(pinmem_heap* heap, pinmem_fence* failed);

    // Between cycles: keeps the first slice alone, and only if it suits. True if it did.
    bool keep_if_sized(uint64_t size);
    void register_if_active();

private:
    struct Piece {
        heap::SlicePtr slice;
        size_t asked;
        size_t usable;
    };

    void free_heap_blocks(pinmem_heap* heap, pinmem_fence* fence);

    std::vector<Piece> pieces_;
    std::vector<void*> heap_blocks_;
    std::vector<heap::FenceRef> fences_;
    Position at_;
};

}  // namespace pinmem::workspace
