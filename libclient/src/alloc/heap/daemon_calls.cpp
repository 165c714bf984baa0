#include "libclient/src/alloc/heap/daemon_calls.hpp"

namespace pinmem::heap {
namespace {

// Far more than a hand-out takes, and little beside the seconds that a silent daemon gets.
constexpr std::chrono::milliseconds kOverdue{100};

thread_local unsigned calls_of_this_thread = 0;

}  // namespace

DaemonCalls::Call::Call(DaemonCalls& calls, Lock& lock, size_t bytes)
    : calls_(calls), lock_(lock), bytes_(bytes), number_(calls.begun_++), older_(calls.newest_) {
    if (older_ != nullptr) ++calls_.overlaps_;
    calls_.newest_ = this;
    calls_.bytes_ += bytes_;
    ++calls_of_this_thread;
    lock_.unlock();
}

DaemonCalls::Call::~Call() {
    lock_.lock();
    --calls_of_this_thread;
    calls_.bytes_ -= bytes_;
    Call** link = &calls_.newest_;
    while (*link != this) link = &(*link)->older_;
    *link = older_;
    calls_.ended_.notify_all();
}

bool DaemonCalls::inside_one() {
    return calls_of_this_thread > 0;
}

bool DaemonCalls::give_way(Lock& lock, const std::function<bool()>& served) {
    if (bytes_ == 0) return false;
    waits_.fetch_add(1, std::memory_order_relaxed);
    const auto overdue = newest_->start_ + kOverdue;
    while (bytes_ != 0 && ended_.wait_until(lock, overdue) == std::cv_status::no_timeout) {
        if (served()) return true;
    }
    return false;
}

Status DaemonCalls::await_all(Lock& lock, Interrupts interrupts) {
    for (const uint64_t now = begun_; any_before(now, false);) {
        const auto wake = client::Clock::now() + kLongSleep;
        if (Status status = interrupts.wait(ended_, lock, wake, "pinmemd"); !status) return status;
    }
    return {};
}

void DaemonCalls::await_releases(Lock& lock) {
    if (!inside_one()) ended_.wait(lock, [this, now = begun_] { return !any_before(now, true); });
}

bool DaemonCalls::any_before(uint64_t number, bool releases_only) const {
    for (const Call* call = newest_; call != nullptr; call = call->older_) {
        if (call->number_ < number && (!releases_only || call->bytes_ == 0)) return true;
    }
    return false;
}

}  // namespace pinmem::heap
