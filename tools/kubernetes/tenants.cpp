#include "tools/kubernetes/tenants.hpp"

#include "tools/kubernetes/report.hpp"

namespace pinmem::kubernetes {
namespace {

using ctl::Json;
using ctl::number;
using ctl::text_of;

bool is_ours(const Json& tenant) {
    return text_of(tenant, "name").starts_with(kTenantPrefix) &&
           text_of(tenant, "source") == "runtime";
}

std::string title(const Allocation& allocation) {
    return concat("tenant ", allocation.tenant, allocation.pod.empty() ? "" : " of ",
                  allocation.pod);
}

}  // namespace

Result<Supply> Tenants::supply() {
    const auto pools = manager_.list("ListPools");
    if (!pools) return pools.error();
    const auto guarantees = manager_.list("ListGuarantees");
    if (!guarantees) return guarantees.error();

    Supply supply{.healthy = true};
    for (const Json& pool : *pools) {
        // Bytes go missing for a moment whenever a device lets go of them late.
        const uint64_t missing = number(pool, "missing_bytes");
        const uint64_t lasting =
            std::min(missing, std::exchange(missing_[text_of(pool, "name")], missing));
        supply.bytes[pool.value("node", 0)] += excess_over(number(pool, "target_bytes"), lasting);
    }
    for (const Json& each : *guarantees) {
        if (text_of(each, "kind") != "tenant" || !is_ours(each))
            supply.kept += number(each, "guaranteed_bytes");
    }
    return supply;
}

Status Tenants::change(const char* method, const std::vector<ctl::Manager::Parameter>& parameters) {
    const auto reply = manager_.call(method, parameters);
    return reply ? Status{} : reply.error();
}

Status Tenants::guarantee(const Allocation& allocation, uint64_t bytes) {
    return change("SetGuaranteeText", {std::string("tenant"), allocation.tenant, concat(bytes)});
}

// Clears `tenant` if it is removed.
Status Tenants::take_back(const Allocation& allocation, uint64_t guaranteed, Json& tenant) {
    // Nobody else could open the names that an init container left, and they would keep their
    // memory from the container that has its devices now.
    const bool left_names =
        guaranteed < allocation.devices.size() * kGiB && number(tenant, "persistent_bytes") > 0;
    // A kubelet that has lost its checkpoint forgets the devices of containers that still run.
    if ((allocation.devices.empty() || left_names) && number(tenant, "connections") == 0) {
        if (Status removed = change("RemoveTenant", {allocation.tenant}); !removed) return removed;
        say("removed ", title(allocation));
        tenant.clear();
        return {};
    }
    if (number(tenant, "guaranteed_bytes") <= guaranteed) return {};
    return guarantee(allocation, guaranteed);
}

Status Tenants::provide(Allocation& allocation, uint64_t guaranteed, const Json& tenant) {
    std::string socket = text_of(tenant, "socket");
    if (tenant.empty()) {
        const uint64_t quota = allocation.devices.size() * kGiB;
        const auto reply = manager_.call(
            "AddTenant", {allocation.tenant, concat(quota), std::string(), host_names_});
        if (!reply) return reply.error();
        socket = reply->at(0);
        say("added ", title(allocation), ", with ", format_size(quota));
    }
    if (socket.empty()) return fail(EIO, "it has no socket (see `journalctl -u pinmemd`)");
    allocation.directory = socket.substr(0, socket.rfind('/'));

    if (text_of(tenant, "pod") != allocation.pod && !allocation.pod.empty()) {
        if (Status set = change("SetTenantPod", {allocation.tenant, allocation.pod}); !set)
            return set;
    }
    if (number(tenant, "guaranteed_bytes") >= guaranteed) return {};
    return guarantee(allocation, guaranteed);
}

Status Tenants::match(Allocations& allocations, bool strays) {
    std::vector<Allocation>& all = allocations.all();
    for (Allocation& each : all) each.directory.clear();
    const auto listed = manager_.list("ListTenants");
    if (!listed) return listed.error();
    std::map<std::string, Json> tenants;
    for (const Json& tenant : *listed) {
        const std::string name = text_of(tenant, "name");
        tenants[name] = tenant;
        if (strays && is_ours(tenant) && std::ranges::count(all, name, &Allocation::tenant) == 0)
            all.push_back({.tenant = name, .pod = text_of(tenant, "pod")});
    }
    const auto tenant_of = [&](const Allocation& each) -> Json& {
        return tenants.try_emplace(each.tenant, Json::object()).first->second;
    };

    // pinmemd refuses guarantees beyond the pools, so all that shrink go first.
    std::map<std::string, Status> outcomes;
    for (const Allocation& each : all) {
        if (tenant_of(each).empty()) continue;
        outcomes[each.tenant] =
            take_back(each, allocations.guaranteed(each) * kGiB, tenant_of(each));
        if (outcomes[each.tenant].code() == ctl::kUnreachable) return outcomes[each.tenant];
    }
    for (Allocation& each : all) {
        Status status = outcomes[each.tenant];
        if (status && !each.devices.empty())
            status = provide(each, allocations.guaranteed(each) * kGiB, tenant_of(each));
        if (status.code() == ctl::kUnreachable) return status;
        report(each.fault, status ? status : fail(EIO, title(each), ": ", status.error().message));
    }
    std::erase_if(all, [&](const Allocation& each) {
        return each.devices.empty() && tenant_of(each).empty();
    });
    return {};
}

}  // namespace pinmem::kubernetes
