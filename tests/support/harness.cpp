#include "tests/support/harness.hpp"

#include <dirent.h>
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "common/files.hpp"

namespace pinmem::test {

bool wait_until(const std::function<bool()>& condition, Duration limit) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    for (useconds_t pause = 200; !condition(); pause = std::min(pause * 2, 10'000U)) {
        if (std::chrono::steady_clock::now() > deadline) return false;
        ::usleep(pause);
    }
    return true;
}

long must_call(long result, const char* what) {
    if (result < 0) give_up(system_error(errno, what).message);
    return result;
}

Reporter& reporter() {
    static Reporter current{
        .report =
            [](const std::string& message) {
                std::fprintf(stderr, "%s\n", message.c_str());
                std::abort();
            },
        .count = [] { return 0; },
    };
    return current;
}

void report_failure(const std::string& message) {
    reporter().report(message);
}

std::string locate(const char* variable, const std::string& relative) {
    if (const char* path = std::getenv(variable)) return path;
    std::array<char, PATH_MAX> self{};
    must_call(::readlink("/proc/self/exe", self.data(), self.size() - 1), "/proc/self/exe");
    for (std::string folder = self.data(); !folder.empty();) {
        folder.erase(folder.rfind('/'));
        if (std::string path = concat(folder, '/', relative); exists(path)) return path;
    }
    give_up("cannot find ", relative, ": build it, or set $", variable);
}

std::string pinmemd_path() {
    return locate("PINMEM_TEST_PINMEMD", "daemon/pinmemd");
}

std::string pinmemctl_path() {
    return locate("PINMEM_TEST_PINMEMCTL", "tools/pinmemctl/pinmemctl");
}

void put_file(const std::string& path, std::string_view text) {
    must(replace_file(path, text, 0644));
    must_call(::chmod(path.c_str(), 0644), "chmod");
}

bool exists(const std::string& path) {
    return ::access(path.c_str(), F_OK) == 0;
}

size_t count_fds(int pid) {
    DIR* folder = ::opendir(concat("/proc/", pid, "/fd").c_str());
    if (folder == nullptr) give_up(system_error(errno, "cannot list the fds of ", pid).message);
    size_t count = 0;
    while (const dirent* entry = ::readdir(folder)) count += entry->d_name[0] == '.' ? 0 : 1;
    ::closedir(folder);
    return count;
}

uint64_t read_kib_field(const std::string& path, const std::string& key) {
    const std::string text = "\n" + must(read_file(path));
    const size_t at = text.find(concat('\n', key, ':'));
    if (at == std::string::npos) give_up(path, " has no ", key);
    return std::strtoull(&text[at + key.size() + 2], nullptr, 10) * kKiB;
}

TempDir::TempDir() {
    if (::mkdtemp(path_.data()) == nullptr) must_call(-1, "mkdtemp");
    must_call(::chmod(path_.c_str(), 0755), "chmod");
}

TempDir::~TempDir() {
    const auto remove = [](const char* path, const struct stat*, int, FTW*) {
        return std::remove(path);
    };
    if (::nftw(path_.c_str(), remove, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) != 0) {
        report_failure(system_error(errno, "cannot remove ", path_).message);
    }
    // Of a daemon whose socket was here.
    ::nftw((path_ + ".state").c_str(), remove, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

}  // namespace pinmem::test
