// The file's tables and keys. Each table is a list of keys with what reads their values.
#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <functional>

#include "daemon/config/document.hpp"
#include "daemon/config/draft.hpp"
#include "daemon/config/words.hpp"

namespace pinmem::config {
namespace {

constexpr uint64_t kMostWorkers = 256;
constexpr uint64_t kHighestNode = 1023;

struct Key {
    std::string_view name;
    std::function<Status(const Value&)> read;
};

class Parser {
public:
    Parser(const std::string& path, Draft& draft) : path_(path), draft_(draft) {}

    Status file(const Value& root) {
        return table(root, "at the top of the file",
                     {{"pool", std::bind_front(&Parser::pools, this)},
                      {"quota", std::bind_front(&Parser::quotas, this)},
                      {"guarantee", std::bind_front(&Parser::guarantees, this)},
                      {"tenant", std::bind_front(&Parser::tenants, this)},
                      {"limits", std::bind_front(&Parser::limits, this)},
                      {"daemon", std::bind_front(&Parser::daemon, this)}});
    }

private:
    template <typename... Parts>
    Error bad(const Value& value, const Parts&... parts) const {
        return error_at(path_, value.line(), concat(shorten(value.key), ": ", parts...));
    }

    Status table(const Value& value, std::string_view where, const std::vector<Key>& keys) const {
        if (!value.node->is_table()) return bad(value, "expected a table, ", where);
        for (const Value& child : value.children()) {
            const auto key = std::ranges::find(keys, child.key, &Key::name);
            if (key == keys.end()) {
                std::vector<std::string_view> names(keys.size());
                std::ranges::transform(keys, names.begin(), &Key::name);
                return error_at(path_, child.line(),
                                concat("unknown key ", quote(child.key), " ", where, " (",
                                       suggest(child.key, names), ")"));
            }
            if (Status status = key->read(child); !status) return status;
        }
        return {};
    }

    Status amount(const Value& value, Amount& out) const {
        if (!value.node->is_value()) return bad(value, R"(expected one size, such as "1G")");
        const auto parsed = parse_amount(value.text());
        if (!parsed) return bad(value, parsed.error().message);
        out = *parsed;
        return {};
    }

    Status bounded_amount(const Value& value, Amount& out) const {
        Status status = amount(value, out);
        if (status && out == Amount{}) return bad(value, "give a size or a share of RAM");
        return status;
    }

    template <typename Number>
    Status number(const Value& value, uint64_t least, uint64_t most, Number& out) const {
        const std::string text = fold(value.text());
        const auto parsed = text == "unlimited" ? kUnlimited : parse_number<uint64_t>(text);
        if (!parsed || *parsed < least || *parsed > most) {
            return bad(value, "expected a whole number from ", least,
                       most == kUnlimited ? R"( up, or "unlimited")" : concat(" to ", most),
                       value.node->is_value() ? ", not " + quote(value.text()) : "");
        }
        out = static_cast<Number>(*parsed);
        return {};
    }

    template <typename Enum>
    Status word(const Value& value, std::span<const std::string_view> words, Enum& out) const {
        static constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kAliases = {{
            {"true", "on"},
            {"yes", "on"},
            {"false", "off"},
            {"no", "off"},
            {"warn", "warning"},
            {"io-uring", "io_uring"},
            {"hugetlbfs", "hugetlb"},
        }};
        std::string text = fold(value.text());
        for (const auto& [alias, meaning] : kAliases) {
            if (text == alias) text = meaning;
        }
        const auto found = std::ranges::find(words, text);
        if (found == words.end()) {
            return bad(value, "unknown value ", quote(value.text()), " (",
                       suggest(value.text(), words), ")");
        }
        out = static_cast<Enum>(found - words.begin());
        return {};
    }

    Status page_size(const Value& value, PoolDraft& out) const {
        const auto size = parse_amount(value.text());
        if (!size || size->share || !std::has_single_bit(size->value)) {
            return bad(value, R"(expected a hugepage size, such as "2M" or "1G", not )",
                       quote(value.text()));
        }
        out.page_size_line = value.line();
        out.pool.page_size = size->value;
        return {};
    }

    Status nodes(const Value& value, PoolDraft& out) const {
        out.nodes_line = value.line();
        if (fold(value.text()) == "all") return {};
        const auto items = value.node->is_array() ? value.children() : std::vector{value};
        if (items.empty()) return bad(value, R"(the list is empty (name a node, or write "all"))");
        for (const Value& item : items) {
            int node = 0;
            if (!number(item, 0, kHighestNode, node)) {
                return bad(item, R"(expected "all" or a list of node numbers, such as [0, 1])");
            }
            if (std::ranges::count(out.nodes, node) > 0) {
                return bad(item, "node ", node, " is listed twice");
            }
            out.nodes.push_back(node);
        }
        return {};
    }

    Status pool(const Value& value) {
        PoolDraft out{.path = path_, .line = value.line()};
        uint32_t backing = 0;
        const auto size = [&](const Value& v) {
            out.size_line = v.line();
            return bounded_amount(v, out.size);
        };
        Status status = table(
            value, "in [[pool]]",
            {{"size", size},
             {"page_size", [&](const Value& v) { return page_size(v, out); }},
             {"nodes", [&](const Value& v) { return nodes(v, out); }},
             {"backing", [&](const Value& v) { return word(v, kBackingWords, backing); }},
             {"cuda", [&](const Value& v) { return word(v, kSwitchWords, out.pool.cuda); }},
             {"giants", [&](const Value& v) { return word(v, kSwitchWords, out.pool.giants); }}});
        if (!status) return status;
        if (out.size_line == 0) return bad(value, R"(it has no size (add size = "1G"))");
        if (backing != 0) out.pool.backing = static_cast<Backing>(backing);
        if (out.pool.page_size != 2 * kMiB && out.pool.backing > Backing::kHugetlb) {
            return bad(value, format_amount({out.pool.page_size, false}),
                       R"( pages need backing = "hugetlb" or "auto")");
        }
        draft_.pools.push_back(std::move(out));
        return {};
    }

