#include "daemon/state/fd_store.hpp"

#include <sys/resource.h>
#include <sys/socket.h>
#include <systemd/sd-bus.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "common/result.hpp"
#include "daemon/base/log.hpp"

namespace pinmem::state {
namespace {

std::string name_of(Slot slot) {
    return concat("x", slot);
}

std::optional<Slot> slot_named(const std::string& name) {
    const auto slot =
        name.empty() ? std::nullopt : parse_number<uint32_t>(std::string_view(name).substr(1));
    return slot && *slot < kMostSlots && name == name_of(*slot) ? slot : std::nullopt;
}

// systemd sets $FDSTORE only from version 254 on.
Result<uint32_t> ask_systemd_for_limit() {
    sd_bus* opened = nullptr;
    if (const int error = sd_bus_open_system(&opened); error < 0) {
        return system_error(-error, "cannot reach the bus");
    }
    const std::unique_ptr<sd_bus, decltype(&sd_bus_close_unref)> bus(opened, sd_bus_close_unref);
    sd_bus_set_method_call_timeout(bus.get(), 5'000'000);
    uint32_t limit = 0;
    const int error = sd_bus_get_property_trivial(
        bus.get(), "org.freedesktop.systemd1", "/org/freedesktop/systemd1/unit/self",
        "org.freedesktop.systemd1.Service", "FileDescriptorStoreMax", nullptr, 'u', &limit);
    if (error < 0) return system_error(-error, "systemd does not answer on the bus");
    return limit;
}

StoreLimit configured_limit() {
    if (const char* text = secure_getenv("FDSTORE"))
        return {parse_number<uint32_t>(text).value_or(0)};
    const auto limit = ask_systemd_for_limit();
    if (limit) return {*limit};
    log::warning("cannot learn FileDescriptorStoreMax ({}); assuming {}", limit.error().message,
                 kMostSlots);
    return {kMostSlots, true};
}

}  // namespace

Result<Inheritance> take_inheritance() {
    Inheritance inheritance;
    char** names = nullptr;
    const int count = sd_listen_fds_with_names(1, &names);
    if (count < 0) return system_error(-count, "cannot take over the fds that systemd passed");
    for (int i = 0; i < count; ++i) {
        Fd fd(SD_LISTEN_FDS_START + i);
        const bool listens = sd_is_socket(fd.get(), AF_UNIX, 0, 1) > 0;
        if (listens && slot_named(names[i])) {
            inheritance.tenant_listeners.push_back({std::move(fd), names[i]});
        } else if (listens && !inheritance.listener) {
            inheritance.listener = std::move(fd);
        } else {
            inheritance.stored.push_back({std::move(fd), names[i]});
        }
        std::free(names[i]);
    }
    std::free(static_cast<void*>(names));
    return inheritance;
}

StoreLimit find_store_limit() {
    if (secure_getenv("NOTIFY_SOCKET") == nullptr) return {};
    const StoreLimit configured = configured_limit();
    uint32_t limit = std::min(configured.slots, kMostSlots);
    if (limit == 0) {
        log::warning("FileDescriptorStoreMax is 0, so a restart loses the stock and named slices");
    }
    // systemd needs room to shuffle the fds when it starts us, or it loses them all.
    rlimit files{};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur / 4 < limit) {
        limit = static_cast<uint32_t>(files.rlim_cur / 4);
        log::warning("LimitNOFILE is {}, which leaves room for only {} extents in the fd store",
                     files.rlim_cur, limit);
    }
    return {limit, configured.assumed};
}

FdStore::FdStore(StoreLimit limit)
    : limit_(limit.slots), assumed_(limit.assumed), taken_(kMostSlots) {}

bool FdStore::has_room() {
    const std::lock_guard lock(mutex_);
    return count_ < limit_;
}

std::optional<Slot> FdStore::inherit(const std::string& name) {
    const std::lock_guard lock(mutex_);
    const auto slot = slot_named(name);
    if (!slot || taken_[*slot]) return std::nullopt;
    taken_[*slot] = true;
    ++count_;
    return slot;
}

std::optional<Slot> FdStore::add(int fd) {
    if (limit_ == 0) return std::nullopt;
    std::unique_lock lock(mutex_);
    if (count_ >= limit_) {
        if (!std::exchange(warned_, true)) {
            log::warning(
                "the fd store is full at {} extents: a restart will lose further stock and named "
                "slices, and cannot revoke further leases ({})",
                limit_,
                limit_ < kMostSlots ? concat("raise FileDescriptorStoreMax, up to ", kMostSlots)
                                    : "use fewer and larger slices, or lower [limits] extents");
        }
        return std::nullopt;
    }
    const auto slot =
        static_cast<Slot>(std::find(taken_.begin(), taken_.end(), false) - taken_.begin());
    taken_[slot] = true;
    ++count_;
    lock.unlock();

    const std::string message = concat("FDSTORE=1\nFDPOLL=0\nFDNAME=", name_of(slot));
    const int sent = sd_pid_notify_with_fds(0, 0, message.c_str(), &fd, 1);
    if (sent > 0) return slot;
    lock.lock();
    taken_[slot] = false;
    --count_;
    if (!std::exchange(warned_, true)) {
        log::warning("cannot put an extent in the fd store: {}", errno_text(-sent));
    }
    return std::nullopt;
}

void FdStore::remove(const std::string& name) {
    sd_notify(0, concat("FDSTOREREMOVE=1\nFDNAME=", name).c_str());
}

void FdStore::remove(Slot slot) {
    // The slot is free only afterwards, so that systemd sees its next use after this removal.
    remove(name_of(slot));
    const std::lock_guard lock(mutex_);
    taken_[slot] = false;
    if (--count_ < limit_ / 2) warned_ = false;
}

}  // namespace pinmem::state
