#include "tools/pinmemctl/read_into.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "common/size.hpp"
#include "tools/pinmemctl/table.hpp"

namespace pinmem::ctl {
namespace {

using Clock = std::chrono::steady_clock;

// Large enough that a disk still sees long sequential reads.
constexpr size_t kChunk = 32 * kMiB;
// One thread cannot keep up with the page cache: unlike a small buffer, the target is never in the
// processor's cache.
constexpr size_t kMostThreads = 4;
constexpr std::chrono::milliseconds kRedraw{100};

class Progress {
public:
    explicit Progress(uint64_t total) : total_(total) {}
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress() {
        if (visible_) std::fputs("\r\033[K", stderr);
    }

    void show(uint64_t done) {
        const Clock::time_point now = Clock::now();
        if (!visible_ || now < next_) return;
        next_ = now + kRedraw;
        const double seconds = std::chrono::duration<double>(now - start_).count();
        const auto rate =
            static_cast<uint64_t>(static_cast<double>(done) / std::max(seconds, 1e-6));
        const std::string line = fmt::format(
            "\r{} {:3}%  {} of {}  {}/s\033[K", bar({{done, '#'}}, total_, 30), done * 100 / total_,
            short_size(done), short_size(total_), short_size(rate));
        std::fputs(line.c_str(), stderr);
    }

private:
    uint64_t total_;
    bool visible_ = ::isatty(STDERR_FILENO) != 0;
    Clock::time_point start_ = Clock::now();
    Clock::time_point next_;
};

// Returns 0 or a positive errno.
int read_chunk(int file, std::span<char> part, size_t offset) {
    while (!part.empty()) {
        const ssize_t count =
            TEMP_FAILURE_RETRY(::pread(file, part.data(), part.size(), static_cast<off_t>(offset)));
        if (count <= 0) return count == 0 ? ENODATA : errno;
        part = part.subspan(static_cast<size_t>(count));
        offset += static_cast<size_t>(count);
    }
    return 0;
}

size_t thread_count(size_t bytes) {
    cpu_set_t cpus;
    const bool known = ::sched_getaffinity(0, sizeof(cpus), &cpus) == 0;
    return std::min({known ? static_cast<size_t>(CPU_COUNT(&cpus)) : kMostThreads, kMostThreads,
                     bytes / kChunk + 1});
}

}  // namespace

Status read_into(int file, std::span<char> memory, const std::string& path) {
    ::posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);
    std::atomic<size_t> next = 0;
    std::atomic<size_t> done = 0;
    std::atomic<int> failure = 0;
    const auto work = [&](Progress* progress) {
        for (size_t at = 0; failure == 0 && (at = next.fetch_add(kChunk)) < memory.size();) {
            if (progress != nullptr) progress->show(done);
            const auto part = memory.subspan(at, std::min(kChunk, memory.size() - at));
            if (const int code = read_chunk(file, part, at); code != 0) failure = code;
            done += part.size();
        }
    };
    {
        Progress progress(memory.size());
        std::vector<std::jthread> helpers;
        try {
            while (helpers.size() + 1 < thread_count(memory.size())) {
                helpers.emplace_back(work, nullptr);
            }
        } catch (const std::system_error&) {
            // At a limit on tasks, fewer threads do the same work.
        }
        work(&progress);
    }
    if (failure == EFAULT) return fail(EFAULT, "the slice was revoked while ", path, " was read");
    if (failure != 0) return system_error(failure, "cannot read ", path);
    return {};
}

}  // namespace pinmem::ctl
