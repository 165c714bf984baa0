// The address range of one slice.
//
// Until `hand_over`, no caller has a handle for it, so a forked child unmaps it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/result.hpp"
#include "libclient/src/session/fork_gate.hpp"

namespace pinmem::client {

size_t system_page_size();

// RLIMIT_MEMLOCK in bytes, and as "ulimit -l is 8 MiB".
uint64_t lock_limit();
std::string describe_lock_limit();

class Mapping final : ParentOnly {
public:
    Mapping() = default;
    ~Mapping() override { reset(); }

    // One of these three comes first. `map_whole` leaves the address to the kernel, which aligns
    // hugetlb files by itself.
    Status map_whole(const ForkGate& gate, int fd, size_t bytes, bool writable);
    Status map_anonymous(const ForkGate& gate, size_t bytes);
    Status reserve(const ForkGate& gate, size_t bytes, size_t alignment);

    // For a reserved range.
    Status map_part(int fd, size_t offset, size_t bytes, bool writable);
    // The same for whole, aligned kPageTableSpans of hugetlb, whose page tables can be shared.
    Status map_spans(int fd, size_t offset, size_t bytes, bool writable);
    void trim_reservation();

    void keep_from_core_dumps();
    Status hand_over(bool keep_from_children);
    void reset() noexcept;

    // Maps the same pages again from another fd, read-only. Other threads may be reading them.
    Status replace_part(int fd, size_t offset, size_t bytes);
    Status protect(bool writable);
    // While a driver has the range, `reset` lets go of the memory but not of the addresses: the
    // driver would take a later mapping there for the old pages.
    void keep_addresses(bool keep) { keeps_addresses_ = keep; }

    bool kept_from_children() const { return kept_from_children_; }
    std::byte* data() const { return used_.data(); }
    size_t size() const { return used_.size(); }

private:
    Status map_new(const ForkGate& gate, size_t bytes, int protection, int flags, int fd);
    void let_go() noexcept;
    void drop_in_child() noexcept override;

    std::span<std::byte> whole_;  // with the slack that aligning left over
    std::span<std::byte> used_;
    bool handed_over_ = false;
    bool kept_from_children_ = false;
    bool keeps_addresses_ = false;
    uint64_t generation_ = 0;
};

}  // namespace pinmem::client
