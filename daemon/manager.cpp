#include "daemon/manager.hpp"

#include <systemd/sd-daemon.h>

#include "daemon/base/supervisor.hpp"

namespace pinmem {

Manager::Manager(event::Loop& loop, Paths paths, config::Config config,
                 state::StoreLimit store_limit)
    : loop_(loop),
      paths_(std::move(paths)),
      accounts_(paths_.config),
      kernel_(paths_.hugepages()),
      ledger_(loop, places_.ledger()),
      store_(store_limit),
      settings_(loop, std::move(config), accounts_, ledger_),
      refiller_(loop, pools_, extents_, store_, kernel_, pacer_, node_lanes_, resize_,
                [this](const std::string& pool, uint64_t bytes) {
                    bus_.signals().missing_changed(pool, bytes);
                }),
      sender_(server_, leases_, reaper_, extents_, counters_, refusals_,
              [this](Clock::time_point now, uint64_t batch, uint64_t slice) {
                  pacer_.make_way(now, batch);
                  registrar_.make_way(now, slice);
              }),
      bus_(loop,
           {[this] { return summary(); }, [this] { return config::to_toml(settings_.effective()); },
            admin::list_pools(pools_, extents_, settings_, registrar_),
            admin::list_accounts(accounts_), admin::list_clients(server_, leases_),
            admin::list_slices(leases_, extents_), admin::list_guarantees(accounts_, pool_books_),
            admin::list_tenants(accounts_, tenants_)},
           commands_, resizer_) {}

// The workers' jobs refer to the parts, so they end first.
Manager::~Manager() {
    pacer_.stop();
    node_lanes_.stop();
    for (Lane* lane : {&resize_, &chores_, &notify_}) lane->stop();
    ledger_.stop();
    loop_.drop_posted();
}

Status Manager::start(state::Inheritance inheritance) {
    if (!kernel_.loaded()) return kernel_.loaded();
    auto snapshot = places_.read_last_ledger();
    if (!snapshot) return snapshot.error();
    const core::LeaseId next_lease = snapshot->head.next_lease;
    settings_.restore(snapshot->overrides);
    Status status = registrar_.set_first_mode(pool::cuda_mode_of(settings_.get()));
    if (!status) return status;

    tenants_.inherit(std::move(inheritance.tenant_listeners));
    auto recovered =
        state::recover(std::move(*snapshot), std::move(inheritance.stored), store_, accounts_);
    if (!recovered) return recovered.error();
    status = pools_.open(settings_.get().pools(), *recovered, kernel_);
    if (!status) return status;
    for (state::ExtentFile& file : recovered->stock) extents_.adopt_stock(std::move(file));
    leases_.adopt(std::move(recovered->leases), next_lease);
    pools_.count_missing();
    ledger_.start(next_lease);
    places_.finish_moving();
    reaper_.examine_all();
    server_.start(std::move(inheritance.listener), handler_);
    tenants_.follow();
    return {};
}

void Manager::run() {
    const std::string status = concat("serving ", paths_.socket, " on ", loop_.name());
    log::info("pinmemd {} is {}", PINMEM_VERSION, status);
    const Heartbeat heartbeat(loop_, notify_, printable(status));
    loop_.run([this] { after_events(); });
    log::info("stopping; {} leases stay with their clients", leases_.all().size());
    sd_notify(0, "STOPPING=1");
}

// Events only change the books. This acts on what they changed.
void Manager::after_events() {
    for (const core::LeaseId id : leases_.expire_names(Clock::now())) reaper_.examine(id);
    tenants_.follow();
    sender_.run();
    if (const auto next = leases_.books().next_deadline()) deadline_.no_later_than(*next);
    refiller_.run(Clock::now());
    registrar_.set_hurry(pool_books_.in_demand());
}

admin::View Manager::summary() const {
    const auto [stored, unstored] = extents_.count_stored();
    uint64_t guaranteed = 0;
    for (const auto& guarantee : accounts_.guarantees().all()) guaranteed += guarantee->bytes;
    const uint64_t shortfall =
        excess_over(accounts_.guarantees().kept_for_others(nullptr), pool_books_.available(false));
    return admin::with_bytes({{"Version", PINMEM_VERSION},
                              {"EventLoop", std::string(loop_.name())},
                              {"EventLoopFallback", loop_.fallback()},
                              {"SocketPath", paths_.socket},
                              {"ConfigPath", paths_.config},
                              {"StateDirectory", places_.directory()},
                              {"StateExposed", !places_.status()},
                              {"LedgerFault", ledger_.fault()},
                              {"CudaEnabled", settings_.get().cuda_enabled},
                              {"FdStoreLimit", uint64_t{store_.limit()}},
                              {"FdStoreLimitAssumed", store_.limit_is_assumed()},
                              {"StoredExtents", stored},
                              {"UnstoredExtents", unstored},
                              {"Connections", server_.connection_count()},
                              {"Slices", uint64_t{leases_.books().leases().slice_count()}},
                              {"ChargedBytes", leases_.books().leases().charged_bytes()},
                              {"WaitingRequests", uint64_t{leases_.books().waiter_count()}},
                              {"GuaranteedBytes", guaranteed},
                              {"GuaranteeShortfallBytes", shortfall},
                              {"Tenants", uint64_t{accounts_.tenants().size()}},
                              {"PacedRequests", counters_.paced},
                              {"AdminAccesses", counters_.admin_accesses},
                              {"Grants", counters_.grants},
                              {"QuotaRefusals", counters_.quota_refusals},
                              {"SpaceRefusals", counters_.space_refusals},
                              {"Timeouts", counters_.timeouts},
                              {"Revocations", leases_.revocations()},
                              {"Evictions", leases_.evictions()},
                              {"ZeroedBytes", pool_books_.zeroed()},
                              {"RemoteGrants", counters_.remote_grants},
                              {"FallbackGrants", counters_.fallback_grants},
                              {"WaitBoundsUSec", counters_.wait.bounds_us},
                              {"WaitCounts", counters_.wait.counts},
                              {"WaitSumUSec", counters_.wait.sum_us},
                              {"HandOutBoundsUSec", counters_.hand_out.bounds_us},
                              {"HandOutCounts", counters_.hand_out.counts},
                              {"HandOutSumUSec", counters_.hand_out.sum_us}},
                             pool_books_.bytes());
}

}  // namespace pinmem
