// All that the library keeps for one process, and the work that is the same for both drivers.
#pragma once

#include <cerrno>

#include "libclient/preload/blocks.hpp"
#include "libclient/preload/lookup.hpp"
#include "libclient/preload/report.hpp"

namespace pinmem::preload {

// Made at the first call that is handled, and never destroyed, since a program frees at exit. A
// forked child makes its own and leaves its parent's alone, whose locks may be held.
class Process {
public:
    static Process& get();
    // Null before the first call. After a fork it may be the parent's.
    static const Process* latest() noexcept;

    // Has the driver allocate, with a charge. `why` and `detail` are for the report.
    Code allocate(void** base, const BlockInfo& info, Outcome why, std::string_view detail,
                  const std::function<Code()>& driver);
    // Has the driver register, with a charge for what is not counted already.
    Code register_range(Hook hook, void* base, const BlockInfo& info, bool may_populate);
    // Has the driver free or unregister, and then refunds.
    Code release(Hook hook, void* base, Kind kind);

    Service service;
    Charges charges{service};
    Blocks blocks;
    Report report;

private:
    Code refuse(size_t bytes, const Error& reason);
    void keep(const void* base, Blocks::Loose block, const Status& charged, Outcome why,
              std::string_view detail = {}) noexcept;

    uint64_t generation_ = client::fork_generation();
};

// The body of every hook. `handle` gets the Process, and must not throw once the driver has acted.
template <typename Handler, typename... Arguments>
Code intercept(Hook hook, const Handler& handle, Arguments... arguments) {
    if (const StageScope scope(Stage::kHook); scope.before() == Stage::kProgram) {
        const client::NoCancel no_cancel;
        const client::ScopeExit keep_errno([before = errno] { errno = before; });
        try {
            return handle(Process::get());
        } catch (const std::bad_alloc&) {
            // The driver may still manage.
        }
    }
    return pass_on(hook, arguments...);
}

}  // namespace pinmem::preload
