// Workspaces for C++20. Include <pinmem/pinmem.hpp>; docs/heap.md is the reference.
#ifndef PINMEM_WORKSPACE_HPP
#define PINMEM_WORKSPACE_HPP

#include <pinmem/workspace.h>

#include <memory_resource>
#include <pinmem/fence.hpp>
#include <pinmem/heap.hpp>
#include <pinmem/slice.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

namespace pinmem {

// A named workspace is its thread's, and this object only refers to it, as a pointer would. An
// unnamed one is this object's, and goes with it.
class Workspace {
public:
    class Scope;

    Workspace(const Client& client, const std::string& name,
              const pinmem_workspace_options& options = {})
        : workspace_(make(client, detail::c_text(name), options)) {}
    static Workspace unnamed(const Client& client, const pinmem_workspace_options& options = {}) {
        Workspace workspace;
        workspace.owned_.reset(make(client, nullptr, options));
        return workspace;
    }

    pinmem_workspace* get() const noexcept { return owned_ ? owned_.get() : workspace_; }

    [[nodiscard]] Scope enter() const;

    pinmem_workspace_stats stats() const {
        auto result = detail::sized<pinmem_workspace_stats>();
        detail::check(pinmem_workspace_get_stats(get(), &result));
        return result;
    }

    void destroy() {
        detail::check(pinmem_workspace_destroy(get()));
        [[maybe_unused]] const pinmem_workspace* gone = owned_.release();
        workspace_ = nullptr;
    }
    static void destroy_all() { detail::check(pinmem_workspace_destroy_all()); }

private:
    Workspace() = default;

    static pinmem_workspace* make(const Client& client, const char* name,
                                  const pinmem_workspace_options& options) {
        auto given = detail::sized(options);
        const auto acquire = detail::sized_copy(options.acquire);
        given.acquire = &acquire;
        pinmem_workspace* workspace = nullptr;
        detail::check(pinmem_workspace_get(client.get(), name, &given, &workspace));
        return workspace;
    }

    pinmem_workspace* workspace_ = nullptr;
    detail::Handle<pinmem_workspace, pinmem_workspace_destroy> owned_;
};

// An open scope, which is also a memory resource. Blocks go to the workspace's innermost scope,
// so allocate only through that one.
class Workspace::Scope final : public std::pmr::memory_resource {
public:
    explicit Scope(const Workspace& workspace) : workspace_(workspace.get()) {
        detail::check(pinmem_workspace_enter(workspace_));
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() override { pinmem_workspace_leave_after(workspace_, fence_.get()); }

    // Not initialised.
    template <typename T>
    [[nodiscard]] std::span<T> array(size_t count) const {
        static_assert(std::is_trivially_copyable_v<T>);
        const size_t bytes = count <= SIZE_MAX / sizeof(T) ? count * sizeof(T) : SIZE_MAX;
        void* block = pinmem_workspace_alloc_aligned(workspace_, bytes, alignof(T));
        return {static_cast<T*>(detail::check_pointer(block)), count};
    }

    // A copy in `heap`, whose data() the caller frees.
    template <typename T>
    [[nodiscard]] std::span<std::remove_const_t<T>> keep(std::span<T> result,
                                                         const Heap& heap) const {
        static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 64);
        void* block =
            pinmem_workspace_keep(workspace_, result.data(), result.size_bytes(), heap.get());
        return {static_cast<std::remove_const_t<T>*>(detail::check_pointer(block)), result.size()};
    }

    // The fence to leave with, in place of any given before.
    void leave_after(Fence fence) noexcept { fence_ = std::move(fence); }

private:
    void* do_allocate(size_t bytes, size_t alignment) override {
        return detail::or_bad_alloc(pinmem_workspace_alloc_aligned(workspace_, bytes, alignment));
    }
    void do_deallocate(void*, size_t, size_t) override {}
    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    pinmem_workspace* workspace_;
    Fence fence_;
};

inline Workspace::Scope Workspace::enter() const {
    return Scope(*this);
}

}  // namespace pinmem

#endif
