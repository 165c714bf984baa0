#include "daemon/memory/extent.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <array>
#include <bit>
#include <cerrno>

#include "common/address_space.hpp"
#include "common/page_sizes.hpp"

namespace pinmem::memory {
namespace {

constexpr std::string_view kNamePrefix = "pinmem:";
constexpr int kMadvCollapse = 25;  // Linux 6.1; older C libraries lack the name
constexpr unsigned kHugeShift = 26;

bool advise(char* start, uint64_t bytes, int advice) {
    return TEMP_FAILURE_RETRY(madvise(start, bytes, advice)) == 0;
}

// The sanitizers turn the C library's mlock into nothing.
bool lock_range(char* start, uint64_t bytes) {
    return TEMP_FAILURE_RETRY(syscall(SYS_mlock, start, bytes)) == 0;
}

// For pages that are allocated, and that nobody else can take away yet.
bool populate(char* start, uint64_t bytes) {
    if (advise(start, bytes, MADV_POPULATE_WRITE)) return true;
    if (errno != EINVAL) return false;
    // Before Linux 5.14, each page takes a fault.
    const auto page = static_cast<uint64_t>(getpagesize());
    for (uint64_t at = 0; at < bytes; at += page) static_cast<volatile char*>(start)[at] = 0;
    return true;
}

bool collapse(char* start, uint64_t bytes) {
    // It wants a page to start from, and says EAGAIN while that page is briefly in other use.
    if (!advise(start, 1, MADV_POPULATE_WRITE)) return false;
    for (int attempt = 0; attempt < 8; ++attempt) {
        if (advise(start, bytes, kMadvCollapse)) return true;
        if (errno != EAGAIN) break;
    }
    return false;
}

Result<std::string> pool_of(int fd) {
    std::array<char, 300> buffer{};
    const std::string path = proc_path(fd);
    if (readlink(path.c_str(), buffer.data(), buffer.size() - 1) < 0) {
        return system_error(errno, "cannot read ", path);
    }
    const std::string link = buffer.data();  // "/memfd:pinmem:POOL (deleted)"
    const std::string prefix = concat("/memfd:", kNamePrefix);
    if (!link.starts_with(prefix)) return fail(EINVAL, "it is not one of pinmemd's memfds");
    return link.substr(prefix.size(), link.find(' ') - prefix.size());
}

}  // namespace

uint64_t Material::page_size() const {
    return backing == Backing::kShmem ? static_cast<uint64_t>(getpagesize()) : unit;
}

bool Material::shares_tables(uint64_t bytes) const {
    return is_hugetlb() && unit == 2 * kMiB && bytes >= kPageTableSpan &&
           page_tables_can_be_shared();
}

Result<Fd> create_memfd(const std::string& name, Material material) {
    unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    if (material.is_hugetlb()) {
        flags |= MFD_HUGETLB | static_cast<unsigned>(std::countr_zero(material.unit)) << kHugeShift;
    }
    Fd fd(static_cast<int>(TEMP_FAILURE_RETRY(memfd_create(name.c_str(), flags))));
    if (!fd) return system_error(errno, "memfd_create failed");
    return fd;
}

Result<std::shared_ptr<Extent>> Extent::create(const std::string& pool, Material material,
                                               uint64_t bytes) {
    auto fd = create_memfd(concat(kNamePrefix, pool), material);
    if (!fd) return fd.error();
    auto extent = std::make_shared<Extent>(std::move(*fd));
    extent->material_ = material;
    Status status = extent->truncate(bytes);
    if (status) status = extent->identify();
    if (status && bytes > 0) status = extent->map(bytes);
    if (!status) return status.error();
    return extent;
}

Result<std::shared_ptr<Extent>> Extent::inherit(Fd fd) {
    auto extent = std::make_shared<Extent>(std::move(fd));
    auto pool = pool_of(extent->fd());
    if (!pool) return pool.error();
    extent->inherited_pool_ = std::move(*pool);
    if (const Status status = extent->identify(); !status) return status.error();
    struct statfs system {};
    if (fstatfs(extent->fd(), &system) < 0) return system_error(errno, "fstatfs failed");
    extent->material_ = system.f_type == HUGETLBFS_MAGIC
                            ? Material{Backing::kHugetlb, static_cast<uint64_t>(system.f_bsize)}
                            : Material{Backing::kShmem};
    extent->locked_ = extent->material_.is_hugetlb();
    return extent;
}

void Extent::close() {
    unmap_beyond(0);
    fd_.reset();
}

Status Extent::identify() {
    struct stat status {};
    if (fstat(fd(), &status) < 0) return system_error(errno, "fstat failed");
    file_id_ = {status.st_dev, status.st_ino};
    initial_bytes_ = static_cast<uint64_t>(status.st_size);
    return {};
}

Status Extent::map(uint64_t bytes) {
    // The kernel aligns only hugetlb by itself, and only to a page.
    const bool shared = material_.shares_tables(bytes);
    const uint64_t slack = material_.is_hugetlb() && !shared ? 0 : material_.alignment(bytes);
    void* at = nullptr;
    if (slack > 0) {
        const auto room = reserve_aligned(bytes, slack);
        if (!room) return room.error();
        at = *room;
    }
    void* base =
        mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | (slack > 0 ? MAP_FIXED : 0), fd(), 0);
    if (base == MAP_FAILED) {
        const int error = errno;
        if (at != nullptr) munmap(at, bytes);
        return system_error(error, "cannot map an extent of ", format_size(bytes));
    }
    base_ = static_cast<char*>(base);
    mapped_ = bytes;
    // The flag would make the mapping differ from the client's. coredump_filter leaves it out too.
    if (!shared && !advise(base_, bytes, MADV_DONTDUMP)) {
        return system_error(errno, "cannot keep an extent out of core dumps");
    }
    return {};
}

