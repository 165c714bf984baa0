#include "libclient/src/slice/file_reader.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <random>
#include <thread>
#include <vector>

#include "common/signals.hpp"
#include "common/size.hpp"
#include "libclient/src/session/calling.hpp"
#include "libclient/src/session/session.hpp"
#include "libclient/src/slice/cache_probe.hpp"
#include "libclient/src/slice/mapping.hpp"

namespace pinmem::client {
namespace {

constexpr uint64_t kJobBytes = 2 * kMiB;
// Memory bandwidth gives out before this many. Their buffers take 32 MiB.
constexpr size_t kMostReaders = 16;
// A disk needs this many requests in flight, however few CPUs there are.
constexpr size_t kLeastDiskReaders = 8;

using FilePieces = std::span<const pinmem_file_range>;

struct ReadJob {
    FilePieces pieces;  // of one file, by offset
    uint64_t end = 0;   // of the piece that reaches furthest
    uint64_t bytes = 0;
    int direct_fd = -1;  // if the page cache lacks it

    int fd() const { return pieces.front().fd; }
    uint64_t begin() const { return pieces.front().offset; }
};

std::vector<pinmem_file_range> cut_at_grid(FilePieces ranges) {
    std::vector<pinmem_file_range> pieces;
    for (pinmem_file_range rest : ranges) {
        while (rest.size > 0) {
            const size_t size = std::min<uint64_t>(rest.size, kJobBytes - rest.offset % kJobBytes);
            pieces.emplace_back(rest).size = size;
            rest.offset += size;
            rest.size -= size;
            rest.data = static_cast<std::byte*>(rest.data) + size;
        }
    }
    std::ranges::sort(pieces, {}, [](const auto& each) { return std::pair(each.fd, each.offset); });
    return pieces;
}

std::vector<ReadJob> group_into_jobs(FilePieces pieces) {
    std::vector<ReadJob> jobs;
    for (const pinmem_file_range& piece : pieces) {
        if (jobs.empty() || jobs.back().fd() != piece.fd ||
            jobs.back().begin() / kJobBytes != piece.offset / kJobBytes) {
            jobs.push_back({pieces.subspan(&piece - pieces.data(), 0)});
        }
        ReadJob& job = jobs.back();
        job.pieces = {job.pieces.data(), job.pieces.size() + 1};
        job.end = std::max<uint64_t>(job.end, piece.offset + piece.size);
        job.bytes += piece.size;
    }
    return jobs;
}

// For the jobs of one file. Returns the fd that they then use, if any.
//
// One page speaks for a job. It is drawn at random, since a probe may leave it cached.
Fd choose_direct_jobs(std::span<ReadJob> jobs) {
    const int fd = jobs.front().fd();
    struct stat status {};
    if (::fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)) return {};
    const CacheProbe cache(fd, status.st_size);
    std::minstd_rand random(Clock::now().time_since_epoch().count());
    Fd direct;
    for (ReadJob& job : jobs) {
        if (cache.has(job.begin() + random() % (job.end - job.begin()))) continue;
        if (!direct) direct = reopen_file(fd, O_DIRECT);
        if (!direct) break;
        job.direct_fd = direct.get();
    }
    return direct;
}

// All before the first read, whose readahead would make the jobs after it look cached.
std::vector<Fd> choose_direct_jobs_of_all(std::span<ReadJob> jobs) {
    std::vector<Fd> opened;
    for (auto first = jobs.begin(); first != jobs.end();) {
        const auto last = std::ranges::upper_bound(jobs, first->fd(), {}, &ReadJob::fd);
        if (Fd direct = choose_direct_jobs({first, last})) opened.push_back(std::move(direct));
        first = last;
    }
    return opened;
}

// One job's worth, mapped on first use. As one hugepage it makes a read a single request.
class ReadBuffer {
public:
    ReadBuffer() = default;
    ReadBuffer(const ReadBuffer&) = delete;
    ReadBuffer& operator=(const ReadBuffer&) = delete;
    ~ReadBuffer() {
        if (base_ != MAP_FAILED) ::munmap(base_, kMapped);
    }

