#include "tools/pinmemctl/bench/contenders.hpp"

#include <linux/mman.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>

#include "common/address_space.hpp"
#include "common/files.hpp"
#include "common/page_sizes.hpp"
#include "common/size.hpp"

namespace pinmem::bench {
namespace {

constexpr uint64_t kHugepage = 2 * kMiB;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr std::array<const char*, 4> kOwnNames = {"mlock", "thp", "hugetlb", "unlocked"};

Result<Memory> map(uint64_t bytes, int flags) {
    void* data = mmap(nullptr, bytes, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    if (data != MAP_FAILED) return Memory(static_cast<std::byte*>(data), bytes);
    if (errno == ENOMEM && (flags & MAP_HUGETLB) != 0) {
        return fail(ENOMEM, "too few free hugepages");
    }
    return system_error(errno, "mmap");
}

Result<Memory> map_aligned(uint64_t bytes) {
    static const uint64_t alignment = transparent_hugepage_size();
    const auto start = reserve_aligned(bytes, alignment);
    if (!start) return start.error();
    mprotect(*start, bytes, kReadWrite);
    return Memory(*start, bytes);
}

// Locking more than this would wake the OOM killer, perhaps for somebody's job.
Status check_available(uint64_t bytes) {
    const auto text = read_file("/proc/meminfo");
    if (!text) return text.error();
    constexpr std::string_view kKey = "MemAvailable:";
    const size_t at = text->find(kKey);
    if (at == std::string::npos) return {};
    const uint64_t available = std::strtoull(&(*text)[at + kKey.size()], nullptr, 10) * kKiB;
    if (bytes <= available / 4 * 3) return {};
    return fail(ENOMEM, "only ", format_size(available), " of RAM is available");
}

Status acquire_and_release(const Session& session, uint64_t bytes, uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) {
        const auto slice = session.acquire(bytes);
        if (!slice) return slice.error();
        if (auto released = library_status(pinmem_release(*slice)); !released) return released;
    }
    return {};
}

}  // namespace

OwnMapping::OwnMapping(Kind kind)
    : Contender(kOwnNames.at(static_cast<size_t>(kind)), true), kind_(kind) {}

Status OwnMapping::prepare(uint64_t bytes) {
    if (kind_ == Kind::kHugetlb) return {};
    if (kind_ == Kind::kThp) {
        const auto mode = read_file("/sys/kernel/mm/transparent_hugepage/enabled");
        if (!mode || mode->find("[never]") != std::string::npos) {
            return fail(EOPNOTSUPP, "transparent hugepages are off");
        }
        if (const uint64_t page = transparent_hugepage_size(); page > std::max(bytes, kHugepage)) {
            return fail(EOPNOTSUPP, "a transparent hugepage has ", format_size(page), " here");
        }
    }
    return check_available(bytes);
}

Result<Memory> OwnMapping::get(uint64_t bytes) {
    if (kind_ == Kind::kHugetlb) {
        return map(round_up(bytes, kHugepage), MAP_HUGETLB | MAP_HUGE_2MB | MAP_POPULATE);
    }
    if (kind_ == Kind::kUnlocked) return map(bytes, MAP_POPULATE);
    const bool thp = kind_ == Kind::kThp;
    auto memory = thp ? map_aligned(bytes) : map(bytes, 0);
    if (!memory) return memory;
    // The advice keeps the two apart where the system's default is "always".
    madvise(memory->data(), bytes, thp ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    // Not mlock, which sanitizers replace with a call that does nothing.
    if (mlock2(memory->data(), bytes, 0) == 0) return memory;
    const int code = errno;
    munmap(memory->data(), bytes);
    return system_error(code, "mlock (see ulimit -l)");
}

Status OwnMapping::put(Memory memory) {
    if (munmap(memory.data(), memory.size()) != 0) return system_error(errno, "munmap");
    return {};
}

Status library_status(int code) {
    if (code == 0) return {};
    return Error{-code, pinmem_last_error()};
}

Result<Session> Session::open(const std::string& socket_path) {
    const pinmem_connect_options options = {
        .struct_size = sizeof options, .socket_path = socket_path.c_str(), .reconnect_ms = 100};
    pinmem_client* client = nullptr;
    if (const auto done = library_status(pinmem_connect(&options, &client)); !done) {
        return done.error();
    }
    return Session({client, pinmem_disconnect});
}

Result<pinmem_stats> Session::stats() const {
    pinmem_stats stats = {.struct_size = sizeof stats};
    if (const auto done = library_status(pinmem_get_stats(get(), &stats)); !done) {
        return done.error();
    }
    return stats;
}

Result<pinmem_slice*> Session::acquire(uint64_t bytes) const {
    const pinmem_acquire_options options = {.struct_size = sizeof options,
                                            .registration = PINMEM_REGISTER_OFF};
    pinmem_slice* slice = nullptr;
    if (const auto done = library_status(pinmem_acquire(get(), bytes, &options, &slice)); !done) {
        return done.error();
    }
    return slice;
}

Result<pinmem_stats> Session::wait_for(const Condition& condition, double seconds,
                                       double poll_us) const {
    for (const Stopwatch watch;; sleep_us(poll_us)) {
        auto now = stats();
        if (!now || condition(*now)) return now;
        if (watch.seconds() > seconds) {
            return fail(ETIMEDOUT, "gave up on the pools with ", format_size(now->ready_bytes),
                        " ready, ", format_size(now->refilling_bytes), " refilling and ",
                        format_size(now->missing_bytes), " missing");
        }
    }
}

Result<pinmem_stats> Session::wait_until_warm(double seconds) const {
    const auto warm = [](const pinmem_stats& now) {
        return now.capacity_bytes > 0 && now.refilling_bytes + now.missing_bytes == 0;
    };
    return wait_for(warm, seconds);
}

HandOut::HandOut(std::string name, Session session, bool shared)
    : Contender(std::move(name), true), session_(std::move(session)), shared_(shared) {}

Status HandOut::settle() {
    const auto warm = shared_ ? session_.wait_until_warm(1) : session_.wait_until_warm();
    warm_ = static_cast<bool>(warm);
    if (warm || (shared_ && warm.error().code == ETIMEDOUT)) return {};
    return warm.error();
}

Status HandOut::prepare(uint64_t /*bytes*/) {
    return settle();
}

Result<Memory> HandOut::get(uint64_t bytes) {
    if (!warm_) ++busy_turns_;
    const auto slice = session_.acquire(bytes);
    if (!slice) return slice.error();
    slice_ = *slice;
    return Memory(static_cast<std::byte*>(pinmem_slice_data(slice_)), pinmem_slice_size(slice_));
}

Status HandOut::put(Memory /*memory*/) {
    pinmem_slice_info info = {.struct_size = sizeof info};
    if (pinmem_slice_get_info(slice_, &info) == 0) backing_ = info.backing;
    const Status released = library_status(pinmem_release(std::exchange(slice_, nullptr)));
    return released ? settle() : released;
}

std::vector<iovec> HandOut::pieces(Memory /*memory*/) const {
    std::vector<iovec> pieces(pinmem_slice_iovecs(slice_, nullptr, 0));
    pinmem_slice_iovecs(slice_, pieces.data(), pieces.size());
    return pieces;
}

Result<Timing> churn(const Session& session, uint64_t bytes, double seconds) {
    const auto stats = session.stats();
    if (!stats) return stats.error();
    // Where the refill keeps up, the stock never goes.
    for (uint64_t used = 0; used < 2 * stats->capacity_bytes; used += bytes) {
        if (const auto done = acquire_and_release(session, bytes, 1); !done) return done.error();
        const auto now = session.stats();
        if (!now) return now.error();
        if (now->ready_bytes < bytes) break;
    }

    const uint64_t batch = std::max<uint64_t>(1, std::min(kGiB, stats->capacity_bytes) / bytes);
    std::vector<double> means;
    for (const Stopwatch total; means.size() < 3 || total.seconds() < seconds;) {
        const Stopwatch watch;
        if (const auto done = acquire_and_release(session, bytes, batch); !done) {
            return done.error();
        }
        means.push_back(watch.us() / static_cast<double>(batch));
    }
    return Timing{.contender = "pinmem-churn", .bytes = bytes, .resident = summarize(means)};
}

}  // namespace pinmem::bench
