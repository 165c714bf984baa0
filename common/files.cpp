#include "common/files.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>

#include "common/fd.hpp"

namespace pinmem {
namespace {

Status write_all(const Fd& file, const std::string& path, std::string_view text) {
    while (!text.empty()) {
        const ssize_t count = TEMP_FAILURE_RETRY(::write(file.get(), text.data(), text.size()));
        if (count < 0) return system_error(errno, "cannot write ", path);
        text.remove_prefix(static_cast<size_t>(count));
    }
    return {};
}

}  // namespace

Result<std::string> read_file(const std::string& path, size_t limit) {
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (!file) return system_error(errno, "cannot open ", path);
    if (struct stat info{}; ::fstat(file.get(), &info) == 0 && S_ISFIFO(info.st_mode)) {
        // A shell's pipe, as in /dev/stdin, has a writer to wait for. A FIFO may never get one.
        if (struct statfs in{}; ::fstatfs(file.get(), &in) < 0 || in.f_type != PIPEFS_MAGIC) {
            return fail(EINVAL, path, " is a FIFO (remove it, or put a regular file there)");
        }
        ::fcntl(file.get(), F_SETFL, 0);
    }
    std::string text;
    std::array<char, 8192> buffer{};
    for (;;) {
        const ssize_t count = TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), buffer.size()));
        if (count < 0) return system_error(errno, "cannot read ", path);
        if (count == 0) return text;
        text.append(buffer.data(), static_cast<size_t>(count));
        if (text.size() > limit) return fail(EFBIG, path, " is larger than ", limit, " bytes");
    }
}

Result<int64_t> read_number(const std::string& path) {
    const auto text = read_file(path);
    if (!text) return text.error();
    int64_t number = 0;
    if (std::from_chars(text->data(), text->data() + text->size(), number).ec != std::errc()) {
        return fail(EINVAL, path, " does not hold a number");
    }
    return number;
}

Status write_file(const std::string& path, std::string_view text) {
    const Fd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file) return system_error(errno, "cannot open ", path);
    return write_all(file, path, text);
}

Status replace_file(const std::string& path, std::string_view text, unsigned mode) {
    if (struct stat old{}; ::stat(path.c_str(), &old) == 0 && !S_ISREG(old.st_mode)) {
        return fail(EINVAL, "cannot replace ", path, ": it is not a regular file");
    }
    std::string draft = path + ".XXXXXX";
    const Fd file(::mkostemp(draft.data(), O_CLOEXEC));
    if (!file) return system_error(errno, "cannot create a file beside ", path);
    Status status = write_all(file, draft, text);
    if (status && (::fchmod(file.get(), mode) < 0 || ::rename(draft.c_str(), path.c_str()) < 0)) {
        status = system_error(errno, "cannot replace ", path);
    }
    if (!status) ::unlink(draft.c_str());
    return status;
}

}  // namespace pinmem
