// systemd's fd store, which keeps extents and tenants' sockets alive through a restart. Safe on any
// thread. Adding and removing can block on systemd, so they are for workers.
//
// systemd drops what exceeds its limit without a word, and loses the whole store if the names
// exceed 128 KiB together. So the daemon counts for itself, and names are short, reused numbers.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/fd.hpp"
#include "common/result.hpp"

namespace pinmem::state {

using Slot = uint32_t;

// This many names of up to six characters and a colon stay under 128 KiB.
inline constexpr uint32_t kMostSlots = 16384;

struct StoredFd {
    Fd fd;
    std::string name;
};

// What systemd passed at start. Call it before there are threads: it changes the environment.
struct Inheritance {
    Fd listener;
    std::vector<StoredFd> tenant_listeners;
    std::vector<StoredFd> stored;
};
Result<Inheritance> take_inheritance();

struct StoreLimit {
    uint32_t slots = 0;    // FileDescriptorStoreMax, as far as the names allow; 0 outside systemd
    bool assumed = false;  // systemd did not tell, so it may drop extents that count as stored
};
// May ask the bus and block.
StoreLimit find_store_limit();

class FdStore {
public:
    explicit FdStore(StoreLimit limit);

    uint32_t limit() const { return limit_; }
    bool limit_is_assumed() const { return assumed_; }
    bool has_room();
    // Takes over an fd that came back from the store under `name`.
    std::optional<Slot> inherit(const std::string& name);
    // Nothing if there is no store, or if it is full, which is logged.
    std::optional<Slot> add(int fd);
    void remove(Slot slot);
    static void remove(const std::string& name);

private:
    const uint32_t limit_;
    const bool assumed_;
    std::mutex mutex_;
    std::vector<bool> taken_;
    uint32_t count_ = 0;
    bool warned_ = false;
};

}  // namespace pinmem::state
