#include "daemon/client/grant_sender.hpp"

namespace pinmem::client {

uint32_t naming_flags(const core::Naming& naming) {
    return (naming.published ? protocol::kIsPublished : 0) |
           (naming.persistent ? protocol::kIsPersistent : 0) |
           (naming.evictable ? protocol::kIsEvictable : 0);
}

// One slice on its way to one holder.
class GrantSender::Delivery final : public Transfer {
public:
    Delivery(GrantSender& sender, const core::Outcome& outcome, memory::Holder holder)
        : sender_(sender),
          reaper_(sender.reaper_),
          request_(outcome.request.caller.request),
          user_(outcome.request.owner->user()),
          lease_(outcome.lease),
          holder_(holder),
          pid_(outcome.request.owner->identity.pid),
          writable_(outcome.request.writable),
          arrived_(outcome.request.arrived) {
        reaper_.begin_delivery(lease_, holder_);
    }
    Delivery(const Delivery&) = delete;
    Delivery& operator=(const Delivery&) = delete;
    ~Delivery() override { reaper_.end_delivery(lease_, holder_, complete_); }

    bool finished() const override { return finished_; }
    Outgoing next() override;
    void sent() override {
        complete_ = finished_ && !failed_;
        if (complete_) sender_.leases_.note_holding(lease_, {holder_, pid_});
    }

private:
    protocol::Grant describe(const core::Lease& lease) const;
    Outgoing give_up(const Error& error) {
        finished_ = failed_ = true;
        return {request_, failure_packet(request_, error)};
    }

