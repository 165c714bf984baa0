// A call of the API that may ask the daemon several times: for less, after freeing its caches, or
// in rounds. While one lasts, only the first refusal on its thread is counted and logged.
#pragma once

namespace pinmem::client {

class OneCall {
public:
    // With `refused`, it goes on with a call whose refusal has been counted.
    explicit OneCall(bool refused = false) {
        ++depth_;
        refused_ |= refused;
    }
    OneCall(const OneCall&) = delete;
    OneCall& operator=(const OneCall&) = delete;
    ~OneCall() { refused_ &= --depth_ > 0; }

    static bool was_refused() { return refused_; }
    static void note_refusal() { refused_ = depth_ > 0; }

private:
    static inline thread_local unsigned depth_ = 0;
    static inline thread_local bool refused_ = false;
};

}  // namespace pinmem::client
