#include "libclient/preload/lookup.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "libclient/src/session/fork_gate.hpp"

namespace pinmem::preload {
namespace {

using Dlsym = void* (*)(void*, const char*);

struct Entry {
    const char* name;
    int version;
    std::atomic<void*> next = nullptr;
    std::atomic<void*> own = nullptr;
};

#define PINMEM_HOOK_ENTRY(name, version, parameters) Entry{#name, version},
constinit std::array entries{PINMEM_HOOKS(PINMEM_HOOK_ENTRY)};

constinit thread_local Stage thread_stage = Stage::kProgram;

Entry& entry_of(Hook hook) {
    return entries[static_cast<size_t>(hook)];
}

void* address_of(Hook hook) {
#define PINMEM_HOOK_ADDRESS(name, version, parameters) reinterpret_cast<void*>(&(name)),
    return std::array{PINMEM_HOOKS(PINMEM_HOOK_ADDRESS)}[static_cast<size_t>(hook)];
}

// Sanitizers and allocators call dlsym before any constructor has run, and before the functions
// that they replace can work. So from here to `hook_named`, nothing calls even strcmp.

template <typename Pointer, typename Find>
Pointer cached(std::atomic<Pointer>& cache, Find find) {
    Pointer found = cache.load(std::memory_order_acquire);
    if (found == nullptr && (found = find()) != nullptr) cache.store(found);
    return found;
}

// Asking for a version passes over every preloaded dlsym, since those have none.
Dlsym libc_dlsym() {
    static constinit std::atomic<Dlsym> cache = nullptr;
    return cached(cache, []() -> Dlsym {
        for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
            if (void* found = ::dlvsym(RTLD_NEXT, "dlsym", version)) {
                return reinterpret_cast<Dlsym>(found);
            }
        }
        return nullptr;
    });
}

Dlsym next_dlsym() {
    static constinit std::atomic<Dlsym> cache = nullptr;
    return cached(cache, [] { return reinterpret_cast<Dlsym>(next_definition("dlsym")); });
}

std::optional<Hook> hook_named(const char* name) {
    if (name == nullptr || (name[0] != 'c' && name[0] != 'h')) return std::nullopt;
    for (size_t index = 0; index < entries.size(); ++index) {
        const char* known = entries[index].name;
        for (size_t at = 0; known[at] == name[at]; ++at) {
            if (known[at] == '\0') return static_cast<Hook>(index);
        }
    }
    return std::nullopt;
}

// The paths of the objects that were loaded after this one.
std::vector<std::string> later_objects() {
    struct Walk {
        Dl_info self{};
        bool past_self = false;
        std::vector<std::string> paths;
    } walk;
    ::dladdr(&entries, &walk.self);
    const auto visit = [](dl_phdr_info* object, size_t, void* argument) {
        Walk& state = *static_cast<Walk*>(argument);
        try {
            if (state.past_self) state.paths.emplace_back(object->dlpi_name);
        } catch (const std::bad_alloc&) {
            return 1;  // it must not unwind through the loader, which holds a lock
        }
        state.past_self |= std::string_view(object->dlpi_name) == state.self.dli_fname;
        return 0;
    };
    const client::ForkGate gate;  // a child would inherit the loader's lock, held for good
    ::dl_iterate_phdr(visit, &walk);
    return std::move(walk.paths);
}

// Wheels bundle HIP under names such as libamdhip64-1a2b3c.so.
bool is_driver(std::string_view path) {
    path.remove_prefix(path.rfind('/') + 1);
    return path.starts_with("libcuda.so") || path.starts_with("libamdhip64");
}

// A driver is mostly loaded with RTLD_LOCAL, where RTLD_NEXT does not look. The object that has the
// function stays loaded for good, since a hook may be called after the program's dlclose.
void* search_objects(const char* name, bool drivers_only, Dlsym find) {
    // Tried first, since the loader's list may be locked in a child of a program with threads.
    static constinit std::atomic<void*> known_driver = nullptr;
    void* found = known_driver != nullptr ? find(known_driver, name) : nullptr;
    if (found != nullptr) return found;
    for (const std::string& path : later_objects()) {
        if (drivers_only && !is_driver(path)) continue;
        void* handle = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
        if (handle == nullptr) continue;
        found = find(handle, name);
        if (found != nullptr && drivers_only) known_driver = handle;
        if (found != nullptr) break;
        ::dlclose(handle);
    }
    ::dlerror();  // NOLINT(concurrency-mt-unsafe): per thread. The program must not find ours
    return found;
}

void* drivers_own(Hook hook) {
    return cached(entry_of(hook).own, [&] { return driver_function(entry_of(hook).name); });
}

void* next_in_line(Hook hook) {
    return cached(entry_of(hook).next, [&] {
        const char* name = entry_of(hook).name;
        void* found = next_definition(name);
        drivers_own(hook);  // keeps the driver loaded
        if (found == nullptr) found = search_objects(name, true, next_dlsym());
        return found != nullptr ? found : search_objects(name, false, libc_dlsym());
    });
}

// These two answer in dlsym's place. Each ends with a real lookup, so that dlerror agrees with it.

void* find_nothing(void* /*handle*/, const char* name) {
    return next_definition(name);
}

void* find_hook(void* handle, const char* name) {
    const Hook hook = *hook_named(name);
    libc_dlsym()(handle, name);
    return address_of(hook);
}

Dlsym choose_dlsym(void* handle, const char* name) {
    const auto hook = hook_named(name);
    if (!hook) return next_dlsym();
    const bool by_scope = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
    void* found = libc_dlsym()(by_scope ? RTLD_DEFAULT : handle, name);
    // A program that looks for a driver must not take our export for one.
    if (found == address_of(*hook) && next_in_line(*hook) == nullptr) return find_nothing;
    if (by_scope || found == nullptr) return next_dlsym();
    return found == drivers_own(*hook) ? find_hook : next_dlsym();
}

}  // namespace

StageScope::StageScope(Stage stage) : before_(std::exchange(thread_stage, stage)) {}

StageScope::~StageScope() {
    thread_stage = before_;
}

void* target_of(Hook hook, bool again) {
    void* own = again ? drivers_own(hook) : nullptr;
    return own != nullptr ? own : next_in_line(hook);
}

void* hook_for_answer(const char* name, void* answer,
                      const std::function<void*(int version)>& ask) {
    for (size_t index = 0; index < entries.size(); ++index) {
        const auto hook = static_cast<Hook>(index);
        std::string_view plain = entry_of(hook).name;
        if (plain.ends_with("_v2")) plain.remove_suffix(3);
        if (plain == name && ask(entry_of(hook).version) == answer &&
            next_in_line(hook) != nullptr) {
            return address_of(hook);
        }
    }
    return answer;
}

void* driver_function(const char* name) {
    return search_objects(name, true, libc_dlsym());
}

void* next_definition(const char* name) {
    // Volatile, or the call could become a jump, and "next" be counted from our caller.
    void* volatile found = libc_dlsym()(RTLD_NEXT, name);
    return found;
}

}  // namespace pinmem::preload

// For dlsym.S.
extern "C" [[gnu::used]] void* pinmem_choose_dlsym(void* handle, const char* name) {
    return reinterpret_cast<void*>(pinmem::preload::choose_dlsym(handle, name));
}

// A program that links ASan's shared runtime aborts if any library is loaded before that. The check
// is for libraries that replace malloc, and this one does not.
PINMEM_EXPORT const char* __asan_default_options() {
    return "verify_asan_link_order=0";
}
