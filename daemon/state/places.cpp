#include "daemon/state/places.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "daemon/base/log.hpp"

namespace pinmem::state {

namespace fs = std::filesystem;

Status make_directory(const std::string& path, unsigned mode) {
    struct stat found {};
    if ((mkdir(path.c_str(), mode) < 0 && errno != EEXIST) || lstat(path.c_str(), &found) < 0) {
        return system_error(errno, "cannot create ", path);
    }
    if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid()) {
        return fail(EEXIST, path, " is not a directory of pinmemd's own user");
    }
    if ((found.st_mode & 07777U) == mode || chmod(path.c_str(), mode) == 0) return {};
    return system_error(errno, "cannot protect ", path);
}

Places::Places(const std::string& socket) : socket_(socket) {
    std::error_code ignored;
    const fs::path path = fs::absolute(socket, ignored).lexically_normal();
    const fs::path mounted = path.parent_path();
    directory_ = mounted.string() + ".state";
    status_ = mounted.parent_path() == "/" ? fail(EINVAL, "the socket has no directory of its own")
                                           : make_directory(directory_, 0700);
    if (!status_) {
        directory_ = mounted;
        status_ = fail(status_.code(), status_.error().message,
                       " (put the socket in a directory whose parent pinmemd may write, or give "
                       "its unit RuntimeDirectory=pinmem pinmem.state)");
    }
    stem_ = fs::path(directory_) / path.filename();
}

Result<Snapshot> Places::read_last_ledger() const {
    if (is_out_of_resources(status_.code())) return status_.error();  // it may well be there
    auto beside = read_ledger(socket_ + ".ledger");
    return !beside || !beside->head.boot.empty() ? beside : read_ledger(ledger());
}

void Places::finish_moving() const {
    if (!status_) {
        return log::warning("the ledger stays in {}, so let no container mount that: {}",
                            directory_, status_.error().message);
    }
    // The two directories are different mounts in the service, so a file cannot be renamed across.
    std::error_code ignored;
    fs::copy_file(socket_ + ".ledger.rejected", ledger() + ".rejected",
                  fs::copy_options::overwrite_existing, ignored);
    for (const char* suffix : {".ledger", ".ledger.new", ".ledger.rejected"}) {
        const std::string old = socket_ + suffix;
        if (unlink(old.c_str()) < 0 && errno != ENOENT) {
            log::error("{}", system_error(errno, "cannot remove the old ledger ", old).message);
        }
    }
}

}  // namespace pinmem::state
