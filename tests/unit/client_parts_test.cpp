// daemon/client and the commands of daemon/admin, with a client on the test's own thread.
#include "daemon/admin/commands.hpp"
#include "daemon/admin/views.hpp"
#include "daemon/client/endpoint.hpp"
#include "daemon/client/request_handler.hpp"
#include "tests/unit/daemon_parts.hpp"

namespace pinmem::test {
namespace {

class RequestHandler : public DaemonParts {
protected:
    RequestHandler() { server_.start(must(client::listen_on(dir_ / "socket")), handler_); }

    // Runs the loop until the handler has queued the request. The sender has not run.
    RawClient ask(const protocol::Acquire& request) {
        RawClient client = must(RawClient::connect_without_hello(dir_ / "socket"));
        client.send(protocol::Hello{});
        client.send(request);
        run_until([&] {
            bool queued = false;
            leases_.books().for_each_waiter([&](const core::Request&) { queued = true; });
            return queued;
        });
        must(client.expect<protocol::Welcome>());
        return client;
    }

    client::Counters counters_;
    std::vector<std::string> heard_;
    client::RefusalLog refusals_{counters_, [this](const auto&, const core::Refusal& refusal) {
                                     heard_.push_back(refusal.error.message);
                                 }};
    client::Server server_{*loop_, accounts_, refusals_};
    uint64_t announced_ = 0;
    client::GrantSender sender_{server_,
                                leases_,
                                reaper_,
                                extents_,
                                counters_,
                                refusals_,
                                [this](auto, uint64_t batch, uint64_t) { announced_ += batch; }};
    client::RequestHandler handler_{server_, sender_, leases_, reaper_, books_, pacer_, counters_};
};

TEST_F(RequestHandler, OnlyQueuesARequestAndForgetsItWithItsConnection) {
    std::optional<RawClient> client = ask({.bytes = 2 * kMiB});
    EXPECT_TRUE(leases_.all().empty());
    EXPECT_EQ(
        admin::value_of(admin::list_clients(server_, leases_).entries().at(0).view, "WaitingBytes"),
        admin::Value(2 * kMiB));
    client.reset();
    run_until([&] { return server_.connection_count() == 0; });
    sender_.run();
    EXPECT_TRUE(leases_.all().empty());
}

using GrantSender = RequestHandler;

TEST_F(GrantSender, SendsAndCountsAGrant) {
    RawClient client = ask({.bytes = 4 * kMiB});
    sender_.run();
    EXPECT_EQ(must(client.receive_slice()).grant.bytes, 4 * kMiB);
    EXPECT_EQ(announced_, 4 * kMiB);
    EXPECT_EQ(std::tie(counters_.grants, counters_.fallback_grants), std::tuple(1U, 1U));
}

TEST_F(GrantSender, SendsAndCountsARefusal) {
    RawClient client = ask({.bytes = 2 * kPool});
    sender_.run();
    EXPECT_EQ(client.receive_slice().error().code, ENOSPC);
    EXPECT_EQ(counters_.space_refusals, 1U);
    EXPECT_CONTAINS(heard_.at(0), "asked for 32 MiB");
}

TEST_F(GrantSender, RefusesNobodyForALeaseThatHasEndedUnnoticed) {
    const core::Lease& lease = grant(kPool);
    RawClient client = ask({.bytes = 2 * kMiB});
    EXPECT_FALSE(reaper_.examine(lease.id));
    extents_.close_descriptions(lease.pieces);
    sender_.run();
    EXPECT_TRUE(heard_.empty());
    EXPECT_TRUE(leases_.all().empty());
}

TEST(Histogram, BoundsAreInclusive) {
    client::Histogram histogram;
    for (const int micros : {25, 26, 70'000'000}) {
        histogram.observe(std::chrono::microseconds(micros));
    }
    EXPECT_EQ(std::tie(histogram.counts[0], histogram.counts[1], histogram.counts.back()),
              std::tuple(1U, 1U, 1U));
    EXPECT_EQ(histogram.sum_us, 70'000'051U);
}

using AdminCommands = RequestHandler;

TEST_F(AdminCommands, RevokingACgroupSparesPersistentSlicesUnlessAllAreMeant) {
    const state::Places places(dir_ / "socket");
    client::Tenants tenants(*loop_, places, accounts_, server_, reaper_, store_);
    admin::Commands commands(settings_, leases_, reaper_, tenants, worker_);
    const auto revoke = [&](const std::string& kind) {
        std::optional<uint64_t> bytes;
        commands.revoke(kind, "/", false,
                        [&](const auto& revoked) { bytes = must(revoked).bytes; });
        run_until([&] { return bytes.has_value(); });
        return bytes;
    };
    must(leases_.publish(*me_, grant(4 * kMiB, {{.name = "kept", .persistent = true}}).id, ""));
    grant(2 * kMiB);
    EXPECT_EQ(revoke("cgroup"), 2 * kMiB);
    EXPECT_EQ(admin::value_of(admin::list_slices(leases_, extents_).entries().at(0).view, "Name"),
              admin::Value("kept"));
    EXPECT_EQ(revoke("cgroup-all"), 4 * kMiB);
}

}  // namespace
}  // namespace pinmem::test
