// pinmemctl metrics: Prometheus's text format. No label holds a pid, which would make a new series
// for every process.
#include <fmt/core.h>

#include <set>
#include <sstream>

#include "common/files.hpp"
#include "common/size.hpp"
#include "tools/pinmemctl/manager.hpp"

namespace pinmem::ctl {
namespace {

using Labels = std::vector<std::pair<std::string, std::string>>;

// Builds the text and the JSON side by side.
class Exposition {
public:
    // Starts the family that the next samples belong to.
    void family(const std::string& name, const char* help, const char* type = nullptr) {
        name_ = "pinmem_" + name;
        if (type == nullptr) type = name.ends_with("_total") ? "counter" : "gauge";
        text_ += concat("# HELP ", name_, " ", help, "\n# TYPE ", name_, " ", type, "\n");
    }

    void sample(const Labels& labels, uint64_t value, const char* suffix = "") {
        add(name_ + suffix, labels, concat(value), value);
    }
    void seconds(uint64_t microseconds, const char* suffix) {
        add(name_ + suffix, {}, as_seconds(microseconds), static_cast<double>(microseconds) / 1e6);
    }
    void single(const std::string& name, const char* help, uint64_t value) {
        family(name, help);
        sample({}, value);
    }

    static std::string as_seconds(uint64_t microseconds) {
        return fmt::format("{}", static_cast<double>(microseconds) / 1e6);
    }
    const std::string& text() const { return text_; }
    const Json& samples() const { return samples_; }

private:
    void add(const std::string& name, const Labels& labels, const std::string& text, Json value) {
        std::string series;
        Json members = Json::object();
        for (const auto& [label, content] : labels) {
            series += concat(series.empty() ? "{" : ",", label, "=\"");
            for (const char letter : printable(content)) {
                series += concat(letter == '"' || letter == '\\' ? "\\" : "", letter);
            }
            series += '"';
            members[label] = content;
        }
        series = concat(name, series, labels.empty() ? "" : "}");
        // Two accounts can print alike, and a repeated series makes a collector drop the file.
        if (!seen_.insert(series).second) return;
        text_ += concat(series, " ", text, "\n");
        samples_.push_back(Json::object(
            {{"name", name}, {"labels", std::move(members)}, {"value", std::move(value)}}));
    }

