#include "libclient/src/slice/mapping.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <tuple>

#include "common/size.hpp"

namespace pinmem::client {
namespace {

constexpr int kResident = MAP_SHARED | MAP_POPULATE;
constexpr int kAddressesOnly = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

int protection_for(bool writable) {
    return writable ? PROT_READ | PROT_WRITE : PROT_READ;
}

Error cannot_map(int code, size_t bytes) {
    Error error = kernel_error(code, "cannot map ", format_size(bytes));
    if (code == ENOMEM) error.message += " (check ulimit -v and the sysctl vm.max_map_count)";
    if (code == EAGAIN) {
        error.figures = {.requested = bytes, .limit = lock_limit()};
        error.message += concat("; after mlockall(MCL_FUTURE) every mapping counts as locked, and ",
                                describe_lock_limit(), " (raise it, or leave out MCL_FUTURE)");
    }
    return error;
}

// This thread's, or -1.
long page_faults() {
    rusage usage{};
    return ::getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_minflt : -1;
}

void unmap(std::span<std::byte> range) {
    if (!range.empty()) ::munmap(range.data(), range.size());
}

}  // namespace

size_t system_page_size() {
    return static_cast<size_t>(::getpagesize());
}

uint64_t lock_limit() {
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur;
}

std::string describe_lock_limit() {
    const uint64_t limit = lock_limit();
    return concat("ulimit -l is ", limit == RLIM_INFINITY ? "unlimited" : format_size(limit));
}

Status Mapping::map_new(const ForkGate& gate, size_t bytes, int protection, int flags, int fd) {
    void* base = ::mmap(nullptr, bytes, protection, flags, fd, 0);
    if (base == MAP_FAILED) return cannot_map(errno, bytes);
    used_ = whole_ = {static_cast<std::byte*>(base), bytes};
    enlist(gate);
    return {};
}

Status Mapping::map_whole(const ForkGate& gate, int fd, size_t bytes, bool writable) {
    return map_new(gate, bytes, protection_for(writable), kResident, fd);
}

Status Mapping::map_anonymous(const ForkGate& gate, size_t bytes) {
    // Shared, so that a fork treats it like any other slice.
    return map_new(gate, bytes, protection_for(true), MAP_SHARED | MAP_ANONYMOUS, -1);
}

Status Mapping::reserve(const ForkGate& gate, size_t bytes, size_t alignment) {
    Status status =
        map_new(gate, bytes + alignment - system_page_size(), PROT_NONE, kAddressesOnly, -1);
    if (!status) return status;
    const auto address = reinterpret_cast<uintptr_t>(whole_.data());
    used_ = whole_.subspan(round_up(address, alignment) - address, bytes);
    return {};
}

Status Mapping::map_part(int fd, size_t offset, size_t bytes, bool writable) {
    if (::mmap(data() + offset, bytes, protection_for(writable), kResident | MAP_FIXED, fd, 0) ==
        MAP_FAILED) {
        return cannot_map(errno, bytes);
    }
    return {};
}

Status Mapping::map_spans(int fd, size_t offset, size_t bytes, bool writable) {
    std::byte* const start = data() + offset;
    if (::mmap(start, bytes, protection_for(writable), MAP_SHARED | MAP_FIXED, fd, 0) ==
        MAP_FAILED) {
        return cannot_map(errno, bytes);
    }
    const size_t page = system_page_size();
    for (std::byte* span = start; span < start + bytes; span += kPageTableSpan) {
        // The first fault attaches the daemon's table, if the kernel will. Then there is no second.
        if (::madvise(span, page, MADV_POPULATE_READ) < 0)
            return map_part(fd, offset, bytes, writable);
        const long before = page_faults();
        ::madvise(span + kPageTableSpan - page, page, MADV_POPULATE_READ);
        if (before < 0 || page_faults() != before)
            ::madvise(span, kPageTableSpan, MADV_POPULATE_READ);
    }
    return {};
}

void Mapping::trim_reservation() {
    const auto head = static_cast<size_t>(used_.data() - whole_.data());
    unmap(whole_.first(head));
    unmap(whole_.subspan(head + used_.size()));
    whole_ = used_;
}

void Mapping::keep_from_core_dumps() {
    ::madvise(whole_.data(), whole_.size(), MADV_DONTDUMP);
}

Status Mapping::hand_over(bool keep_from_children) {
    if (whole_.empty()) return {};
    const ForkGate gate;
    if (keep_from_children && ::madvise(whole_.data(), whole_.size(), MADV_DONTFORK) < 0) {
        return kernel_error(errno, "cannot keep the slice from children");
    }
    delist(gate);
    handed_over_ = true;
    kept_from_children_ = keep_from_children;
    generation_ = fork_generation();
    return {};
}

Status Mapping::replace_part(int fd, size_t offset, size_t bytes) {
    if (Status status = map_part(fd, offset, bytes, false); !status) return status;
    ::madvise(data() + offset, bytes, MADV_DONTDUMP);
    if (kept_from_children_) ::madvise(data() + offset, bytes, MADV_DONTFORK);
    return {};
}

Status Mapping::protect(bool writable) {
    if (::mprotect(data(), size(), protection_for(writable)) == 0) return {};
    return kernel_error(errno, "cannot change the slice's protection");
}

void Mapping::reset() noexcept {
    if (whole_.empty()) return;
    if (!handed_over_) {
        const ForkGate gate;
        delist(gate);
        let_go();
    } else if (generation_ == fork_generation()) {
        let_go();
    } else if (!kept_from_children_) {
        // A child that never had the range may have put something else there.
        unmap(whole_);
    }
    used_ = whole_ = {};
    handed_over_ = false;
}

void Mapping::let_go() noexcept {
    if (!keeps_addresses_) return unmap(whole_);
    // If this fails the memory stays too, which does less harm than unmapping it.
    std::ignore =
        ::mmap(whole_.data(), whole_.size(), PROT_NONE, kAddressesOnly | MAP_FIXED, -1, 0);
}

void Mapping::drop_in_child() noexcept {
    unmap(whole_);
    used_ = whole_ = {};
}

}  // namespace pinmem::client
