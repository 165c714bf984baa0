// The commands for root. Kinds, names and sizes go to the daemon as typed, so that they mean here
// exactly what they mean in its configuration.
#include "common/amount.hpp"
#include "common/size.hpp"
#include "tools/pinmemctl/manager.hpp"
#include "tools/pinmemctl/table.hpp"
#include "tools/pinmemctl/views.hpp"

namespace pinmem::ctl {
namespace {

// Reports `done` and the `facts` if the call succeeds.
Status command(const Invocation& invocation, const char* method,
               const std::vector<Manager::Parameter>& parameters, const Json& facts,
               const std::string& done) {
    const auto reply = Manager(invocation.timeout).call(method, parameters);
    if (!reply) return reply.error();
    return invocation.report(facts, printable(done) + "\n");
}

Status set_quota(const Invocation& invocation) {
    const std::string kind = invocation.text("KIND");
    const std::string name = invocation.text("NAME");
    const std::string size = invocation.text("SIZE");
    const Result<Amount> limit = parse_amount(size);
    const bool tiny = limit && !limit->share && allows_no_page(limit->value);
    return command(invocation, "SetQuotaText", {kind, name, size},
                   {{"kind", kind}, {"name", name}, {"limit", size}},
                   concat("The quota of ", kind, " ", name, " is now ",
                          tiny ? format_size(limit->value) : size,
                          tiny ? ", which is less than a page and allows nothing." : "."));
}

Status unset(const Invocation& invocation, const char* method, const char* what) {
    const std::string kind = invocation.text("KIND");
    const std::string name = invocation.text("NAME");
    return command(invocation, method, {kind, name}, {{"kind", kind}, {"name", name}},
                   concat("The ", what, " of ", kind, " ", name, " follows the configuration."));
}

Status set_guarantee(const Invocation& invocation) {
    const std::string kind = invocation.text("KIND");
    const std::string name = invocation.text("NAME");
    const std::string size = invocation.text("SIZE");
    return command(invocation, "SetGuaranteeText", {kind, name, size},
                   {{"kind", kind}, {"name", name}, {"guarantee", size}},
                   concat("The guarantee of ", kind, " ", name, " is now ", size, "."));
}

Status add_tenant(const Invocation& invocation) {
    const std::string name = invocation.text("NAME");
    const std::string quota = invocation.text("--quota");
    const std::string guarantee = invocation.text("--guarantee");
    const bool host_names = invocation.has("--host-names");
    const auto reply =
        Manager(invocation.timeout).call("AddTenant", {name, quota, guarantee, host_names});
    if (!reply) return reply.error();
    const std::string socket = reply->at(0);
    const std::string directory = socket.substr(0, socket.rfind('/'));
    return invocation.report(
        Json::object({{"socket", socket},
                      {"directory", directory},
                      {"name", name},
                      {"limit", quota},
                      {"guarantee", guarantee.empty() ? Json() : Json(guarantee)},
                      {"host_names", host_names}}),
        concat("Tenant ", printable(name), " has the socket ", printable(socket),
               "\nMount its directory in the container, in place of the host's:\n  --volume ",
               printable(directory), ":/run/pinmem:ro\n"));
}

Status remove_tenant(const Invocation& invocation) {
    const std::string name = invocation.text("NAME");
    return command(
        invocation, "RemoveTenant", {name}, Json::object({{"removed", name}}),
        concat("Removed tenant ", name, ". What is still mapped stays with its holders."));
}

Status change_pool(const Invocation& invocation, const char* method,
                   const std::vector<Manager::Parameter>& parameters) {
    Manager manager(invocation.timeout);
    if (const auto reply = manager.call(method, parameters); !reply) return reply.error();
    const auto pools = manager.list("ListPools");
    if (!pools) return pools.error();
    return invocation.report(*pools, pools_view(*pools));
}

Status resize_pool(const Invocation& invocation) {
    const std::vector<std::string>& words = invocation.texts("POOL_AND_SIZE");
    if (words.size() > 2) return fail(kBadUsage, "give a size, or a pool and a size (see --help)");
    return change_pool(invocation, "SetPoolSizeText",
                       {words.size() == 2 ? words.front() : "", words.back()});
}

Status reset_pool(const Invocation& invocation) {
    return change_pool(invocation, "ResetPoolSize", {invocation.text("POOL")});
}

Status set_cuda(const Invocation& invocation) {
    const bool on = invocation.text("STATE") == "on";
    return command(invocation, "SetCuda", {on}, {{"cuda_enabled", on}},
                   on ? "The daemon registers its stock with CUDA as configured."
                      : "The daemon has let go of the GPU. Clients may still hold it.");
}

Status revoke(const Invocation& invocation) {
    const char* const method = invocation.has("--spare-shared") ? "RevokeUnshared" : "Revoke";
    const auto reply = Manager(invocation.timeout)
                           .call(method, {invocation.text("KIND"), invocation.text("NAME")});
    if (!reply) return reply.error();
    const uint64_t slices = reply->at(0);
    const uint64_t bytes = reply->at(1);
    return invocation.report(
        Json::object({{"slices", slices}, {"bytes", bytes}}),
        concat("Revoked ", counted(slices, "slice"), ", ", format_size(bytes), ".\n"));
}

Status reload(const Invocation& invocation) {
    return command(invocation, "Reload", {}, {{"reloaded", true}}, "Reloaded the configuration.");
}

Argument needed(const char* name, const char* help) {
    return {.name = name, .help = help, .required = true};
}

}  // namespace

Commands control_commands() {
    const Argument kind = needed("KIND", "process, user, group, cgroup or tenant");
    const Argument name =
        needed("NAME", "A pid, a name or id, a cgroup path or pattern, or default");
    const Argument holder_kind = needed("KIND", "user, group, cgroup or tenant");
    const Argument holder = needed("NAME", "A name or id, or cgroup paths or patterns joined by |");
    const std::string pools =
        "POOL is a name (2M-node0), or a page size (2M) for all of its nodes together.\n"
        "Leave it out where there is only one page size.";
    return {
        {"quota set",
         "Override a quota until it is unset or the machine reboots",
         set_quota,
         {kind, name, needed("SIZE", "Such as 16G, 25% (of all pools), 0 or unlimited")},
         "A limit below the present use takes nothing away: it refuses new requests."},
        {"quota unset",
         "Go back to the configured quota",
         [](const Invocation& typed) { return unset(typed, "UnsetQuota", "quota"); },
         {kind, name}},
        {"guarantee set",
         "Keep bytes available to one account, until it is unset or the machine reboots",
         set_guarantee,
         {holder_kind, holder, needed("SIZE", "Such as 16G or 25% (of all pools)")},
         "It takes nothing from a running client: it is met as leases end, and until then\n"
         "`pinmemctl guarantee` shows its shortfall. Quotas still apply."},
        {"guarantee unset",
         "Go back to the configured guarantee, or to none",
         [](const Invocation& typed) { return unset(typed, "UnsetGuarantee", "guarantee"); },
         {holder_kind, holder}},
        {"tenant add",
         "Make a socket with its own quota and names, for a container",
         add_tenant,
         {needed("NAME", "The tenant's name"),
          needed("--quota", "The most that it may hold, such as 16G, 25% or unlimited"),
          {"--guarantee", "Bytes that stay available to it"},
          {"--host-names", "Let it open the host's names that everybody may read",
           Argument::Type::kFlag}},
         "With --host-names, a container's root that has CAP_DAC_OVERRIDE can also write to them."},
        {"tenant remove",
         "Close a tenant's socket, and drop its names and its guarantee",
         remove_tenant,
         {needed("NAME", "The tenant's name")},
         "What is still mapped stays with its holders."},
        {"pool resize",
         "Grow or shrink a pool, without taking anything from a client",
         resize_pool,
         {{"POOL_AND_SIZE", "[POOL] SIZE, such as 64G or 25% (of RAM)", Argument::Type::kTexts,
           true}},
         pools},
        {"pool reset", "Go back to the configured size", reset_pool, {{"POOL", "Which"}}, pools},
        {"cuda",
         "Turn the daemon's use of the GPU off, so that it can be reset, or on again",
         set_cuda,
         {{.name = "STATE", .required = true, .choices = {"on", "off"}}}},
        {"revoke",
         "Take slices away from their holders",
         revoke,
         {needed("KIND", "slice, process, user, tenant, cgroup or cgroup-all"),
          needed("NAME", "A slice's id, a pid, a user, a tenant, or a cgroup path or pattern"),
          {"--spare-shared",
           "Leave named slices to whoever maps them; persistent ones lose their names",
           Argument::Type::kFlag}},
         "The data is lost, and a holder that touches the memory gets SIGBUS.\n"
         "process and cgroup spare published persistent slices; the other kinds do not."},
        {"reload", "Read the configuration again; a bad file changes nothing", reload},
    };
}

}  // namespace pinmem::ctl
