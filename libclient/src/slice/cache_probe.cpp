#include "libclient/src/slice/cache_probe.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <cerrno>

#include "common/size.hpp"
#include "libclient/src/slice/mapping.hpp"

namespace pinmem::client {

Fd reopen_file(int fd, int flags) {
    return Fd(::open(concat("/proc/thread-self/fd/", fd).c_str(), O_RDONLY | O_CLOEXEC | flags));
}

// To a caller who neither owns the file nor may write to it, mincore says that every page is there.
// So the mapping goes on to a place past the end, which no large folio of the file reaches.
CacheProbe::CacheProbe(int fd, uint64_t file_size)
    : file_size_(file_size),
      mapped_bytes_(round_up(file_size, kGiB) + 1),
      mapping_(::mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_SHARED, fd, 0)),
      mapping_tells_(mapping_ != MAP_FAILED && !mapping_has(mapped_bytes_ - 1)) {
    if (mapping_tells_) return;
    without_readahead_ = reopen_file(fd, 0);
    ::posix_fadvise(without_readahead_.get(), 0, 0, POSIX_FADV_RANDOM);
}

CacheProbe::~CacheProbe() {
    if (mapping_ != MAP_FAILED) ::munmap(mapping_, mapped_bytes_);
}

bool CacheProbe::mapping_has(uint64_t offset) const {
    unsigned char state = 1;
    ::mincore(static_cast<char*>(mapping_) + round_down(offset, system_page_size()), 1, &state);
    return (state & 1U) != 0;
}

bool CacheProbe::has(uint64_t offset) const {
    if (offset >= file_size_) return true;
    if (mapping_tells_) return mapping_has(offset);
    // Only local file systems take this flag, and newer kernels start to read the page.
    char byte = 0;
    const iovec one{&byte, 1};
    return ::preadv2(without_readahead_.get(), &one, 1, static_cast<off_t>(offset), RWF_NOWAIT) >=
               0 ||
           errno != EAGAIN;
}

}  // namespace pinmem::client
