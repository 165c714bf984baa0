#include "libclient/preload/service.hpp"

#include "common/size.hpp"

namespace pinmem::preload {
namespace {

using namespace std::chrono_literals;

// Finding no daemon takes microseconds, and finding a hung one takes seconds.
constexpr auto kPauseIfAbsent = 1s;
constexpr auto kPauseIfHung = 60s;
// Each slice takes at least one of its user's 8,192 extents, which charges and others need too.
constexpr size_t kMostSlices = 1024;

}  // namespace

void ReleaseSlice::operator()(pinmem_slice* slice) const noexcept {
    client::quietly([&] { return client::release(client::SliceHandle(slice)); });
    --*count;
}

void Service::Pause::start(const Error& cause) {
    const std::scoped_lock lock(mutex_);
    cause_ = cause;
    until_ = client::Clock::now() + (cause.code == ETIMEDOUT ? kPauseIfHung : kPauseIfAbsent);
}

Status Service::Pause::check() {
    const std::scoped_lock lock(mutex_);
    return client::Clock::now() < until_ ? Status(cause_) : Status();
}

Error Service::noted(Error error) {
    if (error.code == ECONNREFUSED || error.code == ETIMEDOUT || error.code == EPROTO) {
        contact_.start(error);
        charging_.start(error);
    }
    return error;
}

Result<pinmem_client*> Service::client() {
    const std::scoped_lock lock(connecting_);
    if (Status status = contact_.check(); !status) return status.error();
    if (client_) return client_.get();
    auto connected = client::connect({.reconnect_ms = 1});
    if (connected) return (client_ = std::move(*connected)).get();
    // A limit on connections must not pass for a quota in bytes.
    Error error = connected.error();
    if (error.code == EDQUOT) error.code = ENOBUFS;
    // The library's own advice is for a program that can choose a fallback.
    if (error.code == ECONNREFUSED) {
        error.message = "pinmemd does not answer (start pinmemd.service, or set PINMEM_SOCKET)";
    }
    contact_.start(error);
    return error;
}

// A pool of 1 GiB pages would spend a whole one on a few megabytes.
Status Service::check_waste(pinmem_client& client, size_t bytes) {
    if (page_size_ == 0) {
        const auto stats = client::get_stats(client);
        if (!stats) return noted(stats.error());
        page_size_ = std::max<uint64_t>(stats->page_size, 1);
    }
    const uint64_t waste = round_up(bytes, page_size_) - bytes;
    if (waste <= std::max(2 * kMiB, bytes / 8)) return {};
    return fail(EINVAL, "pages of ", format_size(page_size_), " would waste ", format_size(waste),
                " (add a pool of 2 MiB pages)");
}

Result<Slice> Service::acquire(size_t bytes) {
    if (slices_ >= kMostSlices) {
        return fail(ENOBUFS, "the process has ", kMostSlices, " slices (allocate larger blocks)");
    }
    const auto connected = client();
    if (!connected) return connected.error();
    if (Status status = check_waste(**connected, bytes); !status) return status.error();
    auto slice = client::acquire(**connected, bytes,
                                 {.flags = PINMEM_TENTATIVE, .registration = PINMEM_REGISTER_OFF});
    if (!slice) return noted(slice.error());
    ++slices_;
    return Slice(slice->release(), {&slices_});
}

Result<Charge> Service::charge(size_t bytes, const pinmem_charge_options& options) {
    if (Status status = charging_.check(); !status) return status.error();
    const auto connected = client();
    auto charged = connected ? client::charge(**connected, bytes, options) : connected.error();
    if (charged && (*charged)->lease == 0) {
        charged = fail(EOPNOTSUPP, "pinmemd is too old for charges (upgrade it)");
    }
    // EINVAL is about this one size.
    if (charged || charged.error().code == EDQUOT || charged.error().code == EINVAL) return charged;
    charging_.start(noted(charged.error()));
    return charged;
}

}  // namespace pinmem::preload
