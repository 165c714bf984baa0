#include "tools/pinmemctl/views.hpp"

#include <algorithm>

#include "common/size.hpp"
#include "common/text.hpp"
#include "tools/pinmemctl/table.hpp"

namespace pinmem::ctl {
namespace {

constexpr size_t kPoolBarWidth = 20;
constexpr size_t kQuotaBarWidth = 10;

// Empty for a figure that an older daemon does not have.
std::string size(const Json& object, const char* key) {
    return object.contains(key) ? short_size(number(object, key)) : "";
}

std::string digits(const Json& object, const char* key) {
    return concat(number(object, key));
}

// " (pod team/train-0/main)", or nothing.
std::string pod_aside(const Json& entry) {
    const std::string pod = text_of(entry, "pod");
    return pod.empty() ? "" : concat(" (pod ", pod, ")");
}

std::string pool_notes(const Json& pool) {
    std::string out;
    const auto note = [&](const auto&... parts) {
        out += printable(concat(text_of(pool, "name"), ": ", parts...)) + "\n";
    };
    const uint64_t ready = number(pool, "ready_bytes");
    const uint64_t target = number(pool, "target_bytes");
    const uint64_t excess = excess_over(number(pool, "capacity_bytes"), target);
    // Stock on its way back to the kernel counts as refilling, but will never be ready.
    const uint64_t refilling = excess_over(number(pool, "refilling_bytes"), excess);
    if (refilling > 0) {
        note("refilling, ", ready * 100 / (ready + refilling), "% done, ", format_size(refilling),
             " to go");
    }
    if (excess > 0) {
        note("shrinking to ", format_size(target),
             number(pool, "leased_bytes") > target ? " as leases end" : "");
    }
    if (const uint64_t missing = number(pool, "missing_bytes"); missing > 0) {
        note(format_size(missing), " is missing (see `pinmemctl doctor`)");
    }
    if (!text_of(pool, "fallback").empty()) note(text_of(pool, "fallback"));
    if (ready > 0 && !flag(pool, "locked")) note("the stock is not locked, so it may be swapped");
    return out;
}

std::string mappers_note(const Json& slice) {
    if (!slice.contains("mapped_by")) return "";
    std::vector<std::string> processes;
    for (const Json& process : slice["mapped_by"]) {
        processes.push_back(concat(digits(process, "pid"), " (", text_of(process, "command"), ")"));
    }
    const std::string start = concat("Slice ", digits(slice, "id"), " is mapped by ");
    const bool complete = flag(slice, "mapped_by_complete");
    if (processes.empty()) {
        return start + (complete ? "no process, so one keeps it as a descriptor or a pin.\n"
                                 : "no process that you may see (root on the host sees all).\n");
    }
    return concat(start, printable(first_few(processes)),
                  complete ? "" : ", and perhaps by processes that you may not see", ".\n");
}

}  // namespace

std::string pools_view(const Json& pools) {
    Table table({"POOL", "BACKING", ">SIZE", ">LEASED", ">READY", "USE"});
    std::string notes;
    for (const Json& pool : pools) {
        const uint64_t capacity = number(pool, "capacity_bytes");
        const uint64_t leased = number(pool, "leased_bytes");
        const std::string use = bar({{leased, '#'},
                                     {number(pool, "ready_bytes"), '-'},
                                     {number(pool, "refilling_bytes"), '.'},
                                     {number(pool, "missing_bytes"), '!'}},
                                    capacity, kPoolBarWidth);
        table.add({text_of(pool, "name"), text_of(pool, "backing"), short_size(capacity),
                   short_size(leased), size(pool, "ready_bytes"),
                   concat(use, " ", capacity == 0 ? 0 : leased * 100 / capacity, "%")});
        notes += pool_notes(pool);
    }
    return table.render() + "(# leased, - ready, . refilling, ! missing)\n" + notes;
}

std::string quotas_view(const Json& accounts) {
    Table table(
        {"KIND", ">LIMIT", ">USED", ">CHARGED", ">PEAK", ">REFUSED", "USE", "SOURCE", "NAME"});
    for (const Json& account : accounts) {
        const uint64_t limit = number(account, "limit_bytes");
        const uint64_t used = number(account, "used_bytes");
        const uint64_t taken =
            used + (flag(account, "limits_charges") ? number(account, "charged_bytes") : 0);
        const std::string name = text_of(account, "name");
        const std::string rule = text_of(account, "rule");
        const bool real = flag(account, "is_account");
        table.add({text_of(account, "kind"), short_size(limit), real ? short_size(used) : "",
                   real ? size(account, "charged_bytes") : "",
                   real ? size(account, "peak_bytes") : "", real ? digits(account, "refusals") : "",
                   real && limit != kUnlimited
                       ? bar({{taken, taken > limit ? '!' : '#'}}, limit, kQuotaBarWidth)
                       : "",
                   text_of(account, "source"),
                   rule.empty() || rule == name ? name + pod_aside(account)
                                                : concat(name, " (", rule, ")")});
    }
    return table.render("No quotas are set, and nothing is held.");
}

std::string guarantees_view(const Json& guarantees) {
    Table table({"KIND", ">GUARANTEED", ">USED", ">SHORTFALL", "SOURCE", "NAME"});
    std::string notes;
    for (const Json& guarantee : guarantees) {
        table.add({text_of(guarantee, "kind"), size(guarantee, "guaranteed_bytes"),
                   size(guarantee, "used_bytes"), size(guarantee, "shortfall_bytes"),
                   text_of(guarantee, "source"),
                   text_of(guarantee, "name") + pod_aside(guarantee)});
        for (const std::string& note : {shortfall_note(guarantee), obstacle_note(guarantee)}) {
            if (!note.empty()) notes += printable(note) + "\n";
        }
    }
    return table.render("No guarantees are set.") + notes;
}

std::string tenants_view(const Json& tenants) {
    Table table({"NAME", ">LIMIT", ">GUARANTEED", ">USED", ">CHARGED", ">PERSISTENT", ">PEAK",
                 ">REFUSED", ">CONNECTIONS", "HOST-NAMES", "SOURCE", "POD", "SOCKET"});
    for (const Json& tenant : tenants) {
        table.add({text_of(tenant, "name"), size(tenant, "limit_bytes"),
                   size(tenant, "guaranteed_bytes"), size(tenant, "used_bytes"),
                   size(tenant, "charged_bytes"), size(tenant, "persistent_bytes"),
                   size(tenant, "peak_bytes"), digits(tenant, "refusals"),
                   digits(tenant, "connections"), flag(tenant, "host_names") ? "yes" : "no",
                   text_of(tenant, "source"), text_of(tenant, "pod"), text_of(tenant, "socket")});
    }
    return table.render("No tenants.");
}

std::string clients_view(const Json& clients) {
    const auto waits = [](const Json& client) {
        const std::string count = digits(client, "waiting_requests");
        const uint64_t bytes = number(client, "waiting_bytes");
        return bytes == 0 ? count : concat(count, " (", short_size(bytes), ")");
    };
    Table table({">PID", "USER", ">USED", ">NAMED", ">CHARGED", ">PEAK", ">LIMIT", ">ROOM",
                 ">SLICES", ">WAIT", ">REFUSED", "COMMAND", "LIMITED-BY", "TENANT/CGROUP"});
    for (const Json& client : largest_first(clients)) {
        const std::string account = text_of(client, "limited_by");
        table.add({digits(client, "pid"), text_of(client, "user"), size(client, "used_bytes"),
                   size(client, "named_bytes"), size(client, "charged_bytes"),
                   size(client, "peak_bytes"), size(client, "limit_bytes"),
                   account.empty() ? "" : size(client, "headroom_bytes"), digits(client, "slices"),
                   waits(client), digits(client, "refusals"), text_of(client, "command"), account,
                   tenant_or_cgroup(client)});
    }
    return table.render("No clients.");
}

std::string slices_view(const Json& slices) {
    Table table({">ID", ">SIZE", "NODE", ">PID", "USER", "COMMAND", "STATE", ">HOLDERS", ">AGE",
                 "NAME", "TENANT/CGROUP"});
    std::string notes;
    for (const Json& slice : slices) {
        std::string nodes;
        for (const Json& node : slice.value("nodes", Json::array())) {
            nodes += concat(nodes.empty() ? "" : ",", node.get<int>());
        }
        const std::string name = text_of(slice, "name");
        table.add({digits(slice, "id"), size(slice, "bytes"), nodes, digits(slice, "pid"),
                   text_of(slice, "user"), text_of(slice, "command"), text_of(slice, "state"),
                   digits(slice, "holders"), short_time(number(slice, "age_msec")),
                   name.empty() ? "" : concat(name, " (", name_state(slice), ")"),
                   tenant_or_cgroup(slice)});
        notes += mappers_note(slice);
    }
    return table.render("No slices are out.") + notes;
}

std::string activity_view(const Json& summary) {
    const uint64_t charged = number(summary, "charged_bytes");
    const uint64_t paced = number(summary, "paced_requests");
    const uint64_t idle = number(summary, "evictable_bytes");
    const uint64_t evictions = number(summary, "evictions");
    return concat(
        "Now: ", counted(number(summary, "connections"), "connection"), ", ",
        counted(number(summary, "slices"), "slice"), ", ", number(summary, "waiting_requests"),
        " waiting",
        charged == 0 ? "" : concat(", ", format_size(charged), " pinned elsewhere and charged"),
        idle == 0 ? "" : concat(", ", format_size(idle), " idle and evictable"),
        "\nSince the start: ", counted(number(summary, "grants"), "grant"), "; refused ",
        number(summary, "quota_refusals"), " by quota, ", number(summary, "space_refusals"),
        " for space, ", number(summary, "timeouts"), " on timeout",
        paced == 0 ? "" : concat("; ", paced, " paced"),
        evictions == 0 ? "" : concat("; ", evictions, " evicted"), "\n");
}

std::string name_state(const Json& slice) {
    if (!flag(slice, "published")) return "unpublished";
    if (!flag(slice, "persistent")) return "published";
    const uint64_t left = number(slice, "ttl_left_msec");
    const bool evictable = flag(slice, "evictable");
    if (left == 0) return evictable ? "evictable" : "persistent";
    return concat(evictable ? "evictable, " : "", "ends in ", short_time(left));
}

std::string account_name(const Json& account) {
    return concat(text_of(account, "kind"), " ", text_of(account, "name"), pod_aside(account));
}

std::string tenant_or_cgroup(const Json& entry) {
    if (const std::string pod = text_of(entry, "pod"); !pod.empty()) return "pod " + pod;
    const std::string tenant = text_of(entry, "tenant");
    return tenant.empty() ? text_of(entry, "cgroup") : "tenant " + tenant;
}

std::string shortfall_note(const Json& guarantee) {
    const uint64_t shortfall = number(guarantee, "shortfall_bytes");
    if (shortfall == 0) return "";
    return concat(account_name(guarantee), " lacks ", format_size(shortfall), " of its guaranteed ",
                  format_size(number(guarantee, "guaranteed_bytes")));
}

std::string obstacle_note(const Json& guarantee) {
    const std::string obstacle = text_of(guarantee, "obstacle");
    if (obstacle.empty()) return "";
    return concat(account_name(guarantee), " may not get its guaranteed ",
                  format_size(number(guarantee, "guaranteed_bytes")), ": ", obstacle);
}

std::vector<Json> largest_first(const Json& clients) {
    std::vector<Json> sorted = clients;
    std::ranges::stable_sort(sorted, std::greater<>(), [](const Json& client) {
        return number(client, "used_bytes") + number(client, "charged_bytes");
    });
    return sorted;
}

}  // namespace pinmem::ctl
