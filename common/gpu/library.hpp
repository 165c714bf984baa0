// Finding a driver's shared library and its functions.
//
// Nothing here takes a lock of its own, which a fork could leave locked. A driver is never
// unloaded.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "common/gpu/vendor.hpp"
#include "common/result.hpp"

namespace pinmem::gpu {

// Which drivers the process has loaded. A dlopen that finds nothing searches the file system, so
// this reads the loader's list instead, and only when that has changed.
class LoadedDrivers {
public:
    static LoadedDrivers scan();
    bool has(Vendor vendor) const { return (bits_ >> static_cast<unsigned>(vendor) & 1U) != 0; }

private:
    explicit LoadedDrivers(uint64_t bits) : bits_(bits) {}
    uint64_t bits_;
};

enum class Load : uint8_t { kNever, kIfNeeded };

class Library {
public:
    // Fails with ENODEV.
    static Result<Library> open(Vendor vendor, Load load);

    template <typename Function>
    void operator()(const char* name, Function*& function) {
        function = reinterpret_cast<Function*>(find(name));
    }

    // Fails with ENODEV if a function was not found.
    Status check() const;

private:
    Library(void* handle, const char* name) : handle_(handle), name_(name) {}
    void* find(const char* name);

    void* handle_;
    const char* name_;
    const char* missing_ = nullptr;
};

// The process's one table of a driver's functions. `Api::bind(visit)` lists them.
template <typename Api>
Result<const Api*> load_api(Load load) {
    static std::atomic<const Api*> table = nullptr;
    if (const Api* known = table.load()) return known;
    auto library = Library::open(Api::kVendor, load);
    if (!library) return library.error();
    auto fresh = std::make_unique<Api>();
    fresh->bind(*library);
    if (Status status = library->check(); !status) return status.error();
    const Api* other = nullptr;
    return table.compare_exchange_strong(other, fresh.get()) ? fresh.release() : other;
}

}  // namespace pinmem::gpu
