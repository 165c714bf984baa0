// Owns the daemon's parts and wires them together. Nothing else knows them all.
#pragma once

#include "daemon/admin/bus/bus.hpp"
#include "daemon/client/request_handler.hpp"
#include "daemon/event/loop.hpp"
#include "daemon/pool/refiller.hpp"

namespace pinmem {

struct Paths {
    std::string config;
    std::string socket;

    std::string hugepages() const { return socket + ".hugepages"; }
};

class Manager {
public:
    Manager(event::Loop& loop, Paths paths, config::Config config, state::StoreLimit store_limit);
    Manager(const Manager&) = delete;
    Manager& operator=(const Manager&) = delete;
    ~Manager();

    // Opens the pools around what is left of the last daemon, and takes clients
    // once the loop runs. It may take minutes. If it fails, the old ledger is untouched.
    Status start(state::Inheritance inheritance);
    // Runs the loop until it is stopped. Stopping revokes nothing.
    void run();
    void reload() {
        resizer_.reload([](const Status&) {});
    }

private:
    void after_events();
    admin::View summary() const;

    event::Loop& loop_;
    const Paths paths_;
    const state::Places places_{paths_.socket};

    core::Accounts accounts_;
    core::Pools pool_books_{accounts_};
    memory::KernelPools kernel_;
    memory::Pacer pacer_;
    state::Ledger ledger_;
    state::FdStore store_;
    state::SettingsStore settings_;

    pool::LanesByNode node_lanes_{loop_, settings_.get().file.workers};
    Lane resize_{loop_, "resize", 1};  // changes to the kernel's pools, in order
    Lane notify_{loop_, "notify", 1};  // messages to systemd, in order
    Lane chores_{loop_, "chores", 4};  // look-ups and files

    pool::PoolSet pools_{pool_books_};
    pool::StockRegistrar registrar_{loop_};
    pool::ExtentTable extents_{pools_, ledger_, store_, registrar_, node_lanes_, notify_};
    pool::Refiller refiller_;
    pool::Resizer resizer_{settings_, pools_, extents_, registrar_, kernel_, resize_, chores_};

    lease::LeaseTable leases_{accounts_, pool_books_, extents_, ledger_};
    lease::Reaper reaper_{loop_, leases_, extents_, chores_};
    Timer deadline_{loop_, [] {}};  // wakes the loop, and `after_events` does the rest

    client::Counters counters_;
    client::RefusalLog refusals_{counters_, [this](const auto& who, const auto& refusal) {
                                     bus_.signals().refused(who, refusal);
                                 }};
    client::Server server_{loop_, accounts_, refusals_};
    client::GrantSender sender_;
    client::RequestHandler handler_{server_,     sender_, leases_,  reaper_,
                                    pool_books_, pacer_,  counters_};
    client::Tenants tenants_{loop_, places_, accounts_, server_, reaper_, store_};

    admin::Commands commands_{settings_, leases_, reaper_, tenants_, chores_};
    bus::Bus bus_;
};

}  // namespace pinmem
