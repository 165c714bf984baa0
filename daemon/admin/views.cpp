#include "daemon/admin/views.hpp"

#include "daemon/base/process.hpp"

namespace pinmem::admin {
namespace {

std::string source_name(core::RuleSource source) {
    if (source == core::RuleSource::kNone) return "none";
    return source == core::RuleSource::kFile ? "file" : "runtime";
}

View describe(const core::Pool& pool, const pool::PoolSource& source, memory::Material material,
              const pool::ExtentTable::Totals& totals, const std::string& cuda) {
    std::string fallback = source.fallback;
    if (totals.degraded_bytes > 0) {
        fallback +=
            concat(fallback.empty() ? "" : "; ", format_size(totals.degraded_bytes),
                   " has small pages, since the kernel gave no transparent hugepages for it");
    }
    return with_bytes({{"Name", pool.name()},
                       {"Node", pool.node()},
                       {"PageSize", material.page_size()},
                       {"Backing", std::string(backing_name(material.backing))},
                       {"Fallback", fallback},
                       {"TargetBytes", pool.target()},
                       {"StockExtents", pool.stock_extents()},
                       {"Locked", totals.unlocked_extents == 0},
                       {"RegisteredBytes", totals.registered_bytes},
                       {"Cuda", source.config.cuda == config::CudaMode::kOff ? "off" : cuda},
                       {"Giants", pool.giants() == core::Giants::kKept}},
                      pool.bytes());
}

View with_use(View view, const core::Account& account) {
    view.insert(view.end(), {{"LimitBytes", account.limit},
                             {"UsedBytes", account.used},
                             {"ChargedBytes", account.charged},
                             {"PeakBytes", account.peak},
                             {"Refusals", account.refusals}});
    return view;
}

std::string title(const core::Account& account) {
    return concat(kind_name(account.kind), " ", account.name);
}

// These take a null `owner` for one that was lost with its ledger.
std::string user_name(const core::Owner* owner) {
    if (owner == nullptr) return "";
    return owner->identity.tenant.empty() ? owner->user()->name : concat(owner->identity.uid);
}

View with_process(uint64_t id, const core::Owner* owner, View view) {
    static const core::Identity kNobody;
    const core::Identity& who = owner != nullptr ? owner->identity : kNobody;
    view.insert(view.begin(), {{"Id", id},
                               {"Pid", who.pid},
                               {"Uid", who.uid},
                               {"User", user_name(owner)},
                               {"Command", who.command},
                               {"Cgroup", who.cgroup},
                               {"Tenant", who.tenant}});
    return view;
}

View describe(const core::Account& account) {
    return with_use({{"Kind", std::string(kind_name(account.kind))},
                     {"Name", printable(account.name)},
                     {"IsAccount", !core::Accounts::is_template(account)},
                     {"Source", source_name(account.source)},
                     {"Rule", account.rule},
                     {"PersistentBytes", account.count(core::Resource::kPersistentBytes)},
                     {"DebtBytes", account.debt},
                     {"LimitsCharges", account.limits_charges}},
                    account);
}

View describe(const core::Guarantee& guarantee, uint64_t shortfall, const core::Account* obstacle) {
    return {{"Kind", std::string(kind_name(guarantee.rule.kind))},
            {"Name", guarantee.rule.name},
            {"Source", source_name(guarantee.source)},
            {"GuaranteedBytes", guarantee.bytes},
            {"UsedBytes", guarantee.used},
            {"ShortfallBytes", shortfall},
            {"Obstacle", obstacle == nullptr ? ""
                                             : concat("the quota of ", title(*obstacle), ", ",
                                                      format_size(obstacle->limit))}};
}

struct Client {
    const core::Owner* owner = nullptr;
    uint32_t connections = 0;
    uint32_t slices = 0;
    uint32_t waiting = 0;
    uint64_t waiting_bytes = 0;
    uint64_t named_bytes = 0;
};

View describe(const Client& client, core::Account process) {
    const core::Account* binding = client.owner != nullptr ? client.owner->binding() : nullptr;
    process.limit = binding != nullptr ? binding->limit : kUnlimited;
    process.used += client.named_bytes;
    process.peak = std::max(process.peak, process.used);
    return with_process(
        process.id, client.owner,
        with_use({{"Connections", client.connections},
                  {"Slices", client.slices},
                  {"WaitingRequests", client.waiting},
                  {"WaitingBytes", client.waiting_bytes},
                  {"NamedBytes", client.named_bytes},
                  {"LimitedBy", binding != nullptr ? title(*binding) : ""},
                  {"HeadroomBytes", binding != nullptr ? binding->room() : kUnlimited}},
                 process));
}

// A named slice counts for each client that has it, and for its creator, who is charged for it.
void add_named_slices(std::map<uint64_t, Client>& clients, const lease::LeaseTable& leases) {
    std::map<uint32_t, Client*> by_pid;
    for (auto& [id, client] : clients) by_pid[client.owner->identity.pid] = &client;
    by_pid.erase(0);
    for (const auto& [id, lease] : leases.all()) {
        if (!lease.naming) continue;
        std::set<Client*> holders;
        const auto creator = clients.find(lease.owner->process()->id);
        if (creator != clients.end()) holders.insert(&creator->second);
        for (const core::Holding& holding : lease.holdings) {
            const auto client = by_pid.find(holding.pid);
            if (client != by_pid.end() && leases.is_current(lease, holding))
                holders.insert(client->second);
        }
        for (Client* client : holders) {
            ++client->slices;
            client->named_bytes += lease.bytes;
        }
    }
}

std::string state_of(const core::Lease& lease, uint32_t holders) {
    if (!lease.owner) return "unknown";
    if (lease.detached) return "detached";
    if (lease.naming) return holders == 0 ? "idle" : "held";
    const bool present = lease.owner->process()->count(core::Resource::kConnections) > 0 ||
                         process_exists(lease.owner->identity.pid);
    return present && !lease.released ? "held" : "inherited";
}

View describe(const core::Lease& lease, uint32_t holders, const pool::ExtentTable& extents) {
    static const core::Naming kUnnamed{.mode = 0};
    const core::Naming& naming = lease.naming && lease.naming->linked ? *lease.naming : kUnnamed;
    const pool::Quality quality = extents.quality(lease.pieces);
    const Clock::time_point now = Clock::now();
    std::set<int32_t> nodes;
    for (const core::Piece& piece : lease.pieces)
        nodes.insert(extents.file(piece.extent).record.node);
    const memory::FileId first =
        lease.pieces.empty() ? memory::FileId{} : extents.file(lease.pieces.front().extent).id();
    return with_process(lease.id, lease.owner.get(),
                        {{"Bytes", lease.bytes},
                         {"State", state_of(lease, holders)},
                         {"Backing", std::string(backing_name(quality.material.backing))},
                         {"PageSize", quality.material.page_size()},
                         {"Nodes", std::vector(nodes.begin(), nodes.end())},
                         {"Extents", static_cast<uint32_t>(lease.pieces.size())},
                         {"Locked", quality.locked},
                         {"AgeMSec", lease.age_ms(now)},
                         {"Holders", holders},
                         {"Name", naming.name},
                         {"Mode", naming.mode},
                         {"Published", naming.published},
                         {"Persistent", naming.persistent},
                         {"Evictable", naming.evictable},
                         {"TtlLeftMSec", naming.ttl_left_ms(now)},
                         {"Device", first.first},
                         {"Inode", first.second}});
}

}  // namespace

const Value& value_of(const View& view, std::string_view name) {
    return std::ranges::find(view, name, &View::value_type::first)->second;
}

View with_bytes(View view, const core::Bytes& bytes) {
    view.insert(view.end(), {{"CapacityBytes", bytes.capacity},
                             {"ReadyBytes", bytes.ready},
                             {"RefillingBytes", bytes.refilling},
                             {"LeasedBytes", bytes.leased},
                             {"MissingBytes", bytes.missing},
                             {"EvictableBytes", bytes.evictable}});
    return view;
}

Listing list_pools(const pool::PoolSet& pools, const pool::ExtentTable& extents,
                   const state::SettingsStore& settings, const pool::StockRegistrar& registrar) {
    const auto entries = [&] {
        std::vector<Entry> views;
        for (const core::Pool& pool : pools.books().all()) {
            const pool::PoolSource& source = pools.source(pool.id());
            const auto& file = settings.get().file.pools;
            const bool configured =
                !source.leftover && std::ranges::count(file, pool.name(), &config::Pool::name) > 0;
            if (!configured && pool.capacity() == 0) continue;
            const memory::Material material = source.supply->material();
            views.push_back(
                {material.page_size(),
                 describe(pool, source, material, extents.totals(pool.id()), registrar.status())});
        }
        return views;
    };
    return {describe({0, "", 0, 0}, {}, {}, {}, ""), entries};
}

Listing list_accounts(const core::Accounts& accounts) {
    const auto entries = [&] {
        std::vector<Entry> views;
        for (const core::Account* account : accounts.listed())
            views.push_back({account->id, describe(*account)});
        return views;
    };
    return {describe(core::Account{}), entries};
}

Listing list_clients(const client::Server& server, const lease::LeaseTable& leases) {
    const auto entries = [&] {
        std::map<uint64_t, Client> by_id;
        const auto client_of = [&](const core::Owner& owner) -> Client& {
            return by_id.try_emplace(owner.process()->id, Client{&owner}).first->second;
        };
        server.for_each_owner([&](const core::Owner& owner) { ++client_of(owner).connections; });
        leases.books().for_each_waiter([&](const core::Request& waiter) {
            ++client_of(*waiter.owner).waiting;
            client_of(*waiter.owner).waiting_bytes += waiter.bytes;
        });
        for (const auto& [id, lease] : leases.all()) {
            if (lease.owner && !lease.naming)
                client_of(*lease.owner).slices += lease.is_charge ? 0 : 1;
        }
        add_named_slices(by_id, leases);
        std::vector<Entry> views;
        views.reserve(by_id.size());
        for (const auto& [id, each] : by_id)
            views.push_back({id, describe(each, *each.owner->process())});
        return views;
    };
    return {describe(Client{}, {}), entries};
}

Listing list_slices(const lease::LeaseTable& leases, const pool::ExtentTable& extents) {
    const auto entries = [&] {
        std::vector<Entry> views;
        for (const auto& [id, lease] : leases.all()) {
            if (lease.is_charge) continue;
            views.push_back({id, describe(lease, leases.count_holders(lease), extents)});
        }
        return views;
    };
    return {describe({}, 0, extents), entries};
}

Listing list_guarantees(const core::Accounts& accounts, const core::Pools& pools) {
    const auto entries = [&] {
        const core::Guarantees& guarantees = accounts.guarantees();
        std::vector<Entry> views;
        for (const auto& each : guarantees.all()) {
            views.push_back(
                {.view = describe(*each, guarantees.shortfall(*each, pools.available(false)),
                                  accounts.obstacle_to(*each))});
        }
        return views;
    };
    return {.entries = entries};
}

Listing list_tenants(const core::Accounts& accounts, const client::Tenants& tenants) {
    const auto entries = [&] {
        std::vector<Entry> views;
        for (const auto& [name, tenant] : accounts.tenants()) {
            const core::AccountKey key{core::AccountKind::kTenant, name};
            const core::Account& account = accounts.stated(key);
            const auto guarantee = accounts.guarantees().find(key);
            View view = {{"Name", name},
                         {"Socket", tenants.status(name) ? tenants.socket_path(name) : ""},
                         {"Source", accounts.rules().file().contains(key) ? "file" : "runtime"},
                         {"HostNames", tenant.host_names},
                         {"Pod", tenant.pod},
                         {"GuaranteedBytes", guarantee ? guarantee->bytes : 0},
                         {"Connections", account.count(core::Resource::kConnections)},
                         {"PersistentBytes", account.count(core::Resource::kPersistentBytes)}};
            views.push_back({account.id, with_use(std::move(view), account)});
        }
        return views;
    };
    return {.entries = entries};
}

}  // namespace pinmem::admin
