#include "libclient/preload/blocks.hpp"

#include <algorithm>

namespace pinmem::preload {

Blocks::Loose Blocks::make(const BlockInfo& info, Charges& charges) {
    Table one;
    return one.extract(one.try_emplace(0, info, charges).first);
}

void Blocks::put(const void* base, Loose block) noexcept {
    block.key() = reinterpret_cast<uintptr_t>(base);
    Loose stale;
    const std::scoped_lock lock(mutex_);
    auto place = table_.lower_bound(block.key());
    if (place != table_.end() && place->first == block.key()) stale = table_.extract(place++);
    table_.insert(place, std::move(block));
}

Blocks::Loose Blocks::take(const void* base, Kind kind) noexcept {
    const std::scoped_lock lock(mutex_);
    const auto found = table_.find(reinterpret_cast<uintptr_t>(base));
    if (found == table_.end() || found->second.info.kind != kind) return {};
    return table_.extract(found);
}

std::optional<BlockInfo> Blocks::overlapping(const void* base, size_t bytes) const noexcept {
    const auto begin = reinterpret_cast<uintptr_t>(base);
    const std::scoped_lock lock(mutex_);
    const auto past = table_.lower_bound(begin + std::min(bytes, UINTPTR_MAX - begin));
    if (past == table_.begin()) return std::nullopt;
    const auto& [start, block] = *std::prev(past);
    if (start + block.info.bytes <= begin) return std::nullopt;
    return block.info;
}

bool Blocks::empty() const noexcept {
    const std::scoped_lock lock(mutex_);
    return table_.empty();
}

void Blocks::drop(uintptr_t owner, const std::function<bool(uintptr_t base)>& gone) noexcept {
    Table ended;
    const std::scoped_lock lock(mutex_);
    for (auto next = table_.begin(); next != table_.end();) {
        const auto each = next++;
        if (each->second.info.owner == owner && gone(each->first))
            ended.insert(table_.extract(each));
    }
}

}  // namespace pinmem::preload
