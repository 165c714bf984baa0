#include "daemon/memory/holders.hpp"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <cerrno>
#include <sstream>

#include "common/files.hpp"

namespace pinmem::memory {
namespace {

using Lock = struct flock;

// Any of `length` bytes from `start`; 0 means all the rest.
bool is_locked(int fd, off_t start, off_t length) {
    Lock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_GETLK, &lock)) < 0 || lock.l_type != F_UNLCK;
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
    return is_locked(fd, 0, 0);
}

bool is_held_by(int fd, Holder holder) {
    return is_locked(fd, holder, 1);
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
