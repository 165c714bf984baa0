#include "libclient/src/slice/slice.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <map>

namespace pinmem::client {
namespace {

// The slices that callers have, by their first address.
using SliceIndex = std::map<const std::byte*, pinmem_slice*>;

thread_local bool silent_releases = false;

std::mutex index_mutex;  // taken only inside the fork gate

SliceIndex& raw_slice_index() {
    // Never destroyed, since slices may be released at exit, and made without allocating.
    alignas(SliceIndex) static std::array<std::byte, sizeof(SliceIndex)> storage;
    static SliceIndex& index = *new (storage.data()) SliceIndex;
    return index;
}

// Needs the mutex.
SliceIndex& slice_index() {
    SliceIndex& index = raw_slice_index();
    static uint64_t seen = 0;
    if (std::exchange(seen, fork_generation()) != fork_generation()) {
        std::erase_if(index,
                      [](const auto& each) { return each.second->mapping.kept_from_children(); });
    }
    return index;
}

template <typename Use>
auto with_index(Use use) {
    const ForkGate gate;
    const std::scoped_lock lock(index_mutex);
    return use(slice_index());
}

}  // namespace

pinmem_slice* find_slice(const void* address) {
    const auto* byte = static_cast<const std::byte*>(address);
    return with_index([byte](const SliceIndex& slices) -> pinmem_slice* {
        const auto after = slices.upper_bound(byte);
        if (after == slices.begin()) return nullptr;
        const auto& [base, slice] = *std::prev(after);
        return std::less<>()(byte, base + slice->mapping.size()) ? slice : nullptr;
    });
}

void block_kept_addresses() {
    for (const auto& [base, slice] : raw_slice_index()) {
        const Mapping& mapping = slice->mapping;
        if (!mapping.kept_from_children()) continue;
        std::ignore =
            ::mmap(mapping.data(), mapping.size(), PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    }
}

void set_silent_releases(bool silent) {
    silent_releases = silent;
}

Result<SliceHandle> hand_over(SliceHandle slice, uint32_t registration, uint32_t flags) {
    const bool wanted = registration != PINMEM_REGISTER_OFF;
    const bool required = registration == PINMEM_REGISTER_REQUIRE;
    const bool background = (flags & PINMEM_BACKGROUND) != 0;
    SliceIndex entry;  // allocated now, so that nothing throws once it is registered
    if (slice->mapping.size() > 0) entry.emplace(slice->mapping.data(), slice.get());

    Status status = wanted && !background ? slice->registration->run(required) : Status();
    if (status) status = slice->mapping.hand_over((flags & PINMEM_DONTFORK) != 0);
    if (status && wanted && background) status = slice->registration->run_in_background(required);
    if (!status) {
        static_cast<void>(release(std::move(slice)));  // the first error is the one to report
        return status.error();
    }
    with_index([&](SliceIndex& slices) { slices.merge(entry); });
    return slice;
}

Status release(SliceHandle slice) {
    // Before it is unmapped, since its addresses may then be another slice's.
    with_index([&](SliceIndex& slices) {
        const auto found = slices.find(slice->mapping.data());
        if (found != slices.end() && found->second == slice.get()) slices.erase(found);
    });
    Status status = slice->inherited() ? Status() : slice->registration->undo();
    const bool never_had_it = slice->inherited() && slice->mapping.kept_from_children();
    slice->mapping.reset();
    if (slice->info.id != 0 && !never_had_it && !silent_releases)
        slice->client->session.release(slice->info.id);
    return status;
}

}  // namespace pinmem::client

pinmem_slice::~pinmem_slice() {
    // The fork may have caught it halfway through a change, and its thread is not here.
    if (inherited()) std::ignore = registration.release();
}

bool pinmem_slice::has(uint32_t flag) const {
    const pinmem::client::ForkGate gate;
    const std::scoped_lock lock(mutex);
    return (info.flags & flag) != 0;
}

std::byte* pinmem_slice::data() const {
    alignas(64) static std::byte nothing;
    return mapping.size() > 0 ? mapping.data() : &nothing;
}

pinmem_slice_info pinmem_slice::describe() const {
    constexpr uint32_t kOutcomes = PINMEM_SLICE_REGISTERED | PINMEM_SLICE_REGISTER_FAILED;
    // Before the info, so that a registration that ends just now shows in one or the other.
    const bool registering = !inherited() && registration->in_background();
    const pinmem::client::ForkGate gate;
    const std::scoped_lock lock(mutex);
    pinmem_slice_info current = info;
    if (registering && (current.flags & kOutcomes) == 0) current.flags |= PINMEM_SLICE_REGISTERING;
    current.size = mapping.size();
    current.extent_count = static_cast<uint32_t>(extents.size());
    current.name = name.empty() ? nullptr : name.c_str();
    if (inherited()) {
        current.flags &= ~(kOutcomes | PINMEM_SLICE_CREATED);
        current.flags |= PINMEM_SLICE_INHERITED;
        current.driver = PINMEM_DRIVER_AUTO;
        current.registration_count = 0;
        current.registration_error = nullptr;
    }
    return current;
}

pinmem::Status pinmem_slice::register_now(bool required) {
    if (!inherited()) return registration->run(required);
    if (!required || mapping.size() == 0) return {};
    return pinmem::fail(EPERM, "a slice that was inherited through fork cannot be registered ",
                        "(acquire or open one in this process)");
}

std::span<const pinmem::gpu::Piece> pinmem_slice::registrations() const {
    if (inherited() || !has(PINMEM_SLICE_REGISTERED)) return {};
    return registration->pieces();
}

const char* pinmem_slice::keep(std::string_view text) {
    const auto found = std::ranges::find(texts, text);
    return (found != texts.end() ? *found : texts.emplace_front(text)).c_str();
}
