// The client's `interrupted` callback, for waits that do not go through its session.
#pragma once

#include <algorithm>
#include <cerrno>

#include "libclient/src/session/calling.hpp"
#include "libclient/src/session/session.hpp"

namespace pinmem::heap {

// One for each wait. A default one never interrupts.
class Interrupts {
public:
    using Clock = client::Clock;

    Interrupts() = default;
    explicit Interrupts(const client::Session& session) {
        if (!session.interruptible()) return;
        session_ = &session;
        next_ = Clock::now() + client::kInterruptPeriod;
    }

    bool possible() const { return session_ != nullptr; }

    // Runs the callback if that is due, and fails with EINTR if it says so.
    Status check(const char* awaited) {
        if (Clock::now() < next_) return {};
        if (session_->interrupted()) {
            return fail(EINTR, "the wait for ", awaited, " was interrupted");
        }
        next_ = Clock::now() + client::kInterruptPeriod;
        return {};
    }

    // One sleep on `condition`, which may end early. The callback runs without `lock`, so the
    // caller must look at its state again afterwards.
    template <typename Condition, typename Lock>
    Status wait(Condition& condition, Lock& lock, Clock::time_point wake, const char* awaited) {
        if (Clock::now() < next_) {
            condition.wait_until(lock, std::min(wake, next_));
            return {};
        }
        lock.unlock();
        const client::ScopeExit relock([&] { lock.lock(); });
        return check(awaited);
    }

private:
    const client::Session* session_ = nullptr;
    Clock::time_point next_ = Clock::time_point::max();
};

// For a sleep that only a notification should end.
inline constexpr std::chrono::hours kLongSleep{1};

}  // namespace pinmem::heap
