// What each of a client's messages does. A request for a slice goes into the lease table's queue,
// and the grant sender answers it. Every other message is answered here.
#pragma once

#include "daemon/client/grant_sender.hpp"
#include "daemon/memory/pacer.hpp"

namespace pinmem::client {

class RequestHandler final : public Handler {
public:
    RequestHandler(Server& server, GrantSender& sender, lease::LeaseTable& leases,
                   lease::Reaper& reaper, const core::Pools& pools, memory::Pacer& pacer,
                   Counters& counters)
        : server_(server),
          sender_(sender),
          leases_(leases),
          reaper_(reaper),
          pools_(pools),
          pacer_(pacer),
          counters_(counters) {}

    Status handle(Connection& connection, const protocol::Frame& frame) override;
    void closed(uint64_t connection) override;

private:
    struct Call {
        Connection& connection;
        uint64_t request;

        const core::Owner& owner() const { return *connection.owner(); }
        core::Caller caller() const { return {connection.id(), request}; }
        Status reply(const auto& message) const {
            connection.reply(request, message);
            return {};
        }
    };

    template <typename Message, typename... Others>
    Status dispatch(Call call, const protocol::Frame& frame);
    // An error from these is the request's answer. The first is for Acquire, Open and Charge.
    template <typename Message>
    Status on(Call call, const Message& message);
    Status on(Call call, const protocol::Release& message);
    Status on(Call call, const protocol::Cancel& message);
    Status on(Call call, const protocol::Publish& message);
    Status on(Call call, const protocol::Remove& message);
    Status on(Call call, const protocol::ListNames& message);
    Status on(Call call, const protocol::GetStats& message);

    Server& server_;
    GrantSender& sender_;
    lease::LeaseTable& leases_;
    lease::Reaper& reaper_;
    const core::Pools& pools_;
    memory::Pacer& pacer_;
    Counters& counters_;
};

}  // namespace pinmem::client