Status Extent::fill_step(uint64_t offset) {
    const uint64_t step = material_.unit;
    char* start = base_ + offset;
    const bool collapsed = material_.backing == Backing::kThp && collapse(start, step);
    if (!collapsed && !material_.is_hugetlb()) material_.backing = Backing::kShmem;
    if (!collapsed && TEMP_FAILURE_RETRY(fallocate(fd(), 0, static_cast<off_t>(offset),
                                                   static_cast<off_t>(step))) < 0) {
        return system_error(errno, "cannot allocate ", backing_name(material_.backing), " pages");
    }
    if (material_.is_hugetlb()) return {};

    // On shmem, fallocate does not zero. Locking in steps keeps our other mmap calls from waiting.
    if (!populate(start, step)) return system_error(errno, "cannot populate an extent");
    if (locked_ && !lock_range(start, step)) {
        locked_ = false;
        syscall(SYS_munlock, base_, offset);
    }
    return {};
}

Status Extent::fill(const std::function<bool()>& step) {
    locked_ = true;
    for (uint64_t offset = 0; offset < mapped_; offset += material_.unit) {
        if (!step()) return fail(ECANCELED, "the refill was stopped");
        if (Status status = fill_step(offset); !status) return status;
    }
    if (material_.is_hugetlb()) lock_hugetlb();
    return {};
}

// Hugetlb pages never swap, so they count as locked even where RLIMIT_MEMLOCK refuses.
void Extent::lock_hugetlb() {
    lock_range(base_, mapped_);
    if (material_.shares_tables(mapped_)) advise(base_, mapped_, MADV_POPULATE_WRITE);
}

Status Extent::seal() {
    // Without F_SEAL_SEAL a holder could add F_SEAL_SHRINK, and so stop us from revoking. With the
    // memfd's own mode, 0777, a read-only holder could reopen it for writing through /proc.
    if (TEMP_FAILURE_RETRY(fcntl(fd(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL)) < 0 ||
        TEMP_FAILURE_RETRY(fchmod(fd(), 0600)) < 0) {
        return system_error(errno, "cannot seal an extent");
    }
    return {};
}

void Extent::relock(Material material, uint64_t bytes) {
    material_ = material;
    // A writable mapping past the end would grow a hugetlb file that its holder has shrunk.
    if (bytes > initial_bytes_ || !map(bytes)) return;
    if (material.is_hugetlb()) return lock_hugetlb();
    locked_ = true;
    for (uint64_t offset = 0; locked_ && offset < bytes; offset += material.unit) {
        locked_ = lock_range(base_ + offset, material.unit);
    }
}

Status Extent::truncate(uint64_t bytes) {
    if (TEMP_FAILURE_RETRY(ftruncate(fd(), static_cast<off_t>(bytes))) == 0) return {};
    const int error = errno;
    return system_error(error, "cannot set an extent's size to ", format_size(bytes));
}

void Extent::unmap_beyond(uint64_t bytes) {
    if (bytes >= mapped_) return;
    munmap(base_ + bytes, mapped_ - bytes);
    mapped_ = bytes;
}

}  // namespace pinmem::memory
