#include "daemon/memory/holders.hpp"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <cerrno>
#include <sstream>
#include <vector>

#include "common/files.hpp"

namespace pinmem::memory {
namespace {

using Lock = struct flock;

// A holder can lock more bytes than its own, so counting must stop somewhere.
constexpr uint32_t kMostCounted = 1024;

// A lock on one of `length` bytes from `start`; 0 means all the rest.
std::optional<Lock> find_lock(int fd, off_t start, off_t length) {
    const Lock all{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    Lock found = all;
    if (TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_GETLK, &found)) < 0) return all;
    if (found.l_type == F_UNLCK) return std::nullopt;
    return found;
}

// A line is like "1: OFDLCK ADVISORY READ -1 00:0f:1234 0 0".
Status add_locked_files(std::set<FileId>& files) {
    const auto table = read_file("/proc/locks");
    if (!table) return table.error();
    std::istringstream lines(*table);
    for (std::string line; std::getline(lines, line);) {
        std::istringstream words(line);
        std::string type;
        std::string skipped;
        unsigned major = 0;
        unsigned minor = 0;
        uint64_t inode = 0;
        char colon = 0;
        words >> skipped >> type >> skipped >> skipped >> skipped;
        words >> std::hex >> major >> colon >> minor >> colon >> std::dec >> inode;
        if (words && type == "OFDLCK") files.emplace(makedev(major, minor), inode);
    }
    return {};
}

}  // namespace

std::string proc_path(int fd) {
    return concat("/proc/self/fd/", fd);
}

Result<Fd> open_for_holder(int fd, Holder holder, bool writable) {
    const std::string path = proc_path(fd);
    const int flags = (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK;
    Fd description(static_cast<int>(TEMP_FAILURE_RETRY(open(path.c_str(), flags))));
    if (!description) return system_error(errno, "pinmemd cannot reopen an extent");
    Lock lock{.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = holder, .l_len = 1};
    if (TEMP_FAILURE_RETRY(fcntl(description.get(), F_OFD_SETLK, &lock)) < 0) {
        return system_error(errno, "pinmemd cannot lock an extent");
    }
    return description;
}

bool is_held(int fd) {
    return find_lock(fd, 0, 0).has_value();
}

bool is_held_by(int fd, Holder holder) {
    return find_lock(fd, holder, 1).has_value();
}

uint32_t count_holders(int fd) {
    uint32_t count = 0;
    std::vector<std::pair<off_t, off_t>> ranges = {{0, INT64_MAX}};  // from, and up to
    while (!ranges.empty() && count < kMostCounted) {
        const auto [from, to] = ranges.back();
        ranges.pop_back();
        const auto lock = from < to ? find_lock(fd, from, to - from) : std::nullopt;
        if (!lock) continue;
        ++count;
        ranges.emplace_back(from, lock->l_start);
        if (lock->l_len > 0 && lock->l_len < to - lock->l_start) {
            ranges.emplace_back(lock->l_start + lock->l_len, to);
        }
    }
    return count;
}

Result<std::set<FileId>> locked_files() {
    // The table comes a page at a time, and a lock that goes in between makes a reading skip one.
    std::set<FileId> files;
    for (int reading = 0; reading < 3; ++reading) {
        if (const Status status = add_locked_files(files); !status) return status.error();
    }
    return files;
}

}  // namespace pinmem::memory