    GrantSender& sender_;
    lease::Reaper& reaper_;  // at exit, a connection outlives the sender
    uint64_t request_;
    std::shared_ptr<core::Account> user_;
    core::LeaseId lease_;
    memory::Holder holder_;
    uint32_t pid_;
    bool writable_;
    Clock::time_point arrived_;
    size_t next_piece_ = 0;
    bool finished_ = false;
    bool failed_ = false;
    bool complete_ = false;
};

protocol::Grant GrantSender::Delivery::describe(const core::Lease& lease) const {
    if (lease.is_charge) {
        const auto page = static_cast<uint64_t>(getpagesize());
        return {lease.id, page, page, page, page, Backing::kShmem, 0, lease.owner->identity.uid, 1};
    }
    const pool::Quality quality = sender_.extents_.quality(lease.pieces);
    protocol::Grant grant{.lease = lease.id,
                          .bytes = lease.bytes,
                          .requested_bytes = lease.requested,
                          .alignment = quality.material.alignment(lease.pieces.front().bytes),
                          .page_size = quality.material.page_size(),
                          .backing = quality.material.backing,
                          .flags = (quality.locked ? protocol::kIsLocked : 0) |
                                   (quality.was_registered ? protocol::kWasRegistered : 0) |
                                   (writable_ ? protocol::kIsWritable : 0),
                          .owner = lease.owner->identity.uid,
                          .extent_count = static_cast<uint32_t>(lease.pieces.size())};
    if (lease.naming) {
        grant.flags |= naming_flags(*lease.naming);
        if (holder_ == memory::kCreator) grant.flags |= protocol::kIsCreator;
        grant.metadata = lease.naming->metadata;
    }
    return grant;
}

Outgoing GrantSender::Delivery::next() {
    const core::Lease* lease = sender_.leases_.find(lease_);
    if (lease == nullptr) return give_up(fail(ECANCELED, "an administrator revoked the slice"));

    const size_t room =
        std::clamp<uint64_t>(sender_.server_.room_for_fds(*user_), 1, protocol::kMaxBatchFds);
    const size_t count = std::min(lease->pieces.size() - next_piece_, room);
    const auto batch = std::span(lease->pieces).subspan(next_piece_, count);
    auto fds = sender_.extents_.open_for(batch, holder_, writable_);
    if (!fds) return give_up(own_fault(fds.error()));
    std::vector<protocol::ExtentInfo> extents;
    extents.reserve(count);
    uint64_t bytes = 0;
    for (const core::Piece& piece : batch) {
        extents.push_back({piece.bytes, sender_.extents_.file(piece.extent).record.node});
        bytes += piece.bytes;
    }

    const Clock::time_point now = Clock::now();
    sender_.sending_(now, bytes, lease->bytes);
    Outgoing outgoing{.request = request_, .fds = std::move(*fds)};
    if (next_piece_ == 0) {
        protocol::Grant grant = describe(*lease);
        grant.extents = std::move(extents);
        if (lease->is_charge) {
            grant.extents.front().bytes = grant.bytes;
        } else {
            sender_.counters_.hand_out.observe(now - arrived_);
            if (grant.backing != Backing::kHugetlb) ++sender_.counters_.fallback_grants;
        }
        outgoing.packet = protocol::encode(request_, grant, count);
    } else {
        outgoing.packet = protocol::encode(request_, protocol::Batch{std::move(extents)}, count);
    }
    next_piece_ += count;
    finished_ = next_piece_ == lease->pieces.size();
    return outgoing;
}

GrantSender::GrantSender(Server& server, lease::LeaseTable& leases, lease::Reaper& reaper,
                         pool::ExtentTable& extents, Counters& counters, RefusalLog& refusals,
                         Sending sending)
    : server_(server),
      leases_(leases),
      reaper_(reaper),
      extents_(extents),
      counters_(counters),
      refusals_(refusals),
      sending_(std::move(sending)) {}

void GrantSender::run() {
    // A grant that cannot be sent ends its lease, which may serve somebody else.
    for (bool again = true; again;) {
        const Clock::time_point now = Clock::now();
        std::vector<core::Outcome> outcomes = leases_.serve(now);
        again = !outcomes.empty();
        for (const core::Outcome& outcome : outcomes) {
            if (!outcome.refusal) grant(outcome, now);
        }
        again |= reaper_.evict();

        // A client that saw another one die must not be refused for what that one held.
        std::optional<bool> freed;
        for (core::Outcome& outcome : outcomes) {
            if (!outcome.refusal) continue;
            const int code = outcome.refusal->error.code;
            const bool for_room = (code == EDQUOT || code == ENOSPC) && !outcome.request.retried;
            if (for_room && !freed) freed = reaper_.catch_up();
            if (for_room && *freed) {
                outcome.request.retried = true;
                leases_.submit(std::move(outcome.request));
            } else {
                refuse(outcome.request, *outcome.refusal);
            }
        }
    }
}

void GrantSender::grant(const core::Outcome& outcome, Clock::time_point now) {
    if (outcome.request.verb != core::Request::Verb::kCharge) ++counters_.grants;
    if (outcome.remote) ++counters_.remote_grants;
    if (outcome.request.paced) ++counters_.paced;
    if (outcome.request.waited) counters_.wait.observe(now - outcome.request.arrived);
    const core::Caller caller = outcome.request.caller;
    const core::Lease* lease = leases_.find(outcome.lease);
    if (lease == nullptr) {
        return refuse(outcome.request, {fail(ENOENT, "the slice ended while it was being opened")});
    }
    if (outcome.by_admin) {
        counters_.note_admin_access(
            outcome.request.owner->identity,
            concat("opened ", quote(lease->naming.value().name), " of uid ",
                   lease->owner->identity.uid, outcome.request.writable ? " for writing" : ""));
    }
    auto delivery = std::make_unique<Delivery>(*this, outcome,
                                               outcome.created ? memory::kCreator : next_holder_++);
    if (!outcome.created || std::ranges::none_of(lease->pieces, &core::Piece::trimmed)) {
        return send(std::move(delivery), caller, {});
    }
    trimming_[lease->id] = std::move(delivery);
    extents_.when_trimmed(lease->pieces, [this, caller, id = lease->id](const Status& trimmed) {
        send(std::move(trimming_.extract(id).mapped()), caller, trimmed);
    });
}

void GrantSender::send(std::unique_ptr<Transfer> delivery, core::Caller caller,
                       const Status& ready) {
    Connection* connection = server_.find(caller.connection);
    if (connection == nullptr) return;
    if (ready) return connection->send(std::move(delivery));
    delivery.reset();
    connection->fail(caller.request,
                     own_fault({ready.error().code, "pinmemd " + ready.error().message}));
}

void GrantSender::refuse(const core::Request& request, const core::Refusal& refusal) {
    const auto& process = request.owner->process();
    if (request.counted) {
        if (refusal.error.figures.requested > 0 && refusal.account != process) ++process->refusals;
        refusals_.add(request.owner->identity, refusal);
    }
    if (Connection* connection = server_.find(request.caller.connection)) {
        connection->fail(request.caller.request, refusal.error);
    }
}

}  // namespace pinmem::client
