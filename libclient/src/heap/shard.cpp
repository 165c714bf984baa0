#include "libclient/src/heap/shard.hpp"

#include <algorithm>
#include <bit>

namespace pinmem::heap {

size_t Shard::take_spare(unsigned size_class, std::span<Block> blocks) {
    const std::lock_guard lock(mutex_);
    return take_listed(size_class, blocks);
}

size_t Shard::take(unsigned size_class, std::span<Block> blocks, Reach reach) {
    const std::lock_guard lock(mutex_);
    if (listed_[size_class] == nullptr) {
        const size_t bytes = blocks_in_span(size_class) * class_bytes(size_class);
        Span* span = pages_.take(size_class, bytes, kPage, reach).span;
        if (span == nullptr) return 0;
        span->shard = this;
        span->spare = span->blocks;
        unsigned left = span->blocks;
        for (uint64_t& word : span->spare_bits) {
            word = left >= 64 ? UINT64_MAX : (uint64_t{1} << left) - 1;
            left -= std::min(left, 64U);
        }
        list(*span);
    }
    return take_listed(size_class, blocks);
}

size_t Shard::take_listed(unsigned size_class, std::span<Block> blocks) {
    size_t taken = 0;
    while (taken < blocks.size() && listed_[size_class] != nullptr) {
        Span& span = *listed_[size_class];
        const uintptr_t base = span.base.load(std::memory_order_relaxed);
        for (size_t word = 0; span.spare != 0 && taken < blocks.size(); ++word) {
            uint64_t& bits = span.spare_bits[word];
            for (; bits != 0 && taken < blocks.size(); bits &= bits - 1) {
                const size_t index = word * 64 + std::countr_zero(bits);
                blocks[taken++] = {base + index * span.block_bytes, &span.live[index]};
                --span.spare;
            }
        }
        if (span.spare == 0) unlist(span);
    }
    out_bytes_.store(out_bytes() + taken * class_bytes(size_class), std::memory_order_relaxed);
    return taken;
}

void Shard::give_back(PageStore& pages, std::span<Block> blocks) {
    while (!blocks.empty()) {
        Shard& shard = *pages.find(blocks.front().address)->shard;
        const std::lock_guard lock(shard.mutex_);
        size_t others = 0;
        for (const Block& block : blocks) {
            Span& span = *pages.find(block.address);
            if (span.shard == &shard) {
                shard.put(span, block);
            } else {
                blocks[others++] = block;
            }
        }
        blocks = blocks.first(others);
    }
}

void Shard::put(Span& span, const Block& block) {
    const auto index = static_cast<size_t>(block.live - span.live.data());
    span.spare_bits[index / 64] |= uint64_t{1} << (index % 64);
    out_bytes_.store(out_bytes() - span.block_bytes, std::memory_order_relaxed);
    if (span.spare++ == 0) list(span);
    if (span.spare == span.blocks) {
        unlist(span);
        pages_.give_back(span);
    }
}

void Shard::list(Span& span) {
    Span*& head = listed_[span.size_class];
    span.previous = nullptr;
    span.next = head;
    if (head != nullptr) head->previous = &span;
    head = &span;
}

void Shard::unlist(Span& span) {
    (span.previous != nullptr ? span.previous->next : listed_[span.size_class]) = span.next;
    if (span.next != nullptr) span.next->previous = span.previous;
}

}  // namespace pinmem::heap
