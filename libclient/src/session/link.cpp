#include "libclient/src/session/link.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

namespace pinmem::client {
namespace {

using protocol::Type;

// A reply that comes at once is read with no poll, inside the fork gate. This bounds what that
// costs a fork. Longer waits poll outside the gate.
constexpr timeval kQuickReply{.tv_usec = 4000};
// A socket that stays full for this long has no daemon reading it.
constexpr timeval kSendLimit{.tv_sec = 2};
// Nothing wakes a poll when another thread closes its fd, so it looks again after this long.
constexpr int64_t kLongestPollMs = 1000;

std::atomic<bool> fds_are_scarce = false;

Error hung_up() {
    return {ECONNRESET, "the connection broke"};
}

Error bad_message(const Error& detail) {
    return fail(EPROTO, "pinmemd sent a bad message: ", detail.message);
}

// True also if the socket is gone, which the read then reports.
bool wait_readable(int socket, Clock::time_point until) {
    if (socket < 0) return true;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now()).count();
    pollfd watched{.fd = socket, .events = POLLIN};
    return ::poll(&watched, 1, static_cast<int>(std::clamp<int64_t>(left, 0, kLongestPollMs))) > 0;
}

}  // namespace

void economise_on_fds() {
    fds_are_scarce = true;
}

Error error_from(const protocol::Failure& failure) {
    constexpr uint32_t kLargestErrno = 4095;
    const bool sound = failure.code > 0 && failure.code <= kLargestErrno;
    return {sound ? static_cast<int>(failure.code) : EPROTO,
            printable(failure.message),
            {failure.requested, failure.used, failure.limit}};
}

Result<std::shared_ptr<Link>> Link::open(const ForkGate& gate, const std::string& path) {
    const auto address = protocol::socket_address(path);
    if (!address) return address.error();
    Fd socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int fd = socket.get();
    const uint64_t cookie = fd < 0 ? 0 : Socket::cookie_of(fd);
    if (cookie == 0 ||
        ::connect(fd, reinterpret_cast<const sockaddr*>(&*address), sizeof(*address)) < 0 ||
        ::fcntl(fd, F_SETFL, 0) < 0 ||
        ::setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &kQuickReply, sizeof(timeval)) < 0 ||
        ::setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &kSendLimit, sizeof(timeval)) < 0) {
        const int code = errno;
        return Error{code, errno_text(code)};
    }
    // If this fails the daemon has hung up, and the first read says why.
    protocol::send_packet(fd, protocol::encode(kHelloId, protocol::Hello{}));
    return std::make_shared<Link>(gate, std::move(socket), cookie);
}

Link::Link(const ForkGate& gate, Fd socket, uint64_t cookie) : socket_(std::move(socket), cookie) {
    enlist(gate);
}

Link::~Link() {
    const ForkGate gate;
    delist(gate);
    socket_.close();
}

void Link::drop_in_child() noexcept {
    socket_.close();
    broken_ = true;
}

bool Link::send(std::string_view packet) {
    const int code = protocol::send_packet(socket_.checked_fd(), packet);
    // After a hang-up the daemon's reason may still be there to read.
    if (code != 0 && code != EPIPE && code != ECONNRESET) {
        Error reason = hung_up();
        const std::scoped_lock lock(mutex_);
        break_with(std::move(reason));
    }
    return code == 0;
}

void Link::end(Call& call, Result<Reply> outcome) {
    call.outcome_ = std::move(outcome);
    call.ended_ = true;
    std::erase(calls_, &call);
    if (call.following_) call.wake_.notify_one();
}

void Link::break_with(Error reason) {
    if (!broken_.exchange(true)) {
        reason_ = std::move(reason);
        ::shutdown(socket_.checked_fd(), SHUT_RDWR);
        // Unread grants would keep their leases for as long as the socket is open.
        while (::recv(socket_.checked_fd(), nullptr, 0, MSG_DONTWAIT | MSG_TRUNC) > 0) {
        }
    }
    for (Call* call : std::vector(calls_)) {
        if (!call->being_served_) end(*call, reason_);
    }
}

void Link::appoint_leader() {
    if (led_) return;
    const auto next = std::ranges::find_if(calls_, [](Call* call) { return call->following_; });
    if (next != calls_.end()) (*next)->wake_.notify_one();
}

// Reads and serves one packet. False if the wait ran out, a signal came, or it is time to
// look again.
bool Link::lead(Call& leader, Clock::time_point until) {
    const bool alone = fds_are_scarce;
    const bool polls = leader.slow_ || alone;
    if (polls && !wait_readable(socket_.checked_fd(), until)) return false;

    const ForkGate gate(alone);
    protocol::Packet packet;
    int code = 0;
    // Once for the whole spin, while the daemon works, so that it does not delay the reply.
    const int socket = socket_.checked_fd();
    const auto receive = [&](int flags) {
        code = protocol::receive_packet(socket, buffer_, packet, flags);
        return code != EAGAIN;
    };
    if (polls) {
        receive(MSG_DONTWAIT);
    } else if (!spinner_.spin([&] { return receive(MSG_DONTWAIT); })) {
        receive(0);
    }
    if (code == EINTR) return false;
    if (code == EAGAIN) leader.slow_ = true;
    // A reset is reported once, ahead of what is still there to read.
    if (code == EAGAIN || code == ECONNRESET) return true;

    stalled_ = false;
    const Status status = code != 0 || packet.bytes.empty() ? hung_up() : dispatch(gate, packet);
    if (!status) {
        const std::scoped_lock lock(mutex_);
        break_with(status.error());
    }
    return true;
}

