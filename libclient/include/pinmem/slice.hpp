// Clients and slices for C++20. Include <pinmem/pinmem.hpp>; docs/api.md is the reference.
//
// Header-only, over the C API. Handles are move-only and free themselves, failures throw
// pinmem::Exception, and the options are the C structs, whose struct_size may be left out.
#ifndef PINMEM_SLICE_HPP
#define PINMEM_SLICE_HPP

// The other C++ headers all include this one.
#if __cplusplus <= 201703L
#error "pinmem's C++ headers need C++20 (use -std=c++20, or include <pinmem/pinmem.h>)"
#endif

#include <pinmem/named.h>
#include <pinmem/slice.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <vector>

namespace pinmem {

// This thread's last error. code() compares with std::errc, and what() is pinmem_last_error().
class Exception : public std::system_error {
public:
    explicit Exception(int negative_errno)
        : std::system_error(-negative_errno, std::generic_category()), text_(pinmem_last_error()) {
        figures_.struct_size = sizeof(figures_);
        pinmem_last_error_info(&figures_);
    }
    Exception(std::errc code, const char* text)
        : std::system_error(std::make_error_code(code)), text_(text) {}

    const char* what() const noexcept override { return text_.what(); }
    // The figures of a refusal, and otherwise zero.
    uint64_t requested() const noexcept { return figures_.requested; }
    uint64_t used() const noexcept { return figures_.used; }
    uint64_t limit() const noexcept { return figures_.limit; }

private:
    std::runtime_error text_;  // unlike a string, it copies without throwing
    pinmem_error_info figures_{};
};

namespace detail {

inline void check(int result) {
    if (result < 0) throw Exception(result);
}

template <typename Struct>
Struct sized(Struct value = {}) {
    value.struct_size = sizeof(Struct);
    return value;
}

// A name with a NUL in it would silently become a shorter one.
inline const char* c_text(const std::string& text) {
    if (text.find('\0') == std::string::npos) return text.c_str();
    throw Exception(std::errc::invalid_argument, "a name or pattern cannot contain a NUL byte");
}

template <typename Object, auto Destroy>
struct Deleter {
    void operator()(Object* object) const noexcept { Destroy(object); }
};

template <typename Object, auto Destroy>
using Handle = std::unique_ptr<Object, Deleter<Object, Destroy>>;

}  // namespace detail

class Slice {
public:
    Slice() = default;
    explicit Slice(pinmem_slice* owned) noexcept : handle_(owned) {}

    explicit operator bool() const noexcept { return handle_ != nullptr; }
    pinmem_slice* get() const noexcept { return handle_.get(); }

    std::byte* data() const noexcept { return static_cast<std::byte*>(pinmem_slice_data(get())); }
    size_t size() const noexcept { return pinmem_slice_size(get()); }
    std::span<std::byte> bytes() const& noexcept { return {data(), size()}; }
    // As many whole elements as fit.
    template <typename T>
    requires std::is_trivially_copyable_v<T> std::span<T> as()
    const& noexcept { return {static_cast<T*>(pinmem_slice_data(get())), size() / sizeof(T)}; }
    // The view of a temporary would dangle.
    void bytes() const&& = delete;
    template <typename T>
    void as() const&& = delete;

    pinmem_slice_info info() const {
        auto result = detail::sized<pinmem_slice_info>();
        detail::check(pinmem_slice_get_info(get(), &result));
        return result;
    }
    bool registered() const { return (info().flags & PINMEM_SLICE_REGISTERED) != 0; }
    // Named: this process made it, and should fill and publish it.
    bool created() const { return (info().flags & PINMEM_SLICE_CREATED) != 0; }
    std::string_view metadata() const {
        const pinmem_slice_info now = info();
        return {static_cast<const char*>(now.metadata), now.metadata_size};
    }

    std::vector<pinmem_range> extents() const { return collect(pinmem_slice_extents); }
    std::vector<pinmem_range> registrations() const { return collect(pinmem_slice_registrations); }
    std::vector<iovec> iovecs() const { return collect(pinmem_slice_iovecs); }

