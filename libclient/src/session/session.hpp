// Requests that outlast a connection.
//
// A session makes its link again when it breaks or the process forks, and asks again. It also
// decides how long each kind of request waits for a daemon that is gone or silent.
#pragma once

#include <pinmem/slice.h>

#include <functional>

#include "libclient/src/session/link.hpp"

namespace pinmem::client {

// How often a waiting thread calls the client's `interrupted` callback.
inline constexpr std::chrono::milliseconds kInterruptPeriod{50};

struct Request {
    // Called for each try, with what is left of the timeout. Unset: wait for the Welcome.
    std::function<std::string(uint64_t id, uint32_t timeout_ms)> encode;
    uint32_t timeout_ms = 0;
    GrantReceiver* receiver = nullptr;  // if the answer is a grant

    // Set by the session.
    bool repeated = false;    // an earlier try may have taken effect
    Clock::time_point heard;  // when it began, or the daemon last showed that it lives
    bool unanswered = false;  // it failed for want of a daemon
};

// A request for a grant. `message` must outlive it, and gets what is left of the timeout.
template <typename Message>
Request grant_request(Message& message, uint32_t timeout_ms) {
    const auto encode = [&message](uint64_t id, uint32_t left_ms) {
        message.timeout_ms = left_ms;
        return protocol::encode(id, message);
    };
    return {encode, timeout_ms};
}

class Session {
public:
    Session(std::string path, const pinmem_connect_options& options);

    // A Failure comes back as an error.
    Result<Reply> exchange(Request& request);

    template <typename Answer, typename Question>
    Result<Answer> ask(const Question& question, Request& request) {
        request.encode = [&](uint64_t id, uint32_t) { return protocol::encode(id, question); };
        const auto reply = exchange(request);
        if (!reply) return reply.error();
        return protocol::decode<Answer>(reply->frame());
    }

    // Says that a lease's memory is unmapped, and waits briefly for the refund. A daemon that
    // misses this finds out by itself.
    void release(uint64_t lease);

    bool interruptible() const { return interrupted_ != nullptr; }
    bool interrupted() const { return interrupted_ != nullptr && interrupted_(user_) != 0; }

private:
    Result<std::shared_ptr<Link>> link();
    Result<Reply> try_once(Link& link, Request& request, Clock::time_point deadline);
    Status await(Link& link, Link::Call& call, Request& request, Clock::time_point deadline);
    Result<bool> wait(Link::Call& call, Clock::time_point until);
    Clock::time_point end_of_silence(Clock::time_point deadline) const;
    Status check_interrupt() const;
    Error no_answer(Request& request) const;
    Error no_daemon(const Error& cause) const;

    std::string path_;
    std::chrono::milliseconds patience_;
    bool has_fallback_;
    pinmem_interrupt_fn interrupted_;
    void* user_;

    std::atomic<uint64_t> next_id_ = kHelloId + 1;
    std::atomic<bool> daemon_absent_ = false;  // at the last try
    std::mutex mutex_;                         // taken only inside the fork gate
    std::shared_ptr<Link> link_;
};

}  // namespace pinmem::client
