// Finding and reading the files.
#include <dirent.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "common/files.hpp"
#include "daemon/config/draft.hpp"

namespace pinmem::config {
namespace {

constexpr size_t kLargestFile = 4 * kMiB;

// In byte order, whatever the locale. Hidden files are editors' and package managers' leftovers.
Result<std::vector<std::string>> drop_ins(const std::string& path) {
    const std::string folder = path.substr(0, path.rfind('/') + 1) + "pinmem.d";
    std::vector<std::string> paths;
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
    if (!listing && errno == ENOENT) return paths;
    if (!listing) return system_error(errno, "cannot open ", folder);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this call's own
    while (const dirent* entry = ::readdir(listing.get())) {
        const std::string_view name = entry->d_name;
        if (name.ends_with(".toml") && !name.starts_with('.')) {
            paths.push_back(concat(folder, "/", name));
        }
    }
    std::ranges::sort(paths);
    return paths;
}

}  // namespace

Result<Config> load(const std::string& path, const Machine& machine) {
    auto paths = drop_ins(path);
    if (!paths) return paths.error();
    paths->insert(paths->begin(), path);

    Draft draft;
    for (const std::string& file : *paths) {
        const auto text = read_file(file, kLargestFile);
        if (!text) return Error{text.error().code, printable(text.error().message)};
        if (const Status parsed = parse(*text, file, draft); !parsed) return parsed.error();
    }
    return check(draft, machine);
}

}  // namespace pinmem::config