    std::string name_;
    std::string text_;
    std::set<std::string> seen_;
    Json samples_ = Json::array();
};

struct Figure {
    const char* name;
    const char* key;
    const char* help;
};

void add_pools(Exposition& out, const Json& pools) {
    const auto labels = [](const Json& pool, Labels more = {}) {
        more.insert(more.begin(),
                    {{"pool", text_of(pool, "name")}, {"node", concat(number(pool, "node"))}});
        return more;
    };
    out.family("pool_bytes", "Bytes in each state. They add up to the capacity.");
    for (const Json& pool : pools) {
        for (const char* state : {"ready", "refilling", "leased", "missing"}) {
            out.sample(labels(pool, {{"state", state}}), number(pool, concat(state, "_bytes")));
        }
    }
    for (const Figure& figure : std::initializer_list<Figure>{
             {"pool_capacity_bytes", "capacity_bytes", "The pool's size."},
             {"pool_evictable_bytes", "evictable_bytes", "Leased bytes in idle evictable slices."},
             {"pool_registered_bytes", "registered_bytes", "Stock registered with CUDA."}}) {
        out.family(figure.name, figure.help);
        for (const Json& pool : pools) out.sample(labels(pool), number(pool, figure.key));
    }
    out.family("pool_locked", "1 if all of the stock is locked in memory.");
    for (const Json& pool : pools) out.sample(labels(pool), flag(pool, "locked") ? 1 : 0);
    out.family("pool_fallback", "1 if the pool has a lesser backing than was asked for.");
    for (const Json& pool : pools)
        out.sample(labels(pool), text_of(pool, "fallback").empty() ? 0 : 1);
    out.family("pool_info", "What the pool is made of.");
    for (const Json& pool : pools)
        out.sample(labels(pool, {{"backing", text_of(pool, "backing")}}), 1);
}

// The names are those that Kubernetes' own exporters use.
Labels with_pod(const Json& entry, Labels labels) {
    std::istringstream pod(text_of(entry, "pod"));
    for (const char* label : {"namespace", "pod", "container"}) {
        if (std::string part; std::getline(pod, part, '/')) labels.emplace_back(label, part);
    }
    return labels;
}

Labels account_labels(const Json& account) {
    return with_pod(account,
                    {{"kind", text_of(account, "kind")}, {"name", text_of(account, "name")}});
}

void add_accounts(Exposition& out, const Json& accounts) {
    for (const Figure& figure : std::initializer_list<Figure>{
             {"account_used_bytes", "used_bytes",
              "Bytes in the slices of a user, group, cgroup or tenant."},
             {"account_peak_bytes", "peak_bytes", "The most that the account has held."},
             {"account_limit_bytes", "limit_bytes", "The account's quota, if it has one."},
             {"account_refusals_total", "refusals",
              "Requests that the account's quota refused."}}) {
        out.family(figure.name, figure.help);
        for (const Json& account : accounts) {
            const std::string kind = text_of(account, "kind");
            const uint64_t value = number(account, figure.key);
            if (kind == "process" || !flag(account, "is_account") || value == kUnlimited) continue;
            out.sample(account_labels(account), value);
        }
    }
    // Most accounts have none of these, so they have a series only while they do.
    for (const Figure& figure : std::initializer_list<Figure>{
             {"account_charged_bytes", "charged_bytes",
              "Bytes that its programs pinned elsewhere."},
             {"account_debt_bytes", "debt_bytes", "Bytes returned and not yet zeroed."}}) {
        out.family(figure.name, figure.help);
        for (const Json& account : accounts) {
            const uint64_t value = number(account, figure.key);
            if (value > 0 && text_of(account, "kind") != "process")
                out.sample(account_labels(account), value);
        }
    }
}

void add_guarantees(Exposition& out, const Json& guarantees) {
    for (const Figure& figure : std::initializer_list<Figure>{
             {"account_guarantee_bytes", "guaranteed_bytes", "Bytes guaranteed to the account."},
             {"account_guarantee_used_bytes", "used_bytes", "Leased bytes that draw on them."},
             {"account_guarantee_shortfall_bytes", "shortfall_bytes",
              "Those that it cannot have now."}}) {
        out.family(figure.name, figure.help);
        for (const Json& each : guarantees)
            out.sample(account_labels(each), number(each, figure.key));
    }
    out.family("account_guarantee_obstructed", "1 if a quota can defeat the guarantee.");
    for (const Json& each : guarantees) {
        out.sample(account_labels(each), text_of(each, "obstacle").empty() ? 0 : 1);
    }
}

// Their use and their limits are with the other accounts'.
void add_tenants(Exposition& out, const Json& tenants) {
    const auto labels = [](const Json& tenant) {
        return with_pod(tenant, {{"name", text_of(tenant, "name")}});
    };
    out.single("tenants", "Tenants, from the file or added at run time.", tenants.size());
    for (const Figure& figure : std::initializer_list<Figure>{
             {"tenant_connections", "connections", "Open connections through the tenant's socket."},
             {"tenant_persistent_bytes", "persistent_bytes", "Bytes in its persistent slices."}}) {
        out.family(figure.name, figure.help);
        for (const Json& tenant : tenants) out.sample(labels(tenant), number(tenant, figure.key));
    }
    out.family("tenant_host_names", "1 if it may open the host's names that everybody may read.");
    for (const Json& tenant : tenants)
        out.sample(labels(tenant), flag(tenant, "host_names") ? 1 : 0);
}

void add_histogram(Exposition& out, const Json& summary, const std::string& name,
                   const char* help) {
    out.family(name + "_seconds", help, "histogram");
    const Json bounds = summary.value(name + "_bounds_usec", Json::array());
    const Json counts = summary.value(name + "_counts", Json::array());
    uint64_t total = 0;
    for (size_t i = 0; i <= bounds.size(); ++i) {
        total += i < counts.size() ? counts[i].get<uint64_t>() : 0;
        out.sample({{"le", i < bounds.size() ? Exposition::as_seconds(bounds[i].get<uint64_t>())
                                             : "+Inf"}},
                   total, "_bucket");
    }
    out.seconds(number(summary, name + "_sum_usec"), "_sum");
    out.sample({}, total, "_count");
}

void add_daemon(Exposition& out, const Json& summary) {
    out.family("info", "The daemon's version and event loop.");
    out.sample(
        {{"version", text_of(summary, "version")}, {"event_loop", text_of(summary, "event_loop")}},
        1);
    for (const Figure& figure : std::initializer_list<Figure>{
             {"connections", "connections", "Open client connections."},
             {"slices", "slices", "Slices that are out."},
             {"charged_bytes", "charged_bytes", "Bytes that programs pinned elsewhere."},
             {"waiting_requests", "waiting_requests", "Requests that are waiting."},
             {"unstored_extents", "unstored_extents", "Extents that do not fit in the fd store."},
             {"guaranteed_bytes", "guaranteed_bytes", "The sum of all guarantees."},
             {"guarantee_shortfall_bytes", "guarantee_shortfall_bytes",
              "Guaranteed bytes that are not available now."},
             {"paced_requests_total", "paced_requests",
              "Requests that waited for their refill debt."},
             {"admin_accesses_total", "admin_accesses", "Uses of root's power over others' names."},
             {"grants_total", "grants", "Slices handed out."},
             {"remote_grants_total", "remote_grants", "Grants not wholly on the preferred node."},
             {"fallback_grants_total", "fallback_grants", "Grants that were not of hugetlb pages."},
             {"revocations_total", "revocations", "Slices that root took away."},
             {"evictions_total", "evictions", "Idle evictable slices that made way."},
             {"zeroed_bytes_total", "zeroed_bytes", "Bytes zeroed for stock."}}) {
        out.single(figure.name, figure.help, number(summary, figure.key));
    }
    out.single("ledger_fault", "1 if the ledger cannot be written.",
               text_of(summary, "ledger_fault").empty() ? 0 : 1);
    out.single("state_exposed", "1 if the ledger is in the directory that containers mount.",
               flag(summary, "state_exposed") ? 1 : 0);
    out.single("event_loop_fallback", "1 if io_uring is forbidden and epoll stands in.",
               text_of(summary, "event_loop_fallback").empty() ? 0 : 1);
    out.family("refusals_total", "Requests that failed, by reason.");
    out.sample({{"reason", "quota"}}, number(summary, "quota_refusals"));
    out.sample({{"reason", "space"}}, number(summary, "space_refusals"));
    out.sample({{"reason", "timeout"}}, number(summary, "timeouts"));
    add_histogram(out, summary, "wait", "From a request to its lease, for those that waited.");
    add_histogram(out, summary, "hand_out", "From a request to its first file descriptors.");
}

Status metrics(const Invocation& invocation) {
    const auto summary =
        Manager(invocation.timeout).summary({"pools", "quotas", "guarantees", "tenants"});
    Exposition out;
    out.single("up", "1 if pinmemd answered on the system bus.", summary ? 1 : 0);
    if (summary) {
        add_daemon(out, *summary);
        add_pools(out, (*summary)["pools"]);
        add_accounts(out, (*summary)["quotas"]);
        add_guarantees(out, (*summary)["guarantees"]);
        add_tenants(out, (*summary)["tenants"]);
    }
    const std::string text =
        invocation.json ? for_output(out.samples()).dump(2) + "\n" : out.text();
    if (!summary) std::fputs(concat("pinmemctl: ", summary.error().message, "\n").c_str(), stderr);
    // For the timer, a file that says "down" is a job well done.
    if (invocation.has("--output")) return replace_file(invocation.text("--output"), text, 0644);
    Status printed = print(text);
    return printed && !summary ? Error{summary.error().code, ""} : printed;
}

}  // namespace

Commands metrics_commands() {
    return {{"metrics",
             "Print metrics for Prometheus",
             metrics,
             {{"--output", "Replace this file atomically, for node_exporter's textfile collector"}},
             "When the daemon does not answer, the only metric is pinmem_up 0."}};
}

}  // namespace pinmem::ctl
