// The effective configuration, as a file that could replace the ones it came from.
#include "daemon/config/config.hpp"
#include "daemon/config/words.hpp"

namespace pinmem::config {
namespace {

// Names are printable already, which leaves two characters to escape.
std::string toml_string(std::string_view text) {
    std::string out = "\"";
    for (const char letter : text) {
        if (letter == '"' || letter == '\\') out += '\\';
        out += letter;
    }
    return out + '"';
}

std::string line(std::string_view key, std::string_view value) {
    return concat(key, " = ", toml_string(value), "\n");
}

std::string count_line(std::string_view key, uint64_t count) {
    if (count == kUnlimited) return line(key, "unlimited");
    // TOML's integers are signed.
    return count > INT64_MAX ? line(key, concat(count)) : concat(key, " = ", count, "\n");
}

std::string pool_table(const Pool& pool) {
    return concat(
        "[[pool]]\n", line("size", format_amount({pool.bytes, false})),
        line("page_size", format_amount({pool.page_size, false})), "nodes = [", pool.node, "]\n",
        line("backing", pool.backing ? backing_name(*pool.backing) : "auto"),
        line("cuda", kSwitchWords.at(static_cast<size_t>(pool.cuda))),
        pool.giants == GiantsMode::kAuto
            ? line("giants", "auto")
            : concat("giants = ", pool.giants == GiantsMode::kOn ? "true" : "false", "\n"),
        "\n");
}

// A name that would be read as an id, or as the default, gives way to the id.
std::string account_key(const QuotaRule& rule) {
    const bool misleading = rule.name.find_first_not_of("0123456789") == std::string::npos ||
                            fold(rule.name) == kDefaultKey;
    return toml_string(misleading ? rule.key : rule.name);
}

std::string rule_tables(std::string_view what, const std::vector<QuotaRule>& rules) {
    std::string defaults;
    std::array<std::string, kAccountKindNames.size()> named;
    for (const QuotaRule& rule : rules) {
        const std::string limit = format_amount(rule.limit);
        std::string& table = named.at(static_cast<size_t>(rule.kind));
        if (rule.key == kDefaultKey) {
            defaults += line(kind_name(rule.kind), limit);
        } else if (rule.kind == AccountKind::kProcess) {
            table += concat("# Until it exits, process ", rule.name, " has ", limit, ".\n");
        } else if (rule.kind != AccountKind::kTenant) {
            table += line(account_key(rule), limit);
        }
    }
    // The file has no place for single processes, so their comments go under the defaults.
    named.front().insert(0, defaults);
    std::string out;
    for (size_t i = 0; i < named.size(); ++i) {
        if (named.at(i).empty()) continue;
        out += concat("[", what, ".", i == 0 ? kDefaultKey : kAccountKindNames.at(i), "]\n",
                      named.at(i), "\n");
    }
    return out;
}

std::string tenant_tables(const Policy& policy) {
    std::string out;
    for (const Tenant& tenant : policy.tenants) {
        const auto amount = [&](std::string_view key, const std::vector<QuotaRule>& rules) {
            const AccountKey account{AccountKind::kTenant, tenant.name};
            const auto rule = std::ranges::find(rules, account, &QuotaRule::account);
            return rule == rules.end() ? "" : line(key, format_amount(rule->limit));
        };
        out += concat("[tenant.", toml_string(tenant.name), "]\n", amount("quota", policy.quotas),
                      amount("guarantee", policy.guarantees),
                      "host_names = ", tenant.host_names ? "true" : "false", "\n\n");
    }
    return out;
}

}  // namespace

std::string to_toml(const Config& config) {
    std::string out;
    for (const std::string& file : config.files) out += concat("# From ", printable(file), "\n");
    if (!out.empty()) out += "\n";
    for (const Pool& pool : config.pools) out += pool_table(pool);
    const UserLimits& limits = config.limits;
    return concat(
        out, rule_tables("quota", config.quotas), rule_tables("guarantee", config.guarantees),
        tenant_tables(config), "[limits]\n", count_line("connections", limits.connections),
        count_line("extents", limits.extents),
        count_line("waiting_requests", limits.waiting_requests),
        count_line("unread_fds", limits.unread_fds), count_line("hold_up_ms", limits.hold_up_ms),
        line("persistent", format_amount(limits.persistent)), "\n[daemon]\n",
        line("event_loop", kEventLoopWords.at(static_cast<size_t>(config.event_loop))),
        line("log_level", kLogLevelWords.at(static_cast<size_t>(config.log_level))),
        config.workers == 0 ? line("workers", "auto") : count_line("workers", config.workers),
        line("keep_free", format_amount(config.keep_free)));
}

}  // namespace pinmem::config
