// One connection to the daemon, shared by a process's threads, with no thread of its own.
//
// Each caller sends its own request. One waiting caller, the leader, reads the socket and serves
// the others, and hands that job on when it leaves. It maps the extents of every grant itself, so
// at most one batch of fds is open at a time. A link that breaks stays broken.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "libclient/src/session/fork_gate.hpp"
#include "libclient/src/session/socket.hpp"
#include "libclient/src/session/spinner.hpp"
#include "protocol/frame.hpp"
#include "protocol/transport.hpp"

namespace pinmem::client {

using Clock = std::chrono::steady_clock;

inline constexpr uint64_t kHelloId = 1;

// From now on, the process holds one batch of fds at a time over all its links.
void economise_on_fds();

struct Reply {
    protocol::Type type{};
    std::string body;  // empty for a grant, which is in its receiver

    protocol::Frame frame() const { return {.type = type, .body = body}; }
};

// Takes a grant's messages as they come. The link's leader calls it, which may be another thread.
class GrantReceiver {
public:
    virtual ~GrantReceiver() = default;
    // Takes note of a Grant or a Batch. Fails with EPROTO.
    virtual Status accept(const protocol::Frame& frame) = 0;
    // Maps the extents of the message that was accepted last.
    virtual void map(const ForkGate& gate, const protocol::Packet& packet) = 0;
    virtual bool complete() const = 0;
    // Unmaps what has come, to ask again.
    virtual void reset() = 0;
};

class Link final : ParentOnly {
public:
    // A request in flight. Its reply is ignored once it is destroyed, which a grant does not
    // allow: a link that still owes one is broken instead.
    class Call {
    public:
        // Sends `packet`. With kHelloId it sends nothing, and waits for the Welcome.
        Call(Link& link, uint64_t id, std::string_view packet, GrantReceiver* receiver = nullptr);
        Call(const Call&) = delete;
        Call& operator=(const Call&) = delete;
        ~Call();

        // True once it has ended. It may return before `until`, and does for a signal.
        bool wait(Clock::time_point until);
        void cancel();

        bool was_sent() const { return sent_; }
        // After the end: the reply, or why the link broke. ECONNRESET is worth another try.
        Result<Reply>& outcome() { return outcome_; }

    private:
        friend Link;

        Link& link_;
        uint64_t id_;
        GrantReceiver* receiver_;
        Result<Reply> outcome_ = Reply{};
        std::condition_variable wake_;
        bool sent_ = false;
        bool ended_ = false;
        bool following_ = false;     // asleep on wake_
        bool being_served_ = false;  // the leader is using receiver_
        bool slow_ = false;          // the reply did not come at once
    };

    // Connects without blocking, and sends the Hello.
    static Result<std::shared_ptr<Link>> open(const ForkGate& gate, const std::string& path);

    Link(const ForkGate& gate, Fd socket, uint64_t cookie);
    ~Link() override;

    bool broken() const { return broken_; }
    bool welcomed() const { return welcomed_; }
    // Set when a caller gave up on the daemon, and cleared by its next message.
    bool stalled() const { return stalled_; }

private:
    bool send(std::string_view packet);
    bool lead(Call& leader, Clock::time_point until);
    Status dispatch(const ForkGate& gate, protocol::Packet& packet);
    Status serve(const ForkGate& gate, Call& call, const protocol::Frame& frame,
                 protocol::Packet& packet, bool others_wait);
    Status read_greeting(const protocol::Frame& frame);
    void drop_in_child() noexcept override;

    // These need mutex_.
    void end(Call& call, Result<Reply> outcome);
    void break_with(Error reason);
    void appoint_leader();

    Socket socket_;
    std::atomic<bool> broken_ = false;
    std::atomic<bool> welcomed_ = false;
    std::atomic<bool> stalled_ = false;
    protocol::PacketBuffer buffer_{};  // the leader's
    Spinner spinner_;                  // likewise

    std::mutex mutex_;  // after the fork gate, never before
    std::vector<Call*> calls_;
    bool led_ = false;
    Error reason_{ECONNRESET, {}};
};

// The error that a Failure carries, made safe to show.
Error error_from(const protocol::Failure& failure);

}  // namespace pinmem::client
