// The C entry points of <pinmem/workspace.h>: each thread's names and scopes, and who may call.
#include <cstring>

#include "libclient/src/checks.hpp"
#include "libclient/src/heap/this_thread.hpp"
#include "libclient/src/workspace/workspace.hpp"

using namespace pinmem;
using namespace pinmem::heap;

namespace {

// An unnamed workspace is a thread's only while that thread has a scope open in it.
void let_go_if_idle(pinmem_workspace& workspace) {
    if (!workspace.name() && workspace.depth() == 0) {
        workspace.owner.store(0, std::memory_order_release);
    }
}

struct ThreadState {
    ThreadState() = default;
    ThreadState(const ThreadState&) = delete;
    ThreadState& operator=(const ThreadState&) = delete;
    ~ThreadState() {
        for (; !scopes.empty(); scopes.pop_back()) {
            if (scopes.back()->inherited()) continue;
            scopes.back()->leave(nullptr);
            let_go_if_idle(*scopes.back());
        }
    }

    // What came through fork stays listed, for destroy, but no longer has a name.
    pinmem_workspace* find(std::string_view name) const {
        for (const auto& each : named) {
            if (each->name() == name && !each->inherited()) return each.get();
        }
        return nullptr;
    }

    std::vector<std::unique_ptr<pinmem_workspace>> named;
    std::vector<pinmem_workspace*> scopes;
};

using State = PerThread<ThreadState>;

bool take(pinmem_workspace& workspace) {
    uintptr_t owner = workspace.owner.load(std::memory_order_relaxed);
    if (owner == this_thread_id()) return true;
    return owner == 0 && workspace.owner.compare_exchange_strong(owner, this_thread_id(),
                                                                 std::memory_order_acquire);
}

int refuse_other_thread(const pinmem_workspace& workspace, int code) {
    return refuse(code, workspace.label(),
                  workspace.name() ? " belongs to another thread (each thread gets its own by name)"
                                   : " is in use on another thread");
}

// Runs `use` if the calling thread may.
template <typename Use>
int with_workspace(const char* function, pinmem_workspace* workspace, Use use) {
    if (workspace == nullptr) return refuse_null(function);
    if (workspace->inherited()) {
        return refuse(EPERM, workspace->label(),
                      " was inherited through fork, and its pages are still the parent's "
                      "(get it again in the child)");
    }
    if (!take(*workspace)) return refuse_other_thread(*workspace, EPERM);
    const std::unique_ptr<pinmem_workspace, void (*)(pinmem_workspace*)> let_go(
        workspace, [](pinmem_workspace* taken) { let_go_if_idle(*taken); });
    return use();
}

template <typename Use>
int in_scope(const char* function, pinmem_workspace* workspace, Use use) {
    return with_workspace(function, workspace, [&] {
        if (workspace->depth() != 0) return use();
        return refuse(EINVAL, function, ": ", workspace->label(),
                      " has no open scope (call pinmem_workspace_enter first)");
    });
}

int check_no_scope(const pinmem_workspace& workspace) {
    if (workspace.depth() == 0 || workspace.inherited()) return 0;
    return refuse(EBUSY, workspace.label(), " cannot be destroyed with ", workspace.depth(),
                  " scope(s) open (leave them first)");
}

// A fence's destructor may call back into the API, so a workspace leaves the lists before it goes.
void destroy(pinmem_workspace* workspace) {
    const std::unique_ptr<pinmem_workspace> doomed(workspace);
    ThreadState* state = State::find();
    if (state == nullptr) return;
    std::erase(state->scopes, workspace);
    const auto listed = std::ranges::find(state->named, doomed);
    if (listed == state->named.end()) return;
    std::ignore = listed->release();
    state->named.erase(listed);
}

template <typename Look>
pinmem_workspace* look_up(Look look) {
    pinmem_workspace* found = nullptr;
    guarded([&] {
        if (const ThreadState* state = State::find()) found = look(*state);
        return 0;
    });
    return found;
}

}  // namespace