    void register_now() const { detail::check(pinmem_slice_register(get())); }
    void register_if_active() const { detail::check(pinmem_slice_register_if_active(get())); }
    // For PINMEM_BACKGROUND. Returns whether the slice is registered now.
    bool wait_registered(uint32_t timeout_ms = PINMEM_WAIT_FOREVER) const {
        detail::check(pinmem_slice_wait_registered(get(), timeout_ms));
        return registered();
    }
    void publish(std::string_view text = {}) const {
        detail::check(pinmem_publish(get(), text.data(), text.size()));
    }

    // As the destructor does, but it reports a failure to unregister. The slice is gone either way.
    void release() { detail::check(pinmem_release(handle_.release())); }
    // Gives up the handle without releasing it.
    [[nodiscard]] pinmem_slice* detach() noexcept { return handle_.release(); }

private:
    template <typename Item>
    std::vector<Item> collect(size_t (*fill)(const pinmem_slice*, Item*, size_t)) const {
        std::vector<Item> items(fill(get(), nullptr, 0));
        fill(get(), items.data(), items.size());
        return items;
    }

    detail::Handle<pinmem_slice, pinmem_release> handle_;
};

struct NamedSlice {
    std::string name;
    pinmem_name_info info;  // its own `name` is null
};

class Client {
public:
    explicit Client(const pinmem_connect_options& options = {}) {
        const auto given = detail::sized(options);
        pinmem_client* client = nullptr;
        detail::check(pinmem_connect(&given, &client));
        handle_.reset(client);
    }

    pinmem_client* get() const noexcept { return handle_.get(); }

    pinmem_stats stats() const {
        auto result = detail::sized<pinmem_stats>();
        detail::check(pinmem_get_stats(get(), &result));
        return result;
    }

    [[nodiscard]] Slice acquire(size_t bytes, const pinmem_acquire_options& options = {}) const {
        const auto given = detail::sized(options);
        pinmem_slice* slice = nullptr;
        detail::check(pinmem_acquire(get(), bytes, &given, &slice));
        return Slice(slice);
    }

    [[nodiscard]] Slice open(const std::string& name,
                             const pinmem_open_options& options = {}) const {
        const auto given = detail::sized(options);
        pinmem_slice* slice = nullptr;
        detail::check(pinmem_open(get(), detail::c_text(name), &given, &slice));
        return Slice(slice);
    }

    std::vector<NamedSlice> list() const {
        std::vector<NamedSlice> found;
        const auto add = [](void* user, const pinmem_name_info* info) {
            NamedSlice entry{info->name, {}};
            // An older library has a shorter struct.
            std::copy_n(reinterpret_cast<const char*>(info),
                        std::min(info->struct_size, sizeof(entry.info)),
                        reinterpret_cast<char*>(&entry.info));
            entry.info.name = nullptr;
            static_cast<std::vector<NamedSlice>*>(user)->push_back(std::move(entry));
            return 0;
        };
        detail::check(pinmem_list(get(), add, &found));
        return found;
    }

    void remove(const std::string& name, const pinmem_remove_options& options = {}) const {
        const auto given = detail::sized(options);
        detail::check(pinmem_remove(get(), detail::c_text(name), &given));
    }

    // Returns how many it removed. `keep` adds to the patterns in the options.
    size_t remove_matching(const std::string& pattern, const std::vector<std::string>& keep = {},
                           const pinmem_remove_options& options = {}) const {
        std::vector<const char*> spared;
        for (const std::string& text : keep) spared.push_back(detail::c_text(text));
        for (const auto* more = options.keep; more != nullptr && *more != nullptr; ++more) {
            spared.push_back(*more);
        }
        spared.push_back(nullptr);
        auto given = detail::sized(options);
        given.keep = spared.data();
        size_t removed = 0;
        detail::check(pinmem_remove_matching(get(), detail::c_text(pattern), &given, &removed));
        return removed;
    }

private:
    detail::Handle<pinmem_client, pinmem_disconnect> handle_;
};

}  // namespace pinmem

#endif
