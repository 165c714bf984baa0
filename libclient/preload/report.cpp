#include "libclient/preload/report.hpp"

#include <algorithm>
#include <cerrno>
#include <string>

#include "common/size.hpp"

namespace pinmem::preload {
namespace {

constexpr std::array kOutcomeTexts{
    "from the pool",
    "counted once: registered, and already a slice",
    "only charged: under 2 MiB",
    "only charged: write-combined",
    "only charged: a device cannot use host pointers to registered memory",
    "only charged: not available from the pool",
    "only charged: the driver would not register a slice in one piece",
    "only charged: the program's own pages, registered",
    "only charged: allocated by HIP",
    "not charged",
    "refused",
};
static_assert(kOutcomeTexts.size() == static_cast<size_t>(Outcome::kOverQuota) + 1);

// Written in one call, so that the reports of a job's processes do not mix. It allocates nothing:
// the numbers and sizes that it is given fit inside a std::string.
class Message {
public:
    Message() {
        *this << "pinmem: " << program_invocation_short_name << " (pid "
              << std::to_string(::getpid()) << "): ";
    }

    Message& operator<<(std::string_view part) {
        size_ += part.copy(text_.data() + size_, text_.size() - size_);
        return *this;
    }

    void write_to(int fd) const { TEMP_FAILURE_RETRY(::write(fd, text_.data(), size_)); }

private:
    std::array<char, 3072> text_{};
    size_t size_ = 0;
};

}  // namespace

bool Report::count(Outcome outcome, uint64_t bytes, std::string_view detail) noexcept {
    Row& row = rows_[static_cast<size_t>(outcome)];
    row.bytes.fetch_add(bytes, std::memory_order_relaxed);
    if (row.calls.fetch_add(1, std::memory_order_relaxed) > 0) return false;
    row.detail_size = detail.copy(row.detail.data(), row.detail.size());
    return true;
}

bool Report::print(int fd) const noexcept {
    const auto unused = [](const Row& row) { return row.calls == 0; };
    if (pid_ != ::getpid() || std::ranges::all_of(rows_, unused)) return false;
    Message message;
    message << "pinned memory, added up over the run\n";
    for (size_t index = 0; index < rows_.size(); ++index) {
        const Row& row = rows_[index];
        if (unused(row) && index != static_cast<size_t>(Outcome::kServed)) continue;
        message << "  " << format_size(row.bytes) << " in " << std::to_string(row.calls)
                << (row.calls == 1 ? " call " : " calls ") << kOutcomeTexts[index];
        if (const size_t size = row.detail_size)
            message << ": " << std::string_view(row.detail.data(), size);
        message << "\n";
    }
    message.write_to(fd);
    return true;
}

void print_nothing_intercepted(int fd) noexcept {
    (Message() << "nothing was intercepted: it pinned no memory through CUDA or HIP "
                  "(a child process that did has its own report)\n")
        .write_to(fd);
}

void print_refusal(uint64_t bytes, std::string_view reason) noexcept {
    (Message() << "cannot pin " << format_size(bytes) << ": " << reason << "\n")
        .write_to(STDERR_FILENO);
}

}  // namespace pinmem::preload
