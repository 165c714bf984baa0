// The commands that only list: list, quota and pool.
#include <fmt/core.h>
#include <pwd.h>

#include <algorithm>

#include "tools/pinmemctl/library.hpp"
#include "tools/pinmemctl/manager.hpp"
#include "tools/pinmemctl/mappers.hpp"
#include "tools/pinmemctl/table.hpp"
#include "tools/pinmemctl/views.hpp"

namespace pinmem::ctl {
namespace {

Status show(const Invocation& invocation, const char* method, std::string (*view)(const Json&)) {
    const auto entries = Manager(invocation.timeout).list(method);
    if (!entries) return entries.error();
    return invocation.report(*entries, view(*entries));
}

Json describe(const Name& name) {
    const pinmem_name_info& info = name.info;
    const passwd* const owner = ::getpwuid(info.owner);
    return Json::object({{"name", name.text},
                         {"id", info.id},
                         {"bytes", info.size},
                         {"requested_bytes", info.requested_size},
                         {"uid", info.owner},
                         {"user", owner != nullptr ? owner->pw_name : concat(info.owner)},
                         {"gid", info.group},
                         {"mode", info.mode},
                         {"holders", info.holders},
                         {"age_msec", info.age_ms},
                         {"published", (info.flags & PINMEM_SLICE_PUBLISHED) != 0},
                         {"persistent", (info.flags & PINMEM_SLICE_PERSISTENT) != 0},
                         {"evictable", (info.flags & PINMEM_SLICE_EVICTABLE) != 0},
                         {"ttl_left_msec", info.ttl_left_ms}});
}

Status show_names(const Invocation& invocation) {
    const auto client = connect_client(invocation);
    if (!client) return client.error();
    const auto names = list_names(*client);
    if (!names) return names.error();
    Json entries = Json::array();
    Table table({"NAME", ">SIZE", "OWNER", "MODE", ">HOLDERS", ">AGE", "STATE"});
    for (const Name& name : *names) {
        const Json entry = describe(name);
        table.add({name.text, short_size(name.info.size), text_of(entry, "user"),
                   fmt::format("{:04o}", name.info.mode), concat(name.info.holders),
                   short_time(name.info.age_ms), name_state(entry)});
        entries.push_back(entry);
    }
    return invocation.report(entries, table.render("No named slices."));
}

// A process that only has the default is one of many, and `list clients` shows it better.
std::string notable_quotas(const Json& accounts) {
    std::vector<Json> shown = accounts;
    std::erase_if(shown, [](const Json& account) {
        return text_of(account, "kind") == "process" && flag(account, "is_account") &&
               text_of(account, "rule") != text_of(account, "name");
    });
    return quotas_view(shown);
}

Status show_slices(const Invocation& invocation) {
    Manager manager(invocation.timeout);
    auto slices = manager.list("ListSlices");
    if (!slices) return slices.error();
    add_mappers(manager, *slices);
    return invocation.report(*slices, slices_view(*slices));
}

Status show_quotas(const Invocation& invocation) {
    return show(invocation, "ListQuotas", notable_quotas);
}

Status show_pools(const Invocation& invocation) {
    return show(invocation, "ListPools", pools_view);
}

Status show_guarantees(const Invocation& invocation) {
    return show(invocation, "ListGuarantees", guarantees_view);
}

Status show_tenants(const Invocation& invocation) {
    return show(invocation, "ListTenants", tenants_view);
}

Status list(const Invocation& invocation) {
    const std::string what = invocation.text("WHAT", "slices");
    if (what == "names") return show_names(invocation);
    if (what == "clients") return show(invocation, "ListClients", clients_view);
    if (what == "pools") return show_pools(invocation);
    if (what == "quotas") return show_quotas(invocation);
    return show_slices(invocation);
}

}  // namespace

Commands list_commands() {
    return {
        {"list",
         "List slices, named slices, clients, quotas or pools",
         list,
         {{.name = "WHAT",
           .help = "Default: slices",
           .choices = {"slices", "names", "clients", "quotas", "pools"}}},
         "`names` shows the named slices that you own or may read, and needs no bus."},
        {"quota", "Show, set or unset quotas", show_quotas},
        {"guarantee", "Show, set or unset guarantees", show_guarantees},
        {"tenant", "Show, add or remove tenants", show_tenants},
        {"tenant list", "List the tenants (the default)", show_tenants},
        {"pool", "Show or resize pools", show_pools},
    };
}

}  // namespace pinmem::ctl
