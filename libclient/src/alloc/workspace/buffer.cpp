#include "libclient/src/alloc/workspace/buffer.hpp"

#include <algorithm>

#include "common/size.hpp"

namespace pinmem::workspace {

void* Buffer::bump(size_t bytes, size_t alignment) {
    for (size_t index = at_.slice; index < pieces_.size(); ++index) {
        const Piece& piece = pieces_[index];
        const uintptr_t base = piece.slice->base();
        const size_t offset = index == at_.slice ? at_.offset : 0;
        const uintptr_t start = piece.slice->place(base + offset, bytes, alignment);
        if (start == 0 || start + bytes > base + piece.usable) continue;
        at_.slice = index;
        at_.offset = start + bytes - base;
        return reinterpret_cast<void*>(start);
    }
    return nullptr;
}

Status Buffer::add_slice(Result<heap::SlicePtr> slice, size_t asked, size_t most_usable) {
    if (!slice) return slice.error();
    const size_t usable = std::min((*slice)->size(), most_usable);
    pieces_.push_back({std::move(*slice), asked, usable});
    return {};
}

void Buffer::drop_unused_slices(bool all) {
    const size_t kept = at_.slice + (all && at_.offset == 0 ? 0 : 1);
    while (pieces_.size() > kept) pieces_.pop_back();
}

uint64_t Buffer::capacity() const {
    uint64_t sum = 0;
    for (const Piece& piece : pieces_) sum += piece.usable;
    return sum;
}

uint64_t Buffer::capacity_in_use() const {
    uint64_t sum = 0;
    for (size_t i = 0; i < at_.slice + (at_.offset != 0 ? 1 : 0); ++i) sum += pieces_[i].usable;
    return sum;
}

Result<void*> Buffer::allocate_from(pinmem_heap& heap, size_t bytes, size_t alignment) {
    heap_blocks_.reserve(std::bit_ceil(heap_blocks_.size() + 1));
    Result<void*> block = heap.allocate({bytes, alignment});
    if (block) heap_blocks_.push_back(*block);
    at_.heap_blocks = heap_blocks_.size();
    return block;
}

Status Buffer::poll_fences(heap::Interrupts interrupts) const {
    if (!interrupts.possible()) return {};
    const auto round_ms = static_cast<uint32_t>(client::kInterruptPeriod.count());
    for (const heap::FenceRef& fence : fences_) {
        while (fence->wait(round_ms) == -EAGAIN) {
            if (Status status = interrupts.check("a fence"); !status) return status;
        }
    }
    return {};
}

pinmem_fence* Buffer::await_fences(pinmem_heap* heap) {
    pinmem_fence* failed = nullptr;
    for (const heap::FenceRef& fence : fences_) {
        if (fence->wait(PINMEM_WAIT_FOREVER) != 0) failed = fence.get();
    }
    if (failed != nullptr) return failed;
    fences_.clear();
    free_heap_blocks(heap, nullptr);
    return nullptr;
}

// Releasing is safe even if a device is still at work: no page of a slice is handed out again
// while anything pins it.
void Buffer::abandon(pinmem_heap* heap, pinmem_fence* failed) {
    at_ = {};
    free_heap_blocks(heap, failed);
    pieces_.clear();
    fences_.clear();
}

void Buffer::free_heap_blocks(pinmem_heap* heap, pinmem_fence* fence) {
    for (; heap_blocks_.size() > at_.heap_blocks; heap_blocks_.pop_back()) {
        const auto block = reinterpret_cast<uintptr_t>(heap_blocks_.back());
        client::quietly([&] { return heap->free(block, fence); });
    }
}

bool Buffer::keep_if_sized(uint64_t size) {
    drop_unused_slices(false);
    if (pieces_.empty()) return size == 0;
    const Piece& first = pieces_.front();
    if (first.usable >= size && first.asked <= round_up(size, 2 * kMiB)) return true;
    pieces_.clear();
    return size == 0;
}

// An unregistered slice still works, only more slowly, and the statistics show it.
void Buffer::register_if_active() {
    for (const Piece& piece : pieces_) piece.slice->register_if_wanted();
}

}  // namespace pinmem::workspace