Status Link::read_greeting(const protocol::Frame& frame) {
    if (frame.type == Type::kFailure) {
        const auto failure = protocol::decode<protocol::Failure>(frame);
        return failure ? error_from(*failure) : bad_message(failure.error());
    }
    const auto welcome = protocol::decode<protocol::Welcome>(frame);
    if (!welcome) return bad_message(welcome.error());
    if (welcome->version != protocol::kVersion) {
        return fail(EPROTONOSUPPORT, "pinmemd ", printable(welcome->daemon_version),
                    " chose protocol version ", welcome->version, ", and this library speaks ",
                    protocol::kVersion, " (upgrade the older one)");
    }
    welcomed_ = true;
    return {};
}

// An error breaks the link.
Status Link::dispatch(const ForkGate& gate, protocol::Packet& packet) {
    const auto frame = protocol::parse_frame(packet.bytes);
    if (!frame) return bad_message(frame.error());
    if (!packet.lost_fds && packet.fds.size() != frame->fd_count) {
        return bad_message(
            fail(EPROTO, "it announces ", frame->fd_count, " fds and has ", packet.fds.size()));
    }
    if (!welcomed_ || (frame->request == 0 && frame->type == Type::kFailure)) {
        if (Status status = read_greeting(*frame); !status) return status;
    }

    std::unique_lock lock(mutex_);
    const auto found = std::ranges::find(calls_, frame->request, &Call::id_);
    Call* call = found == calls_.end() ? nullptr : *found;
    const bool grants = frame->type == Type::kGrant || frame->type == Type::kBatch;
    if (grants ? call == nullptr || call->receiver_ == nullptr : frame->fd_count > 0) {
        return bad_message(fail(EPROTO, "it grants memory that nobody asked for"));
    }
    if (call == nullptr) return {};
    if (!grants) {
        end(*call, Reply{frame->type, std::string(frame->body)});
        return {};
    }

    // A request that is not in calls_ by now will be sent after this read, and does for an Ack.
    const bool others_wait = calls_.size() > 1;
    call->being_served_ = true;
    lock.unlock();
    Status status;
    try {
        status = serve(gate, *call, *frame, packet, others_wait);
    } catch (const std::bad_alloc&) {
        status = Error{ENOMEM, "out of memory"};  // short enough to need none
    }
    packet.fds.clear();
    lock.lock();
    call->being_served_ = false;
    if (status && call->receiver_->complete()) {
        end(*call, Reply{Type::kGrant, {}});
    } else if (broken_) {
        end(*call, reason_);
    } else {
        call->wake_.notify_one();
    }
    return status;
}

Status Link::serve(const ForkGate& gate, Call& call, const protocol::Frame& frame,
                   protocol::Packet& packet, bool others_wait) {
    if (Status status = call.receiver_->accept(frame); !status) return bad_message(status.error());
    // Before mapping, so that the daemon works meanwhile.
    if (others_wait || !call.receiver_->complete()) {
        send(protocol::encode(call.id_, protocol::Ack{}));
    }
    call.receiver_->map(gate, packet);
    return {};
}

Link::Call::Call(Link& link, uint64_t id, std::string_view packet, GrantReceiver* receiver)
    : link_(link), id_(id), receiver_(receiver) {
    {
        const std::scoped_lock lock(link_.mutex_);
        if (link_.broken_) {
            link_.end(*this, link_.reason_);
            return;
        }
        link_.calls_.push_back(this);
    }
    sent_ = id == kHelloId || link_.send(packet);
}

Link::Call::~Call() {
    std::unique_lock lock(link_.mutex_);
    following_ = true;
    wake_.wait(lock, [&] { return !being_served_; });
    if (ended_) return;
    std::erase(link_.calls_, this);
    link_.stalled_ = true;
    if (receiver_ != nullptr) link_.break_with({ECONNRESET, "no answer"});
    link_.appoint_leader();
}

bool Link::Call::wait(Clock::time_point until) {
    std::unique_lock lock(link_.mutex_);
    for (bool patient = true; patient && !ended_;) {
        if (link_.led_) {
            following_ = true;
            patient = wake_.wait_until(lock, until) == std::cv_status::no_timeout;
            following_ = false;
            continue;
        }
        link_.led_ = true;
        lock.unlock();
        bool out_of_memory = false;
        try {
            patient = link_.lead(*this, until);
        } catch (const std::bad_alloc&) {
            out_of_memory = true;
        }
        lock.lock();
        link_.led_ = false;
        if (out_of_memory) link_.break_with({ENOMEM, "out of memory"});
        patient = patient && !ended_ && Clock::now() < until;
    }
    link_.appoint_leader();
    return ended_;
}

void Link::Call::cancel() {
    link_.send(protocol::encode(id_, protocol::Cancel{}));
}

}  // namespace pinmem::client
