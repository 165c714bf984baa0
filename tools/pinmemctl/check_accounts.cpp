// The checks of how the pools are shared out: quotas, who escapes them, guarantees and tenants.
#include <algorithm>
#include <set>

#include "common/size.hpp"
#include "tools/pinmemctl/checks.hpp"
#include "tools/pinmemctl/table.hpp"
#include "tools/pinmemctl/views.hpp"

namespace pinmem::ctl {
namespace {

using enum Verdict;

void check_quotas(const Json& accounts, Findings& findings) {
    std::set<std::string> tiny_rules;
    for (const Json& account : accounts) {
        const uint64_t used = number(account, "used_bytes");
        const uint64_t limit = number(account, "limit_bytes");
        const std::string who = account_name(account);
        const std::string rule = concat(text_of(account, "kind"), " ", text_of(account, "rule"));
        if (allows_no_page(limit) && tiny_rules.insert(rule).second) {
            findings.push_back({kWarning, "quotas",
                                concat("the limit of ", rule, " is ", format_size(limit),
                                       ", which is less than a page and allows nothing"),
                                "raise it to 2M or more (a plain number is bytes)"});
        }
        if (used <= limit) continue;
        findings.push_back(
            {kWarning, "quotas",
             concat(who, " holds ", format_size(used), ", over its limit of ", format_size(limit)),
             "its requests fail until it releases memory; or raise it with `pinmemctl quota set`"});
    }
}

bool covers(const Json& account, const Json& client) {
    const std::string kind = text_of(account, "kind");
    const std::string name = text_of(account, "name");
    if (kind == "cgroup") {
        return name == "/" || (text_of(client, "cgroup") + "/").starts_with(name + "/");
    }
    if (kind == "process") return name == concat(number(client, "pid"));
    // A tenant takes the user's place.
    const char* const payer = text_of(client, "tenant").empty() ? "user" : "tenant";
    return kind == payer && name == text_of(client, payer);
}

// The limit that binds is the one with the least room. That can be a user's 100% while a smaller
// quota covers the client too, so the other accounts count as well.
bool is_bounded(const Json& client, const Json& summary) {
    const auto below_pools = [&](const Json& entry) {
        return number(entry, "limit_bytes") < number(summary, "capacity_bytes");
    };
    return below_pools(client) || std::ranges::any_of(summary["quotas"], [&](const Json& account) {
               return flag(account, "is_account") && below_pools(account) &&
                      covers(account, client);
           });
}

void check_coverage(const Json& summary, Findings& findings) {
    std::vector<std::string> unbounded;
    for (const Json& client : largest_first(summary["clients"])) {
        // An older daemon tells only the process's own limit.
        if (!client.contains("limited_by") || is_bounded(client, summary)) continue;
        const std::string origin = tenant_or_cgroup(client);
        unbounded.push_back(concat(number(client, "pid"), " (", text_of(client, "command"), " of ",
                                   text_of(client, "user"), origin.empty() ? "" : " in ", origin,
                                   ")"));
    }
    if (unbounded.empty()) return;
    findings.push_back(
        {kWarning, "coverage",
         concat("no quota keeps ", counted(unbounded.size(), "client"), " from taking all ",
                format_size(number(summary, "capacity_bytes")), ": ", first_few(unbounded)),
         "on a shared node, lower user under [quota.default], and give each container a tenant "
         "with `pinmemctl tenant add`"});
}

void check_guarantees(const Json& guarantees, Findings& findings) {
    for (const Json& guarantee : guarantees) {
        if (const std::string note = obstacle_note(guarantee); !note.empty()) {
            findings.push_back(
                {kWarning, "guarantees", note,
                 "raise that quota with `pinmemctl quota set`, or lower the guarantee"});
        }
        if (const std::string note = shortfall_note(guarantee); !note.empty()) {
            findings.push_back({kWarning, "guarantees", note,
                                "it is met as leases end: `pinmemctl list` shows who holds the "
                                "memory; or grow the pools with `pinmemctl pool resize`"});
        }
    }
}

void check_tenants(const Json& tenants, Findings& findings) {
    for (const Json& tenant : tenants) {
        if (!text_of(tenant, "socket").empty()) continue;
        findings.push_back({kFault, "tenants",
                            concat("tenant ", text_of(tenant, "name"), " has no socket"),
                            "`journalctl -u pinmemd` says why; then `pinmemctl reload`"});
    }
}

}  // namespace

void check_accounts(const Json& summary, Findings& findings) {
    check_quotas(summary["quotas"], findings);
    check_coverage(summary, findings);
    check_guarantees(summary["guarantees"], findings);
    check_tenants(summary["tenants"], findings);
}

}  // namespace pinmem::ctl