    // [pool] is taken for a single [[pool]].
    Status pools(const Value& value) {
        if (!value.node->is_array()) return pool(value);
        for (const Value& item : value.children()) {
            if (Status status = pool(item); !status) return status;
        }
        return {};
    }

    using Rules = std::vector<QuotaDraft>;

    Status rule(const Value& value, std::string_view kind, std::string_view name, Rules& to) {
        QuotaDraft out{path_, value.line(), std::string(kind), std::string(name), {}};
        Status status = amount(value, out.limit);
        if (status) to.push_back(std::move(out));
        return status;
    }

    // To TOML, the unquoted name first.last is a table inside a table.
    // NOLINTNEXTLINE(misc-no-recursion): no deeper than a name is long
    Status rules(std::string_view kind, const std::string& prefix, const Value& value, Rules& to) {
        if (!value.node->is_table()) {
            return bad(value, "expected a table (put NAME = SIZE under ",
                       &to == &draft_.quotas
                           ? concat("[quota.", kind, "], and defaults under [quota.default])")
                           : concat("[guarantee.", kind, "])"));
        }
        for (const Value& child : value.children()) {
            const std::string name = concat(prefix, child.key);
            const toml::table* inner = child.node->as_table();
            // Every name inside repeats this one.
            const bool dotted = inner != nullptr && !inner->empty() && name.size() < LOGIN_NAME_MAX;
            Status status =
                dotted ? rules(kind, name + ".", child, to) : rule(child, kind, name, to);
            if (!status) return status;
        }
        return {};
    }

    Status quotas(const Value& value) {
        const auto named = [this](const Value& v) { return rules(v.key, "", v, draft_.quotas); };
        const auto fallback = [this](const Value& v) {
            return rule(v, v.key, kDefaultKey, draft_.quotas);
        };
        const auto defaults = [&](const Value& v) {
            return table(v, "in [quota.default]", {{"process", fallback}, {"user", fallback}});
        };
        return table(value, "in [quota]",
                     {{"default", defaults}, {"user", named}, {"group", named}, {"cgroup", named}});
    }

    Status guarantees(const Value& value) {
        const auto named = [this](const Value& v) {
            return rules(v.key, "", v, draft_.guarantees);
        };
        return table(value, "in [guarantee]",
                     {{"user", named}, {"group", named}, {"cgroup", named}});
    }

    Status tenant(const Value& value) {
        std::vector<Tenant>& all = draft_.settings.tenants;
        auto out = std::ranges::find(all, value.key, &Tenant::name);
        const bool is_new = out == all.end();
        if (is_new) out = all.insert(out, {std::string(value.key)});
        const size_t quotas_before = draft_.quotas.size();
        const auto amount_in = [&](Rules& to) {
            return [&](const Value& v) { return rule(v, "tenant", value.key, to); };
        };
        Status status = table(
            value, "in [tenant.NAME]",
            {{"quota", amount_in(draft_.quotas)},
             {"guarantee", amount_in(draft_.guarantees)},
             {"host_names", [&](const Value& v) { return word(v, kFlagWords, out->host_names); }}});
        if (!status || !is_new || draft_.quotas.size() > quotas_before) return status;
        return bad(value, R"(the tenant has no quota (add quota = "1G"))");
    }

    Status tenants(const Value& value) {
        if (!value.node->is_table()) return bad(value, "expected tables, such as [tenant.web]");
        for (const Value& child : value.children()) {
            if (Status status = tenant(child); !status) return status;
        }
        return {};
    }

    Status limits(const Value& value) {
        UserLimits& out = draft_.settings.limits;
        const auto count = [this](uint64_t& field) {
            return [this, &field](const Value& v) { return number(v, 1, kUnlimited, field); };
        };
        return table(value, "in [limits]",
                     {{"connections", count(out.connections)},
                      {"extents", count(out.extents)},
                      {"waiting_requests", count(out.waiting_requests)},
                      {"unread_fds", count(out.unread_fds)},
                      {"hold_up_ms",
                       [&](const Value& v) { return number(v, 0, kUnlimited, out.hold_up_ms); }},
                      {"persistent", [&](const Value& v) { return amount(v, out.persistent); }}});
    }

    Status daemon(const Value& value) {
        Config& out = draft_.settings;
        const auto workers = [&](const Value& v) -> Status {
            if (fold(v.text()) != "auto") return number(v, 0, kMostWorkers, out.workers);
            out.workers = 0;
            return {};
        };
        return table(
            value, "in [daemon]",
            {{"event_loop",
              [&](const Value& v) { return word(v, kEventLoopWords, out.event_loop); }},
             {"log_level", [&](const Value& v) { return word(v, kLogLevelWords, out.log_level); }},
             {"workers", workers},
             {"keep_free", [&](const Value& v) { return bounded_amount(v, out.keep_free); }}});
    }

    const std::string& path_;
    Draft& draft_;
};

}  // namespace

Status parse(std::string_view text, const std::string& path, Draft& draft) {
    const auto root = parse_document(text, path);
    if (!root) return root.error();
    draft.settings.files.push_back(path);
    return Parser(path, draft).file({&*root});
}

}  // namespace pinmem::config
