// Puts the fork gate's handler before those of the program's libraries.
//
// A preloaded library's constructors run after those of the libraries that the program links. Their
// handlers would then run after the gate has closed, and one that waits for a thread inside a hook
// would wait for ever. Only an allocator's must run after it, since the gate's holders allocate.
#include <dlfcn.h>

#include <cstdlib>

#include "libclient/preload/lookup.hpp"
#include "libclient/src/session/fork_gate.hpp"

namespace pinmem::preload {
namespace {

using Handler = void (*)();

bool belongs_to_allocator(Handler handler) {
    Dl_info of_handler{};
    Dl_info of_malloc{};
    return ::dladdr(reinterpret_cast<void*>(handler), &of_handler) != 0 &&
           ::dladdr(reinterpret_cast<void*>(&std::malloc), &of_malloc) != 0 &&
           of_handler.dli_fbase == of_malloc.dli_fbase;
}

}  // namespace
}  // namespace pinmem::preload

// What pthread_atfork calls, which is linked into each library and so cannot be hooked itself.
// NOLINTNEXTLINE(readability-identifier-naming)
PINMEM_EXPORT int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(),
                                    void* library) {
    using namespace pinmem;
    if (prepare != nullptr && !preload::belongs_to_allocator(prepare)) {
        // An allocator installs its handlers when it is first used.
        void* volatile block = std::malloc(1);  // NOLINT(*-no-malloc)
        std::free(block);                       // NOLINT(*-no-malloc)
        client::install_fork_handlers();
    }
    const auto next = reinterpret_cast<decltype(&__register_atfork)>(
        preload::next_definition("__register_atfork"));
    return next(prepare, parent, child, library);
}
