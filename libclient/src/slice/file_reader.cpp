#include "libclient/src/slice/file_reader.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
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

constexpr uint64_t kJobBytes = 4 * kMiB;
// Memory bandwidth gives out before this many.
constexpr size_t kMostReaders = 16;
// Enough requests in flight for a disk, however few CPUs there are. Their buffers may take 48 MiB.
constexpr size_t kDiskReaders = 12;
// How far beyond its place a misaligned piece is read, and so the most that one copy may move.
constexpr size_t kShiftBytes = 64 * kKiB;

using FilePieces = std::span<const pinmem_file_range>;

struct ReadJob {
    FilePieces pieces;  // of one file, by offset
    uint64_t end = 0;   // of the piece that reaches furthest
    uint64_t bytes = 0;
    int direct_fd = -1;  // if the page cache lacks it

    int fd() const { return pieces.front().fd; }
    uint64_t begin() const { return pieces.front().offset; }
};

// In the files' order, with neighbours in both the file and the memory joined, and cut at the grid.
std::vector<pinmem_file_range> pieces_of(FilePieces given) {
    std::vector<pinmem_file_range> ranges(given.begin(), given.end());
    const auto place = [](const auto& each) { return std::pair(each.fd, each.offset); };
    std::ranges::sort(ranges, {}, place);
    std::vector<pinmem_file_range> pieces;
    pinmem_file_range next{};  // what would continue the last piece
    for (const pinmem_file_range& range : ranges) {
        for (size_t done = 0; done < range.size;) {
            const uint64_t offset = range.offset + done;
            std::byte* const data = static_cast<std::byte*>(range.data) + done;
            const size_t size =
                std::min<uint64_t>(range.size - done, kJobBytes - offset % kJobBytes);
            if (offset % kJobBytes != 0 && place(next) == std::pair(range.fd, offset) &&
                next.data == data) {
                pieces.back().size += size;
            } else {
                pieces.push_back({range.fd, 0, offset, size, data});
            }
            next = {range.fd, 0, offset + size, 0, data + size};
            done += size;
        }
    }
    std::ranges::sort(pieces, {}, place);  // ranges may overlap in the file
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

// One job's worth, mapped on first use. A job of one piece touches only the start of it.
class ReadBuffer {
public:
    // Hugepages keep a request to few segments, but zeroing them does not pay for a single job.
    explicit ReadBuffer(bool reused) : advice_(reused ? MADV_HUGEPAGE : MADV_NOHUGEPAGE) {}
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
        ::madvise(aligned(), kJobBytes, advice_);
        return aligned();
    }

private:
    static constexpr size_t kMapped = 2 * kJobBytes;

    std::byte* aligned() const {
        return reinterpret_cast<std::byte*>(
            round_up(reinterpret_cast<uintptr_t>(base_), kJobBytes));
    }

    int advice_;
    void* base_ = MAP_FAILED;
};

// Where a direct read puts the file's bytes: first in the caller's memory, then in the buffer.
struct Landing {
    uint64_t begin = 0;  // in the file
    std::span<std::byte> front;
    std::span<std::byte> back;

    std::span<std::byte> from(uint64_t offset) const {
        const size_t at = offset - begin;
        return at < front.size() ? front.subspan(at) : back.subspan(at - front.size());
    }
};

// The kernel copies the vectors in their order, and none of them overlaps its own target.
bool move_into_place(const pinmem_file_range& piece, const Landing& landing) {
    std::array<iovec, kJobBytes / kShiftBytes + 2> to{};
    std::array<iovec, to.size()> from{};
    size_t count = 0;
    for (size_t done = 0; done < piece.size; ++count) {
        const std::span<std::byte> source = landing.from(piece.offset + done);
        const size_t size = std::min({piece.size - done, source.size(), kShiftBytes});
        to[count] = {static_cast<std::byte*>(piece.data) + done, size};
        from[count] = {source.data(), size};
        done += size;
    }
    return ::process_vm_readv(::gettid(), to.data(), count, from.data(), count, 0) ==
           static_cast<ssize_t>(piece.size);
}

bool read_directly(const ReadJob& job, ReadBuffer& buffer) {
    const size_t page = system_page_size();
    Landing landing{round_down(job.begin(), page)};
    const size_t size = round_up(job.end, page) - landing.begin;
    const pinmem_file_range& first = job.pieces.front();
    const auto address = reinterpret_cast<uintptr_t>(first.data);
    const bool in_place = job.pieces.size() == 1 && first.size == size && address % page == 0;
    // Not all through the buffer: a disk was a fifth slower into memory that a CPU had just read.
    if (job.pieces.size() == 1) {
        const uintptr_t start = in_place ? address : round_up(address + kShiftBytes, page);
        landing.front = {reinterpret_cast<std::byte*>(start),
                         round_down(excess_over(address + first.size, start), page)};
    }
    if (!in_place) {
        if (buffer.get() == nullptr) return false;
        landing.back = {buffer.get(), size - landing.front.size()};
    }
    const std::array<iovec, 2> parts{
        {{landing.front.data(), landing.front.size()}, {landing.back.data(), landing.back.size()}}};
    if (::preadv(job.direct_fd, parts.data(), parts.size(), static_cast<off_t>(landing.begin)) <
        static_cast<ssize_t>(job.end - landing.begin)) {
        return false;
    }
    return in_place || std::ranges::all_of(job.pieces, [&](const pinmem_file_range& piece) {
               return move_into_place(piece, landing);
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
    if (from_disk) return kDiskReaders;
    cpu_set_t cpus;
    if (::sched_getaffinity(0, sizeof(cpus), &cpus) < 0) return kMostReaders;
    return std::min<size_t>(CPU_COUNT(&cpus), kMostReaders);
}

void start_readers(ReadQueue& queue, size_t count, bool several_each,
                   std::vector<std::jthread>& threads) {
    try {
        const SignalsBlocked blocked;
        while (threads.size() < count) {
            threads.emplace_back([&queue, several_each] {
                ::pthread_setname_np(::pthread_self(), "pinmem-read");
                ReadBuffer buffer(several_each);
                while (queue.run_one(buffer)) continue;
            });
        }
    } catch (const std::system_error&) {
        // At a limit on tasks, fewer threads do the same work.
    }
}

}  // namespace

Status read_files(std::span<const pinmem_file_range> ranges, const pinmem_read_options& options) {
    const std::vector<pinmem_file_range> pieces = pieces_of(ranges);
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
    const bool several_each = jobs.size() > readers;
    ReadQueue queue(jobs);
    {
        std::vector<std::jthread> helpers;
        const ScopeExit stop([&] { queue.stop(); });
        start_readers(queue, std::min(readers, jobs.size()) - 1, several_each, helpers);
        ReadBuffer buffer(several_each);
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