int pinmem_workspace_get(pinmem_client* client, const char* name,
                         const pinmem_workspace_options* options, pinmem_workspace** workspace) {
    return guarded([&] {
        if (client == nullptr || workspace == nullptr) return refuse_null("pinmem_workspace_get");
        if (pinmem_workspace* existing = pinmem_workspace_find(name)) {
            *workspace = existing;
            return 0;
        }
        std::unique_ptr<pinmem_workspace> made;
        if (const int code = pinmem_workspace::create(client, name, options, made)) return code;
        if (name == nullptr) {
            *workspace = made.release();
        } else {
            made->owner = this_thread_id();
            *workspace = State::get().named.emplace_back(std::move(made)).get();
        }
        return 0;
    });
}

pinmem_workspace* pinmem_workspace_find(const char* name) {
    if (name == nullptr) return nullptr;
    return look_up([&](const ThreadState& state) { return state.find(name); });
}

pinmem_workspace* pinmem_workspace_current(void) {
    return look_up([](const ThreadState& state) {
        return state.scopes.empty() || state.scopes.back()->inherited() ? nullptr
                                                                        : state.scopes.back();
    });
}

int pinmem_workspace_enter(pinmem_workspace* workspace) {
    return guarded([&] {
        return with_workspace("pinmem_workspace_enter", workspace, [&] {
            std::vector<pinmem_workspace*>& scopes = State::get().scopes;
            scopes.reserve(std::bit_ceil(scopes.size() + 1));
            const int code = workspace->enter();
            if (code == 0) scopes.push_back(workspace);
            return code;
        });
    });
}

int pinmem_workspace_leave(pinmem_workspace* workspace) {
    return pinmem_workspace_leave_after(workspace, nullptr);
}

// Scopes of different workspaces may end in any order, as those of coroutines do.
int pinmem_workspace_leave_after(pinmem_workspace* workspace, pinmem_fence* fence) {
    return guarded([&] {
        return in_scope("pinmem_workspace_leave", workspace, [&] {
            workspace->leave(fence);
            std::vector<pinmem_workspace*>& scopes = State::get().scopes;
            const auto innermost = std::find(scopes.rbegin(), scopes.rend(), workspace);
            if (innermost != scopes.rend()) scopes.erase(std::next(innermost).base());
            return 0;
        });
    });
}

void* pinmem_workspace_alloc(pinmem_workspace* workspace, size_t bytes) {
    return pinmem_workspace_alloc_aligned(workspace, bytes, 1);
}

void* pinmem_workspace_alloc_aligned(pinmem_workspace* workspace, size_t bytes, size_t alignment) {
    return guard_pointer([&](void*& block) {
        if (const int code = check_alignment(alignment)) return code;
        return in_scope("pinmem_workspace_alloc", workspace,
                        [&] { return workspace->allocate(bytes, alignment, block); });
    });
}

void* pinmem_workspace_keep(pinmem_workspace* workspace, const void* data, size_t bytes,
                            pinmem_heap* heap) {
    return guard_pointer([&](void*& block) {
        return in_scope("pinmem_workspace_keep", workspace, [&] {
            if (heap == nullptr || (data == nullptr && bytes != 0)) {
                return refuse_null("pinmem_workspace_keep");
            }
            block = pinmem_heap_alloc_aligned(heap, bytes,
                                              std::max<size_t>(workspace->alignment(), 64));
            if (block == nullptr) return -errno;
            if (bytes != 0) std::memcpy(block, data, bytes);
            return 0;
        });
    });
}

int pinmem_workspace_get_stats(pinmem_workspace* workspace, pinmem_workspace_stats* stats) {
    return guarded([&] {
        if (stats == nullptr) return refuse_null("pinmem_workspace_get_stats");
        return with_workspace("pinmem_workspace_get_stats", workspace,
                              [&] { return write_out(stats, workspace->stats()); });
    });
}

int pinmem_workspace_destroy(pinmem_workspace* workspace) {
    return guarded([&] {
        if (workspace == nullptr) return 0;
        if (!take(*workspace)) {
            return refuse_other_thread(*workspace, workspace->name() ? EPERM : EBUSY);
        }
        if (const int code = check_no_scope(*workspace)) return code;
        destroy(workspace);
        return 0;
    });
}

int pinmem_workspace_destroy_all(void) {
    return guarded([] {
        ThreadState* state = State::find();
        if (state == nullptr) return 0;
        for (const auto& each : state->named) {
            if (const int code = check_no_scope(*each)) return code;
        }
        while (!state->named.empty()) destroy(state->named.back().get());
        return 0;
    });
}
