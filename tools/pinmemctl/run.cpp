// pinmemctl run: becomes a command, with the preload library. pinmem/__main__.py does the same.
#include <dlfcn.h>
#include <pinmem/slice.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "tools/pinmemctl/command.hpp"

namespace pinmem::ctl {
namespace {

// The one beside our own libpinmem, so that any prefix works, and a build folder too.
Result<std::string> preload_library() {
    Dl_info loaded{};
    ::dladdr(::dlsym(RTLD_DEFAULT, "pinmem_version"), &loaded);
    std::error_code unused;
    const std::string path =
        std::filesystem::canonical(loaded.dli_fname != nullptr ? loaded.dli_fname : "", unused)
            .replace_filename("libpinmem-preload.so");
    if (::access(path.c_str(), R_OK) < 0) {
        return fail(ENOENT, "cannot read ", path, ": ", errno_text(errno),
                    " (install the libpinmem of this version)");
    }
    if (path.find_first_of(": ") != std::string::npos) {
        return fail(EINVAL, "LD_PRELOAD cannot name ", path,
                    " (install pinmem under a path with no space or colon)");
    }
    return path;
}

// For a list that is joined by colons. Once is enough, however often `run` is nested.
void put_first(const char* variable, const std::string& item) {
    const char* old = std::getenv(variable);
    if (old == nullptr || *old == '\0') {
        ::setenv(variable, item.c_str(), 1);
    } else if (concat(':', old, ':').find(concat(':', item, ':')) == std::string::npos) {
        ::setenv(variable, concat(item, ':', old).c_str(), 1);
    }
}

Status run_command(const Invocation& invocation) {
    std::vector<std::string> words = invocation.texts("COMMAND");
    if (words.empty()) return fail(kBadUsage, "run needs a command (see --help)");
    const auto library = preload_library();
    if (!library) return library.error();
    // First, since another library's dlsym might not pass on to ours.
    put_first("LD_PRELOAD", *library);
    // The library tells ASan this too, but a program's own defaults would hide that.
    put_first("ASAN_OPTIONS", "verify_asan_link_order=0");
    if (invocation.has("--report")) ::setenv("PINMEM_REPORT", concat(::getpid()).c_str(), 1);

    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    ::execvp(arguments[0], arguments.data());
    const int code = errno;
    return fail(code == ENOENT ? kNoSuchCommand : kCannotRun, "cannot run ", quote(words[0]), ": ",
                errno_text(code));
}

}  // namespace

Commands run_commands() {
    using Type = Argument::Type;
    return {{"run",
             "Run a program that does not use pinmem on the pool and its quotas",
             run_command,
             {{"--report", "At exit, say what came from the pool, what was only charged, and why",
               Type::kFlag},
              {"COMMAND", "The program and its arguments, after --", Type::kCommand}},
             "Its large pinned CUDA allocations come from the pool, and whatever else it pins\n"
             "through CUDA or HIP is charged. With no daemon it runs as it would alone."}};
}

}  // namespace pinmem::ctl
