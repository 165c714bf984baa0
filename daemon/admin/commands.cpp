#include "daemon/admin/commands.hpp"

#include "daemon/client/peer.hpp"

namespace pinmem::admin {
namespace {

using config::AccountKind;

// A rule for a pid is for the process that has that pid now. If none has, its key stays the bare
// pid. May block.
Result<config::QuotaRule> resolve(const std::string& kind, const std::string& name,
                                  bool must_exist) {
    auto rule = config::resolve_account(kind, name);
    const auto pid = rule ? rule->pid() : std::nullopt;
    if (!pid) return rule;
    core::Identity process{.pid = *pid};
    const Status status = client::read_process(process);
    if (!status && must_exist) return fail(ENOENT, "there is no process ", *pid);
    if (status) rule->key = process.process_key();
    return rule;
}

bool covers(const config::QuotaRule& rule, const core::Identity& who) {
    switch (rule.kind) {
        case AccountKind::kProcess:
            return rule.key == who.process_key() || rule.key == concat(who.pid);
        case AccountKind::kUser:
            return who.tenant.empty() && rule.key == concat(who.uid);
        case AccountKind::kTenant:
            return rule.key == who.tenant;
        default:
            return std::ranges::any_of(core::cgroup_lineage(who.cgroup), [&](const auto& path) {
                return core::cgroup_match(rule.key, path).has_value();
            });
    }
}

bool is_cached(const core::Lease& lease) {
    return lease.naming && lease.naming->kept() && lease.naming->evictable;
}

void log_change(std::string_view what, const config::QuotaRule& rule, bool set) {
    const std::string whose = concat(what, " of ", kind_name(rule.kind), " ", shorten(rule.name));
    if (set) return log::info("the {} is now {}", whose, format_amount(rule.limit));
    log::info("the run-time {} is unset", whose);
}

}  // namespace

void Commands::change_rule(const std::string& kind, const std::string& name,
                           const std::optional<std::string>& amount, Change change, Done done) {
    const auto limit = amount ? parse_amount(*amount) : Amount{};
    if (!limit) return done(limit.error());
    const bool set = amount.has_value();
    reading_.run([kind, name, set] { return resolve(kind, name, set); },
                 [this, limit = *limit, set, change, done = std::move(done)](auto rule) {
                     if (!rule) return done(rule.error());
                     rule->limit = limit;
                     const Status known =
                         rule->kind == AccountKind::kTenant ? check_tenant(rule->key) : Status{};
                     done(known ? (this->*change)(*rule, set) : known);
                 });
}

Status Commands::change_quota(const config::QuotaRule& rule, bool set) {
    if (!set && rule.kind == AccountKind::kTenant && !is_in_file(rule.key)) {
        return fail(EINVAL, "tenant ", rule.name,
                    " has no other quota to go back to (set one, or remove the tenant)");
    }
    if (set) settings_.set_rule(rule);
    if (set || settings_.unset_rule(rule.account())) log_change("quota", rule, set);
    return {};
}

Status Commands::change_guarantee(const config::QuotaRule& rule, bool set) {
    if (rule.kind == AccountKind::kProcess || rule.key == config::kDefaultKey) {
        return fail(EINVAL, "a guarantee is for one user, group, cgroup or tenant");
    }
    if (set) {
        if (Status status = settings_.set_guarantee(rule); !status) return status;
    } else if (const auto was_set = settings_.unset_guarantee(rule.account());
               !was_set || !*was_set) {
        return was_set ? Status{} : was_set.error();
    }
    log_change("guarantee", rule, set);
    return {};
}

Status Commands::check_tenant(const std::string& name) const {
    if (settings_.accounts().tenants().contains(name)) return {};
    return fail(ENOENT, "there is no tenant ", quote(name), " (see pinmemctl tenant list)");
}

bool Commands::is_in_file(const std::string& tenant) const {
    return std::ranges::count(settings_.get().file.tenants, tenant, &config::Tenant::name) > 0;
}

Result<std::string> Commands::add_tenant(const config::Tenant& tenant, const std::string& quota,
                                         const std::string& guarantee) {
    if (const auto rule = config::resolve_account("tenant", tenant.name); !rule)
        return rule.error();
    if (check_tenant(tenant.name)) {
        return fail(EEXIST, "the tenant ", tenant.name,
                    " exists (change it with pinmemctl quota set tenant, or remove it first)");
    }
    const auto limit = parse_amount(quota);
    if (!limit) return limit.error();
    const auto guaranteed = guarantee.empty() ? Amount{} : parse_amount(guarantee);
    if (!guaranteed) return guaranteed.error();

    Status status = settings_.add_tenant(
        tenant, *limit, guarantee.empty() ? std::nullopt : std::optional(*guaranteed));
    if (!status) return status.error();
    tenants_.follow();
    status = tenants_.status(tenant.name);
    if (!status) {
        settings_.remove_tenant(tenant.name);
        return status.error();
    }
    log::info("tenant {} is added, with a quota of {}", tenant.name, format_amount(*limit));
    return tenants_.socket_path(tenant.name);
}

Status Commands::set_pod(const std::string& name, const std::string& pod) {
    constexpr size_t kLongest = 63 + 1 + 253 + 1 + 63;  // as in Kubernetes
    if (Status known = check_tenant(name); !known) return known;
    if (is_in_file(name)) {
        return fail(EINVAL, "the tenant ", name,
                    " is in the configuration, and so outlasts any pod");
    }
    if (!pod.empty() && (std::ranges::count(pod, '/') != 2 || pod.size() > kLongest))
        return fail(EINVAL, quote(pod), " is not NAMESPACE/POD/CONTAINER");
    settings_.set_pod(name, pod);
    if (!pod.empty()) log::info("tenant {} is for {}", name, pod);
    return {};
}

void Commands::remove_tenant(const std::string& name, Done done) {
    if (const Status known = check_tenant(name); !known) return done(known);
    if (is_in_file(name)) {
        return done(fail(EINVAL, "the tenant ", name,
                         " is in the configuration (take it out there, and reload)"));
    }
    settings_.remove_tenant(name);
    tenants_.follow();
    tenants_.after_closing(name, std::move(done));
}

void Commands::revoke(const std::string& kind, const std::string& name, bool spare_shared,
                      RevokeDone done) {
    if (kind == "slice") {
        const auto id = parse_number<core::LeaseId>(name);
        if (!id)
            return done(fail(EINVAL, quote(name), " is not a slice's id (see pinmemctl list)"));
        if (leases_.find(*id) == nullptr || leases_.find(*id)->is_charge) {
            return done(fail(ENOENT, "there is no slice ", *id, " (see pinmemctl list)"));
        }
        return revoke_matching([&](const core::Lease& lease) { return lease.id == *id; },
                               spare_shared, std::move(done));
    }
    const bool persistent_too = kind == "user" || kind == "tenant" || kind == "cgroup-all";
    if (!persistent_too && kind != "process" && kind != "cgroup") {
        return done(fail(EINVAL, "cannot revoke a ", quote(kind),
                         " (give slice, process, user, tenant, cgroup or cgroup-all)"));
    }
    reading_.run(
        [account = kind.substr(0, kind.find('-')), name] { return resolve(account, name, false); },
        [this, persistent_too, spare_shared, done = std::move(done)](const auto& rule) {
            if (!rule) return done(rule.error());
            if (rule->key == config::kDefaultKey) {
                return done(fail(EINVAL, "\"default\" holds nothing (name a process or a user)"));
            }
            revoke_matching(
                [&](const core::Lease& lease) {
                    const bool kept = lease.naming && lease.naming->kept();
                    return lease.owner && (persistent_too || !kept) &&
                           covers(*rule, lease.owner->identity);
                },
                spare_shared, done);
        });
}

void Commands::revoke_matching(const Matcher& matches, bool spare_shared, RevokeDone done) {
    std::vector<core::LeaseId> ids;
    Revoked revoked;
    unsigned detached = 0;
    for (const auto& [id, lease] : leases_.all()) {
        // Ending a charge would free nothing.
        if (lease.is_charge || !matches(lease)) continue;
        // Whoever opened it, or is being sent it, may be running another job.
        if (spare_shared && lease.naming && (reaper_.is_in_use(lease) || is_cached(lease)))
            continue;
        if (lease.detached) {
            ++detached;
            continue;
        }
        log::warning("revoking slice {}, {} of pid {}", id, format_size(lease.bytes),
                     lease.owner ? lease.owner->identity.pid : 0);
        ids.push_back(id);
        ++revoked.slices;
        revoked.bytes += lease.bytes;
    }
    if (spare_shared) {
        reaper_.drop_names([&](const core::Lease& lease) {
            return lease.naming->kept() && !is_cached(lease) && matches(lease) &&
                   !std::ranges::binary_search(ids, lease.id);
        });
    }
    Result<Revoked> result = revoked;
    if (detached > 0) {
        result = fail(EBUSY, "revoked ", ids.size(), " slices, but cannot revoke ", detached,
                      " from before pinmemd was stopped (end their processes)");
    }
    if (ids.empty()) return done(result);

    const Done one = countdown(ids.size(), [result, done = std::move(done)](const Status& status) {
        done(status ? result : status.error());
    });
    for (const core::LeaseId id : ids) reaper_.revoke(id, one);
}

}  // namespace pinmem::admin
