#include "libclient/src/session/session.hpp"

#include <poll.h>

#include <algorithm>

namespace pinmem::client {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

constexpr milliseconds kDefaultPatience = 10s;
// A socket that refuses belongs to a daemon that is restarting, or to one that is long dead.
constexpr milliseconds kFirstConnectWait = 500ms;
// What a daemon that is merely busy gets, to answer a Release or a Cancel.
constexpr milliseconds kCourtesy = 2s;
constexpr milliseconds kCourtesyWhenStalled = 20ms;
constexpr milliseconds kLastLook = 100ms;
// A request that brings the daemon down every time must not do so for ever.
constexpr int kMostRestarts = 200;
constexpr auto kNever = Clock::time_point::max();

Clock::time_point deadline_for(uint32_t timeout_ms) {
    if (timeout_ms == 0 || timeout_ms == protocol::kWaitForever) return kNever;
    return Clock::now() + milliseconds(timeout_ms);
}

uint32_t time_left(const Request& request, Clock::time_point deadline) {
    if (deadline == kNever) return request.timeout_ms;
    // Never 0, which would turn "timed out" into "would have to wait".
    const int64_t left = std::chrono::ceil<milliseconds>(deadline - Clock::now()).count();
    return static_cast<uint32_t>(std::clamp<int64_t>(left, 1, request.timeout_ms));
}

bool wait_through_signals(Link::Call& call, milliseconds limit) {
    const auto until = Clock::now() + limit;
    while (!call.wait(until)) {
        if (Clock::now() >= until) return false;
    }
    return true;
}

bool may_be_restarting(int code) {
    return code == ENOENT || code == ECONNREFUSED || code == ECONNRESET || code == EAGAIN;
}

Result<Reply> unwrap_failure(Result<Reply> reply) {
    if (!reply || reply->type != protocol::Type::kFailure) return reply;
    const auto failure = protocol::decode<protocol::Failure>(reply->frame());
    if (!failure) return failure.error();
    return error_from(*failure);
}

}  // namespace

Session::Session(std::string path, const pinmem_connect_options& options)
    : path_(std::move(path)),
      patience_(options.reconnect_ms == 0 ? kDefaultPatience : milliseconds(options.reconnect_ms)),
      has_fallback_(options.fallback != PINMEM_FALLBACK_NONE),
      interrupted_(options.interrupted),
      user_(options.user) {}

Result<std::shared_ptr<Link>> Session::link() {
    std::shared_ptr<Link> old;  // its destructor needs the gate
    const ForkGate gate;
    const std::scoped_lock lock(mutex_);
    if (link_ && !link_->broken()) return link_;
    old = std::move(link_);
    auto opened = Link::open(gate, path_);
    if (opened) link_ = *opened;
    return opened;
}

Result<Reply> Session::exchange(Request& request) {
    const auto deadline = deadline_for(request.timeout_ms);
    const bool first_contact = !request.encode;
    request.heard = Clock::now();
    auto give_up = kNever;
    milliseconds pause = 1ms;
    for (int restarts = 0;;) {
        Error cause;
        if (const auto current = link(); current) {
            auto reply = try_once(**current, request, deadline);
            if (reply || reply.error().code != ECONNRESET) {
                daemon_absent_ = request.unanswered;
                return unwrap_failure(std::move(reply));
            }
            cause = reply.error();
            if (request.receiver != nullptr) request.receiver->reset();
            // Another thread broke the link on giving up. That is no restart, which would make this
            // one wait all over again.
            if (!(*current)->stalled()) request.heard = Clock::now();
            if (Clock::now() - request.heard >= std::max(patience_, kCourtesy) + kCourtesy) {
                daemon_absent_ = true;
                return no_answer(request);
            }
            if ((*current)->welcomed() && ++restarts < kMostRestarts) {
                give_up = kNever;
                pause = 1ms;
                daemon_absent_ = false;
            }
        } else {
            cause = current.error();
        }

        const auto now = Clock::now();
        const bool first_failure = give_up == kNever;
        if (first_failure) {
            const bool refused = first_contact && cause.code == ECONNREFUSED;
            give_up = now + (refused ? std::min(patience_, kFirstConnectWait) : patience_);
        }
        const bool expected_back = first_contact ? cause.code != ENOENT || !first_failure
                                                 : !(has_fallback_ && daemon_absent_);
        if (!may_be_restarting(cause.code) || !expected_back || now >= give_up) {
            daemon_absent_ = request.unanswered = !is_out_of_resources(cause.code);
            return no_daemon(cause);
        }
        if (now >= deadline) {
            daemon_absent_ = request.unanswered = true;
            return fail(ETIMEDOUT, "timed out after ", request.timeout_ms,
                        " ms: ", no_daemon(cause).message);
        }
        ::poll(nullptr, 0, static_cast<int>(pause.count()));
        pause = std::min(pause * 2, kInterruptPeriod);
        if (Status status = check_interrupt(); !status) return status.error();
    }
}

