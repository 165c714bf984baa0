#include "daemon/client/request_handler.hpp"

#include "daemon/client/requests.hpp"

namespace pinmem::client {

Status RequestHandler::handle(Connection& connection, const protocol::Frame& frame) {
    using namespace protocol;
    if (frame.type == Type::kAck) return {};
    if (frame.type == Type::kHello) return fail(EPROTO, "a connection has one hello");
    return dispatch<Acquire, Release, Cancel, Open, Publish, Remove, ListNames, GetStats, Charge>(
        {connection, frame.request}, frame);
}

template <typename Message, typename... Others>
Status RequestHandler::dispatch(Call call, const protocol::Frame& frame) {
    Status answer;
    if (frame.type == Message::kType) {
        const auto message = protocol::decode<Message>(frame);
        if (!message) return message.error();
        answer = on(call, *message);
    } else if constexpr (sizeof...(Others) > 0) {
        return dispatch<Others...>(call, frame);
    } else {
        answer = fail(EOPNOTSUPP, "pinmemd " PINMEM_VERSION " knows no request of type ",
                      static_cast<unsigned>(frame.type), " (upgrade it)");
    }
    if (!answer) call.connection.fail(call.request, answer.error());
    return {};
}

void RequestHandler::closed(uint64_t connection) {
    leases_.cancel([&](const core::Request& r) { return r.caller.connection == connection; });
    reaper_.check_detached_soon();
}

template <typename Message>
Status RequestHandler::on(Call call, const Message& message) {
    core::Request asked{
        .caller = call.caller(), .owner = call.connection.owner(), .arrived = Clock::now()};
    if (Status status = read_request(message, asked); !status) return status;
    if (const auto refusal = server_.check_room_for_fds(call.connection.user())) {
        sender_.refuse(asked, *refusal);
        return {};
    }
    pacer_.make_way(asked.arrived, 0);
    // A name must not seem to exist because its holders' exit has not been noticed yet.
    if (asked.naming) reaper_.catch_up();
    leases_.submit(std::move(asked));
    return {};
}

// The message is only a reason to ask the kernel, so anybody may send it.
Status RequestHandler::on(Call call, const protocol::Release& message) {
    reaper_.examine(message.lease, [this, caller = call.caller()](bool ended) {
        Connection* open = server_.find(caller.connection);
        if (open != nullptr) open->reply(caller.request, protocol::Released{ended});
    });
    leases_.note_release(call.owner(), message.lease);
    return {};
}

Status RequestHandler::on(Call call, const protocol::Cancel& /*message*/) {
    leases_.cancel([&](const core::Request& waiting) { return waiting.caller == call.caller(); });
    return {};
}

Status RequestHandler::on(Call call, const protocol::Publish& message) {
    if (message.metadata.size() > protocol::kMaxMetadataBytes) {
        return fail(E2BIG, "metadata has at most ", protocol::kMaxMetadataBytes,
                    " bytes, and this has ", message.metadata.size());
    }
    Status status = leases_.publish(call.owner(), message.lease, message.metadata);
    return status ? call.reply(protocol::Done{}) : status;
}

Status RequestHandler::on(Call call, const protocol::Remove& message) {
    if (Status status = protocol::check_name(message.name); !status) return status;
    reaper_.catch_up();
    const core::Owner& caller = call.owner();
    const uint32_t owner = name_owner(message.owner, caller);
    const auto lease = leases_.remove_name(caller, owner, message.name);
    if (!lease) return lease.error();
    if (!core::Names::owns(caller.identity, *leases_.find(*lease))) {
        counters_.note_admin_access(caller.identity,
                                    concat("removed ", quote(message.name), " of uid ", owner));
    }
    reaper_.examine(*lease);
    return call.reply(protocol::Done{});
}

Status RequestHandler::on(Call call, const protocol::ListNames& message) {
    reaper_.catch_up();
    const core::Owner& caller = call.owner();
    const auto& leases = leases_.all();
    const Clock::time_point now = Clock::now();
    protocol::Names reply;
    unsigned as_admin = 0;
    for (auto it = leases.upper_bound(message.after_lease); it != leases.end() && !reply.more;
         ++it) {
        const core::Lease& lease = it->second;
        const core::Access access = leases_.names().may_list(caller.identity, lease);
        if (!lease.naming || access == core::Access::kDenied) continue;
        reply.more = reply.names.size() == protocol::kMaxNamesPerReply;
        if (reply.more) break;
        if (access == core::Access::kAsAdmin) ++as_admin;
        const core::Identity& creator = lease.owner->identity;
        reply.names.push_back({lease.id, lease.naming->name, creator.uid, creator.gid,
                               lease.naming->mode, naming_flags(*lease.naming),
                               leases_.count_holders(lease), lease.bytes, lease.requested,
                               lease.age_ms(now), lease.naming->ttl_left_ms(now)});
    }
    if (as_admin > 0) {
        counters_.note_admin_access(caller.identity,
                                    concat("listed ", as_admin, " names of others"));
    }
    return call.reply(reply);
}

Status RequestHandler::on(Call call, const protocol::GetStats& /*message*/) {
    const core::Owner& caller = call.owner();
    const core::Bytes bytes = pools_.bytes();
    protocol::Stats stats{bytes.capacity,          bytes.ready,
                          bytes.refilling,         bytes.leased,
                          bytes.missing,           caller.process()->used,
                          caller.process()->limit, caller.user()->used,
                          caller.user()->limit};
    stats.uid = caller.identity.uid;
    stats.evictable = bytes.evictable;
    if (const core::Account* binding = caller.binding()) stats.headroom = binding->room();
    for (const core::Pool& pool : pools_.all()) {
        const bool smaller = stats.page_size == 0 || pool.unit() < stats.page_size;
        if (pool.target() > 0 && smaller) stats.page_size = pool.unit();
    }
    return call.reply(stats);
}

}  // namespace pinmem::client