    // Null if there is no memory.
    std::byte* get() {
        if (base_ != MAP_FAILED) return aligned();
        base_ =
            ::mmap(nullptr, kMapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (base_ == MAP_FAILED) return nullptr;
        // A fork during a direct read could leave the page that is being read to the child.
        ::madvise(base_, kMapped, MADV_DONTFORK);
        ::madvise(aligned(), kJobBytes, MADV_HUGEPAGE);
        return aligned();
    }

private:
    static constexpr size_t kMapped = 2 * kJobBytes;

    std::byte* aligned() const {
        return reinterpret_cast<std::byte*>(
            round_up(reinterpret_cast<uintptr_t>(base_), kJobBytes));
    }

    void* base_ = MAP_FAILED;
};

bool read_directly(const ReadJob& job, ReadBuffer& buffer) {
    const size_t page = system_page_size();
    const uint64_t begin = round_down(job.begin(), page);
    const size_t size = round_up(job.end, page) - begin;
    const pinmem_file_range& first = job.pieces.front();
    const bool in_place = job.pieces.size() == 1 && first.size == size &&
                          reinterpret_cast<uintptr_t>(first.data) % page == 0;
    std::byte* const target = in_place ? static_cast<std::byte*>(first.data) : buffer.get();
    if (target == nullptr || ::pread(job.direct_fd, target, size, static_cast<off_t>(begin)) <
                                 static_cast<ssize_t>(job.end - begin)) {
        return false;
    }
    return in_place || std::ranges::all_of(job.pieces, [&](const pinmem_file_range& piece) {
               const iovec to{piece.data, piece.size};
               const iovec from{target + (piece.offset - begin), piece.size};
               return ::process_vm_readv(::gettid(), &to, 1, &from, 1, 0) ==
                      static_cast<ssize_t>(piece.size);
           });
}

// Returns 0 or a positive errno.
int read_through_cache(const ReadJob& job) {
    for (const pinmem_file_range& piece : job.pieces) {
        for (size_t done = 0; done < piece.size;) {
            const ssize_t count = TEMP_FAILURE_RETRY(
                ::pread(piece.fd, static_cast<std::byte*>(piece.data) + done, piece.size - done,
                        static_cast<off_t>(piece.offset + done)));
            if (count <= 0) return count == 0 ? ENODATA : errno;
            done += count;
        }
    }
    return 0;
}

Error describe_failure(const ReadJob& job, int code) {
    std::error_code unknown;
    const std::string link =
        std::filesystem::read_symlink(concat("/proc/thread-self/fd/", job.fd()), unknown);
    const std::string file = unknown ? concat("fd ", job.fd()) : link;
    if (code == ENODATA) {
        return fail(code, file, " ends before byte ", job.end, " (is it truncated, or still being ",
                    "written?)");
    }
    if (code == EFAULT) {
        return fail(code, "the slice was revoked while ", file, " was read, or is not writable");
    }
    return kernel_error(code, "cannot read ", file);
}

// The jobs of one call, and the threads' way through them.
class ReadQueue {
public:
    explicit ReadQueue(std::span<const ReadJob> jobs) : jobs_(jobs) {}

    // False if no job is left, or one has failed.
    bool run_one(ReadBuffer& buffer) noexcept {
        const size_t index = next_++;
        if (index >= jobs_.size()) return false;
        const ReadJob& job = jobs_[index];
        const bool read = job.direct_fd >= 0 && read_directly(job, buffer);
        const int code = read ? 0 : read_through_cache(job);
        if (code == 0) {
            done_ += job.bytes;
            return true;
        }
        if (int none = 0; failure_.compare_exchange_strong(none, code)) failed_job_ = &job;
        stop();
        return false;
    }

    void stop() { next_ = jobs_.size(); }
    uint64_t done() const { return done_; }
    // Once the threads have ended.
    Status outcome() const {
        return failure_ == 0 ? Status() : describe_failure(*failed_job_, failure_);
    }

private:
    std::span<const ReadJob> jobs_;
    std::atomic<size_t> next_ = 0;
    std::atomic<uint64_t> done_ = 0;
    std::atomic<int> failure_ = 0;
    const ReadJob* failed_job_ = nullptr;
};

size_t default_reader_count(bool from_disk) {
    cpu_set_t cpus;
    if (::sched_getaffinity(0, sizeof(cpus), &cpus) < 0) return kMostReaders;  // over 1,024 CPUs
    return std::clamp<size_t>(CPU_COUNT(&cpus), from_disk ? kLeastDiskReaders : 1, kMostReaders);
}

void start_readers(ReadQueue& queue, size_t count, std::vector<std::jthread>& threads) {
    try {
        const SignalsBlocked blocked;
        while (threads.size() < count) {
            threads.emplace_back([&queue] {
                ::pthread_setname_np(::pthread_self(), "pinmem-read");
                ReadBuffer buffer;
                while (queue.run_one(buffer)) continue;
            });
        }
    } catch (const std::system_error&) {
        // At a limit on tasks, fewer threads do the same work.
    }
}

}  // namespace

Status read_files(std::span<const pinmem_file_range> ranges, const pinmem_read_options& options) {
    const std::vector<pinmem_file_range> pieces = cut_at_grid(ranges);
    std::vector<ReadJob> jobs = group_into_jobs(pieces);
    uint64_t total = 0;
    for (const ReadJob& job : jobs) total += job.bytes;
    const auto report = [&](uint64_t done) -> Status {
        if (options.progress == nullptr || options.progress(options.user, done, total) == 0) {
            return {};
        }
        return fail(EINTR, "the read was interrupted after ", format_size(done), " of ",
                    format_size(total));
    };
    Status status = report(0);
    if (!status || jobs.empty()) return status;

    const bool buffered = (options.flags & PINMEM_READ_BUFFERED) != 0;
    const std::vector<Fd> direct = buffered ? std::vector<Fd>() : choose_direct_jobs_of_all(jobs);
    const size_t readers =
        options.threads != 0 ? options.threads : default_reader_count(!direct.empty());
    ReadQueue queue(jobs);
    {
        std::vector<std::jthread> helpers;
        const ScopeExit stop([&] { queue.stop(); });
        start_readers(queue, std::min(readers, jobs.size()) - 1, helpers);
        ReadBuffer buffer;
        for (auto due = Clock::now() + kInterruptPeriod; status && queue.run_one(buffer);) {
            if (Clock::now() < due) continue;
            status = report(queue.done());
            due = Clock::now() + kInterruptPeriod;
        }
    }
    if (status) status = queue.outcome();
    return status ? report(total) : status;
}

}  // namespace pinmem::client
