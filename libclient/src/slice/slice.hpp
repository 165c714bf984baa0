// The C API's slice: a mapping, what the daemon said of it, and its registration.
//
// Only the registration and the publication change once the caller has it. In a forked child the
// registration is the parent's, so it is neither reported nor undone.
#pragma once

#include <pinmem/slice.h>

#include <forward_list>
#include <mutex>
#include <string>
#include <vector>

#include "libclient/src/slice/assembly.hpp"
#include "libclient/src/slice/client.hpp"
#include "libclient/src/slice/registration.hpp"

struct pinmem_slice {
    explicit pinmem_slice(pinmem_client* owner) : client(owner) {}
    pinmem_slice(const pinmem_slice&) = delete;
    pinmem_slice& operator=(const pinmem_slice&) = delete;
    ~pinmem_slice();

    bool inherited() const { return generation != pinmem::client::fork_generation(); }
    // Whether the info has this PINMEM_SLICE_* flag.
    bool has(uint32_t flag) const;
    // Never null, which memcpy and its like forbid even for no bytes.
    std::byte* data() const;
    pinmem_slice_info describe() const;
    // With `required` it starts a driver if it must. Without, no driver is not an error.
    pinmem::Status register_now(bool required);
    // None unless it is registered in this process.
    std::span<const pinmem::gpu::Piece> registrations() const;

    pinmem::client::ClientRef client;
    pinmem::client::Mapping mapping;
    uint64_t generation = pinmem::client::fork_generation();
    int device = 0;  // where a required registration starts the driver
    std::string name;
    std::vector<pinmem_range> extents;
    std::unique_ptr<pinmem::client::Registration> registration =
        std::make_unique<pinmem::client::Registration>(*this);

    mutable std::mutex mutex;  // for the rest; taken only inside the fork gate
    pinmem_slice_info info{};
    std::forward_list<std::string> texts;  // all that `info` has ever pointed to

    // A copy of `text` that lives as long as the slice.
    const char* keep(std::string_view text);
};

namespace pinmem::client {

// Its owner ends a slice with `release`. Just destroying it leaves it registered.
using SliceHandle = std::unique_ptr<pinmem_slice>;

// Without `may_queue` a shortage is refused at once, and the timeout is only for an absent daemon.
Result<SliceHandle> acquire(pinmem_client& client, size_t bytes,
                            const pinmem_acquire_options& options, bool may_queue = true);
// The slice is gone also if that fails.
Status release(SliceHandle slice);

// The slice of this process that has the byte at `address`, or null. Safe on any thread, but the
// caller must know that nobody releases that slice meanwhile.
pinmem_slice* find_slice(const void* address);

// For a fork handler in the child: makes the addresses of the slices that were kept from it
// inaccessible for good, where they would otherwise be free for other mappings.
void block_kept_addresses();

// While it is set, this thread's releases only unmap, and the daemon learns of them as of an exit.
// So a child can drop what its parent still has without connecting, or waiting for an answer.
void set_silent_releases(bool silent);

// The rest is for this folder.

// Asks for a grant, and has `assembly` map it. On failure no new lease is left.
Status receive_grant(Session& session, Request& request, Assembly& assembly);
// The same for a new slice.
Status receive_slice(pinmem_slice& slice, Request& request, uint64_t least_bytes);

// Maps a named slice anew from writable fds, in place and still read-only, so that
// Mapping::protect can make it writable. Fails unless the caller may write to it.
Status reopen_writable(pinmem_slice& slice);

// Fills `slice` from the client's fallback. `node` is -1, or the only node to use.
Status map_fallback(pinmem_slice& slice, size_t bytes, int node);

// Registers a mapped slice and gives it to the caller, or else releases it.
Result<SliceHandle> hand_over(SliceHandle slice, uint32_t registration, uint32_t flags);

// The PINMEM_SLICE_* flags for those of a Grant or a NameInfo.
uint32_t slice_flags(uint32_t wire_flags);

}  // namespace pinmem::client