Result<Reply> Session::try_once(Link& link, Request& request, Clock::time_point deadline) {
    const uint64_t id = request.encode ? next_id_++ : kHelloId;
    const std::string packet =
        request.encode ? request.encode(id, time_left(request, deadline)) : std::string();
    Link::Call call(link, id, packet, request.receiver);
    if (Status status = await(link, call, request, deadline); !status) {
        if (request.receiver == nullptr) return status.error();
        // A grant may cross the Cancel. It is then in the receiver, for the caller to give back.
        call.cancel();
        wait_through_signals(call, request.unanswered ? kCourtesyWhenStalled : kCourtesy);
        return status.error();
    }
    request.repeated = request.repeated || (!call.outcome() && call.was_sent());
    return std::move(call.outcome());
}

// The daemon keeps the request's timeout, and a refill may take any time. So a grant is awaited
// for as long as the daemon answers other questions.
Status Session::await(Link& link, Link::Call& call, Request& request, Clock::time_point deadline) {
    for (;;) {
        auto ended = wait(call, end_of_silence(deadline));
        if (ended && !*ended && request.receiver != nullptr) {
            const uint64_t id = next_id_++;
            Link::Call probe(link, id, protocol::encode(id, protocol::GetStats{}));
            ended = wait(probe, end_of_silence(deadline));
            if (ended && *ended) {
                if (probe.outcome()) request.heard = Clock::now();
                continue;
            }
        }
        if (!ended) return ended.error();
        if (*ended) return {};
        return no_answer(request);
    }
}

Error Session::no_answer(Request& request) const {
    request.unanswered = true;
    return fail(ETIMEDOUT, "pinmemd at ", printable(path_), " has not answered in ",
                std::chrono::ceil<milliseconds>(Clock::now() - request.heard).count(),
                " ms (see systemctl status pinmemd)");
}

Clock::time_point Session::end_of_silence(Clock::time_point deadline) const {
    const auto now = Clock::now();
    return std::max(now + kCourtesy, std::min(now + patience_, deadline));
}

// Whether the call ended in time. Fails with EINTR.
Result<bool> Session::wait(Link::Call& call, Clock::time_point until) {
    for (;;) {
        const auto next = interrupted_ != nullptr ? Clock::now() + kInterruptPeriod : until;
        if (call.wait(std::min(until, next))) return true;
        if (Status status = check_interrupt(); !status) return status.error();
        // The time may have passed with this process stopped, and the answer waiting to be read.
        if (Clock::now() >= until) return wait_through_signals(call, kLastLook);
    }
}

Status Session::check_interrupt() const {
    if (!interrupted()) return {};
    return fail(EINTR, "the wait for pinmemd was interrupted");
}

void Session::release(uint64_t lease) {
    // The first link may turn out to be that of a daemon that has since restarted.
    for (int tries = 0; tries < 2; ++tries) {
        const auto current = link();
        if (!current) return;
        Link& open = **current;
        const uint64_t id = next_id_++;
        Link::Call call(open, id, protocol::encode(id, protocol::Release{lease}));
        // Only the first of many releases waits out a stopped daemon.
        const bool ended = wait_through_signals(call, kCourtesyWhenStalled) ||
                           (!open.stalled() && wait_through_signals(call, kCourtesy));
        if (!ended || call.outcome()) return;
    }
}

Error Session::no_daemon(const Error& cause) const {
    const std::string what =
        concat("cannot reach pinmemd at ", printable(path_), ": ", cause.message);
    if (is_out_of_resources(cause.code)) return {cause.code, what};
    if (cause.code == EACCES || cause.code == EPERM) {
        return fail(cause.code, what, " (check the modes of the socket and its directory)");
    }
    // One code for all, since ENOENT and EAGAIN have other meanings for named slices.
    return fail(ECONNREFUSED, what,
                " (start pinmemd.service, set PINMEM_SOCKET, or choose a fallback)");
}

}  // namespace pinmem::client
