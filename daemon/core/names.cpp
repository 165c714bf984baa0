#include "daemon/core/names.hpp"

#include <cerrno>

namespace pinmem::core {
namespace {

std::string quoted(const std::string& name) {
    return concat("the slice \"", name, "\"");
}

Error no_such_name(const Identity& who, uint32_t owner, const std::string& name) {
    return fail(ENOENT, who.tenant.empty() ? concat("uid ", owner) : concat("tenant ", who.tenant),
                " has no slice named \"", name, "\" (create it, or see pinmemctl list)");
}

// Root in a container is surprised to be refused.
std::string_view hint_for_root(const Identity& who) {
    if (who.uid != 0 || !who.tenant.empty()) return "";
    return " (uid 0 is an administrator only with CAP_SYS_ADMIN, outside any container)";
}

Error unpublished(const std::string& name) {
    return fail(EAGAIN, quoted(name), " is not published yet (wait for it with a timeout)");
}

Error forbidden(const Identity& who, const Lease& lease, const Naming& naming, bool write) {
    const Identity& creator = lease.owner->identity;
    if (who.tenant != creator.tenant) {
        return fail(EACCES, quoted(naming.name), " is the host's, and a tenant may only read it");
    }
    const uint32_t mode = naming.mode;
    return fail(EACCES, quoted(naming.name), " belongs to uid ", creator.uid, " and gid ",
                creator.gid, ", and its mode 0", mode >> 6U, (mode >> 3U) & 7U, mode & 7U,
                " does not let you ", write ? "write" : "read", " it", hint_for_root(who));
}

}  // namespace

Names::Key Names::key_of(const Identity& who, uint32_t owner, const std::string& name) {
    return {who.tenant, who.tenant.empty() ? owner : 0, name};
}

Names::Key Names::key_of(const Request& request) {
    return key_of(request.owner->identity, request.name_owner, request.naming.value().name);
}

Names::Key Names::key_of(const Lease& lease) {
    const Identity& creator = lease.owner->identity;
    return key_of(creator, creator.uid, lease.naming.value().name);
}

bool Names::owns(const Identity& who, const Lease& lease) {
    const Identity& creator = lease.owner->identity;
    return who.tenant == creator.tenant && (!who.tenant.empty() || who.uid == creator.uid);
}

Access Names::may_open(const Identity& who, const Lease& lease, bool write) const {
    if (!lease.naming) return Access::kDenied;
    const Identity& creator = lease.owner->identity;
    uint32_t bits = lease.naming->mode;
    if (who.tenant != creator.tenant) {
        const auto tenant = accounts_.tenants().find(who.tenant);
        const bool offered = creator.tenant.empty() && tenant != accounts_.tenants().end() &&
                             tenant->second.host_names && lease.naming->published;
        return offered && !write && (bits & 0444U) == 0444 ? Access::kAllowed : Access::kDenied;
    }
    if (owns(who, lease)) {
        bits >>= 6U;
    } else if (who.in_group(creator.gid)) {
        bits >>= 3U;
    }
    const uint32_t needed = write ? 06 : 04;
    if ((bits & needed) == needed) return Access::kAllowed;
    return who.admin ? Access::kAsAdmin : Access::kDenied;
}

Access Names::may_list(const Identity& who, const Lease& lease) const {
    if (!lease.naming || !lease.naming->linked) return Access::kDenied;
    return owns(who, lease) ? Access::kAllowed : may_open(who, lease, false);
}

void Names::note_change(const std::string& name) {
    changed_.insert(name);
    waiters_.stir({.name = name});
}

bool Names::serve(Time now, std::vector<Outcome>& outcomes) {
    if (waiters_.all().empty() && changed_.empty() && abandoned_.empty()) return false;
    if (std::exchange(accounts_version_, accounts_.version()) != accounts_.version()) {
        waiters_.wake_all();
    }
    const size_t names_before = entries_.size();
    const std::set<std::string> changed = std::exchange(changed_, {});
    waiters_.pass(
        now, [&](const Gate& gate) { return changed.count(gate.name); },
        [&](Waiter& waiter) {
            const Request& request = waiter.request;
            waiter.rest = {{.name = request.naming.value().name}, 1};
            return request.verb == Request::Verb::kOpen ? consider_open(waiter, now)
                                                        : consider_acquire(waiter, now);
        },
        outcomes);
    // A creation that went on to the queue has no outcome yet.
    std::erase_if(outcomes, [](const Outcome& outcome) { return !outcome.request.owner; });
    abandoned_.clear();
    return entries_.size() > names_before;
}

std::optional<Outcome> Names::consider_acquire(Waiter& waiter, Time now) {
    Request& request = waiter.request;
    const Key key = key_of(request);
    const auto [entry, is_new] = entries_.try_emplace(key);
    if (is_new) {
        queue_.submit(std::move(request));
        return Outcome{};
    }

    Lease* lease = leases_.find(entry->second.lease);
    if (lease == nullptr) {
        // Its creation waits. Share a wait for the refill, but not one for other clients.
        if (!entry->second.for_others) return waiter.wait(accounts_);
        return wait_or_refuse(
            waiter, now,
            fail(EAGAIN, quoted(key.name), " is being created, and its creator waits for memory"));
    }
    if (request.exclusive) {
        return waiter.refuse(
            {fail(EEXIST, quoted(key.name), " exists (open it, or remove it first)")});
    }
    if (lease->requested != request.bytes) {
        return waiter.refuse(
            {fail(EEXIST, quoted(key.name), " exists with ", lease->requested, " bytes, not ",
                  request.bytes, " (use that size or another name, or remove it first)")});
    }
    return hand_over(waiter, *lease, request.wait_published, now);
}

// To a tenant, a name of the host's that it may not read does not exist.
Lease* Names::find_on_host(const Request& request) const {
    const Identity& who = request.owner->identity;
    if (who.tenant.empty() || !request.explicit_owner) return nullptr;
    const auto entry = entries_.find({"", request.name_owner, request.naming.value().name});
    Lease* lease = entry == entries_.end() ? nullptr : leases_.find(entry->second.lease);
    return lease != nullptr && may_open(who, *lease, false) == Access::kAllowed ? lease : nullptr;
}

std::optional<Outcome> Names::consider_open(Waiter& waiter, Time now) {
    const Request& request = waiter.request;
    const Key key = key_of(request);
    if (const auto entry = entries_.find(key); entry != entries_.end()) {
        Lease* lease = leases_.find(entry->second.lease);
        if (lease == nullptr) return wait_or_refuse(waiter, now, unpublished(key.name));
        return hand_over(waiter, *lease, true, now);
    }
    if (waiter.ticket && abandoned_.contains(key)) {
        return waiter.refuse(
            {fail(EOWNERDEAD, quoted(key.name), " is gone: its creator never published it")});
    }
    if (Lease* lease = find_on_host(request)) return hand_over(waiter, *lease, true, now);
    return wait_or_refuse(waiter, now, no_such_name(request.owner->identity, key.owner, key.name));
}

std::optional<Outcome> Names::hand_over(Waiter& waiter, Lease& lease, bool once_published,
                                        Time now) {
    Request& request = waiter.request;
    const Identity& who = request.owner->identity;
    const Naming& naming = lease.naming.value();
    const Access access = may_open(who, lease, request.writable);
    if (access == Access::kDenied) {
        return waiter.refuse({forbidden(who, lease, naming, request.writable)});
    }
    if (once_published && !naming.published) {
        return wait_or_refuse(waiter, now, unpublished(naming.name));
    }
    if (const auto refusal =
            lease.idle_since ? eviction_.reopen(lease, request.owner) : std::nullopt) {
        waiter.rest = {};  // it waits for room, and not for a change to the name
        return waiter.wait_or_refuse(accounts_, now, [&] { return *refusal; });
    }
    return Outcome{
        .request = std::move(request), .lease = lease.id, .by_admin = access == Access::kAsAdmin};
}

std::optional<Outcome> Names::wait_or_refuse(Waiter& waiter, Time now, const Error& error) {
    return waiter.wait_or_refuse(accounts_, now, [&] { return Refusal{error}; });
}

void Names::creation_waits(const Request& request, bool for_others) {
    const Key key = key_of(request);
    if (std::exchange(entries_[key].for_others, for_others) != for_others) note_change(key.name);
}

void Names::creation_ended(const Outcome& outcome) {
    const Key key = key_of(outcome.request);
    if (outcome.refusal) {
        entries_.erase(key);
    } else {
        entries_[key] = {outcome.lease};
    }
    note_change(key.name);
}

std::optional<Time> Names::next_deadline() const {
    const std::optional<Time> waiter = waiters_.next_deadline();
    if (expiries_.empty()) return waiter;
    return std::min(expiries_.begin()->first, waiter.value_or(Time::max()));
}

void Names::adopt(Lease& lease) {
    if (!lease.naming || !lease.naming->linked) return;
    entries_[key_of(lease)] = {lease.id};
    if (const auto expiry = lease.naming->expiry()) expiries_.emplace(*expiry, lease.id);
}

Status Names::publish(const Owner& caller, LeaseId id, const std::string& metadata, Time now) {
    Lease* lease = leases_.find(id);
    if (lease != nullptr && !lease->naming) {
        return fail(EINVAL, "only a named slice can be published (give acquire a name)");
    }
    // Anybody can guess an id, so the errors below are only for those who could list the name.
    if (lease == nullptr || !lease->naming ||
        may_list(caller.identity, *lease) == Access::kDenied) {
        return fail(ENOENT, "the slice cannot be published: its name was removed, or pinmemd was ",
                    "stopped since it was created (create it again)");
    }
    Naming& naming = *lease->naming;
    if (caller.process() != lease->owner->process() || !owns(caller.identity, *lease)) {
        return fail(EPERM, quoted(naming.name), " can be published only by its creator, pid ",
                    lease->owner->identity.pid);
    }
    if (naming.published) {
        if (naming.metadata == metadata) return {};
        return fail(EEXIST, quoted(naming.name), " is already published, with other metadata");
    }
    naming.published = true;
    naming.published_at = now;
    naming.metadata = metadata;
    if (const auto expiry = naming.expiry()) expiries_.emplace(*expiry, id);
    note_change(naming.name);
    return {};
}

Result<LeaseId> Names::remove(const Owner& caller, uint32_t owner, const std::string& name) {
    const Identity& who = caller.identity;
    if (who.tenant.empty() && who.uid != owner && !who.admin) {
        return fail(EPERM, "only uid ", owner, " and root may remove ", quoted(name),
                    hint_for_root(who));
    }
    const auto entry = entries_.find(key_of(who, owner, name));
    Lease* lease = entry == entries_.end() ? nullptr : leases_.find(entry->second.lease);
    if (lease == nullptr) return no_such_name(who, owner, name);
    unlink(*lease);
    return lease->id;
}

void Names::unlink(Lease& lease) {
    if (!lease.naming || !lease.naming->linked) return;
    const Key key = key_of(lease);
    if (const auto expiry = lease.naming->expiry()) expiries_.erase({*expiry, lease.id});
    entries_.erase(key);
    lease.naming->linked = false;
    lease.persistence = {};
    if (!lease.naming->published) abandoned_.insert(key);
    note_change(key.name);
}

std::vector<LeaseId> Names::expire(Time now) {
    std::vector<LeaseId> expired;
    while (!expiries_.empty() && expiries_.begin()->first <= now) {
        expired.push_back(expiries_.begin()->second);
        unlink(*leases_.find(expired.back()));
    }
    return expired;
}

}  // namespace pinmem::core
