#include "tools/pinmemctl/views.hpp"

#include <algorithm>

#include "common/size.hpp"
#include "common/text.hpp"
#include "tools/pinmemctl/table.hpp"

namespace pinmem::ctl {
namespace {

constexpr size_t kPoolBarWidth = 20;
constexpr size_t kQuotaBarWidth = 10;

std::string size(const Value& bytes) {
    return short_size(bytes.number());
}

std::string digits(const Value& number) {
    return concat(number.number());
}

std::string pool_notes(const Value& pool) {
    std::string out;
    const auto note = [&](const auto&... parts) {
        out += printable(concat(pool["name"].text(), ": ", parts...)) + "\n";
    };
    const uint64_t ready = pool["ready_bytes"].number();
    const uint64_t target = pool["target_bytes"].number();
    const uint64_t excess = excess_over(pool["capacity_bytes"].number(), target);
    // Stock on its way back to the kernel counts as refilling, but will never be ready.
    const uint64_t refilling = excess_over(pool["refilling_bytes"].number(), excess);
    if (refilling > 0) {
        note("refilling, ", ready * 100 / (ready + refilling), "% done, ", format_size(refilling),
             " to go");
    }
    if (excess > 0) {
        note("shrinking to ", format_size(target),
             pool["leased_bytes"].number() > target ? " as leases end" : "");
    }
    if (const uint64_t missing = pool["missing_bytes"].number(); missing > 0) {
        note(format_size(missing), " is missing (see `pinmemctl doctor`)");
    }
    if (!pool["fallback"].text().empty()) note(pool["fallback"].text());
    if (ready > 0 && !pool["locked"].flag()) note("the stock is not locked, so it may be swapped");
    return out;
}

}  // namespace

std::string pools_view(const Value& pools) {
    Table table({"POOL", "BACKING", ">SIZE", ">LEASED", ">READY", "USE"});
    std::string notes;
    for (const Value& pool : pools.items()) {
        const uint64_t capacity = pool["capacity_bytes"].number();
        const uint64_t leased = pool["leased_bytes"].number();
        const std::string use = bar({{leased, '#'},
                                     {pool["ready_bytes"].number(), '-'},
                                     {pool["refilling_bytes"].number(), '.'},
                                     {pool["missing_bytes"].number(), '!'}},
                                    capacity, kPoolBarWidth);
        table.add({pool["name"].text(), pool["backing"].text(), short_size(capacity),
                   short_size(leased), size(pool["ready_bytes"]),
                   concat(use, " ", capacity == 0 ? 0 : leased * 100 / capacity, "%")});
        notes += pool_notes(pool);
    }
    return table.render() + "(# leased, - ready, . refilling, ! missing)\n" + notes;
}

std::string quotas_view(const std::vector<Value>& accounts) {
    Table table({"KIND", ">LIMIT", ">USED", ">PEAK", ">REFUSED", "USE", "SOURCE", "NAME"});
    for (const Value& account : accounts) {
        const uint64_t limit = account["limit_bytes"].number();
        const uint64_t used = account["used_bytes"].number();
        const std::string& name = account["name"].text();
        const std::string& rule = account["rule"].text();
        const bool real = account["is_account"].flag();
        table.add({account["kind"].text(), short_size(limit), real ? short_size(used) : "",
                   real ? size(account["peak_bytes"]) : "", real ? digits(account["refusals"]) : "",
                   real && limit != kUnlimited
                       ? bar({{used, used > limit ? '!' : '#'}}, limit, kQuotaBarWidth)
                       : "",
                   account["source"].text(),
                   rule.empty() || rule == name ? name : concat(name, " (", rule, ")")});
    }
    return table.render("No quotas are set, and nothing is held.");
}

std::string clients_view(const Value& clients) {
    const auto waits = [](const Value& client) {
        const std::string count = digits(client["waiting_requests"]);
        const Value& bytes = client["waiting_bytes"];
        return bytes.number() == 0 ? count : concat(count, " (", size(bytes), ")");
    };
    std::vector<Value> sorted = clients.items();
    std::ranges::stable_sort(sorted, std::greater<>(),
                             [](const Value& client) { return client["used_bytes"].number(); });
    Table table({">PID", "USER", ">USED", ">PEAK", ">LIMIT", ">SLICES", ">WAIT", ">REFUSED",
                 "COMMAND", "CGROUP"});
    for (const Value& client : sorted) {
        table.add({digits(client["pid"]), client["user"].text(), size(client["used_bytes"]),
                   size(client["peak_bytes"]), size(client["limit_bytes"]),
                   digits(client["slices"]), waits(client), digits(client["refusals"]),
                   client["command"].text(), client["cgroup"].text()});
    }
    return table.render("No clients.");
}

std::string slices_view(const Value& slices) {
    Table table(
        {">ID", ">SIZE", "NODE", ">PID", "USER", "COMMAND", "STATE", ">HOLDERS", ">AGE", "NAME"});
    for (const Value& slice : slices.items()) {
        std::string nodes;
        for (const Value& node : slice["nodes"].items()) {
            nodes += concat(nodes.empty() ? "" : ",", static_cast<int64_t>(node.number()));
        }
        const std::string& name = slice["name"].text();
        table.add({digits(slice["id"]), size(slice["bytes"]), nodes, digits(slice["pid"]),
                   slice["user"].text(), slice["command"].text(), slice["state"].text(),
                   digits(slice["holders"]), short_time(slice["age_msec"].number()),
                   name.empty() ? "" : concat(name, " (", name_state(slice), ")")});
    }
    return table.render("No slices are out.");
}

std::string activity_view(const Value& summary) {
    return concat(
        "Now: ", counted(summary["connections"].number(), "connection"), ", ",
        counted(summary["slices"].number(), "slice"), ", ", summary["waiting_requests"].number(),
        " waiting\nSince the start: ", counted(summary["grants"].number(), "grant"), "; refused ",
        summary["quota_refusals"].number(), " by quota, ", summary["space_refusals"].number(),
        " for space, ", summary["timeouts"].number(), " on timeout\n");
}

std::string name_state(const Value& slice) {
    if (!slice["published"].flag()) return "unpublished";
    if (!slice["persistent"].flag()) return "published";
    const uint64_t left = slice["ttl_left_msec"].number();
    return left == 0 ? "persistent" : "ends in " + short_time(left);
}

}  // namespace pinmem::ctl
