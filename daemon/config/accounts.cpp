// From the names that people give accounts to the keys that the daemon files them under.
#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "daemon/config/config.hpp"
#include "daemon/config/words.hpp"

namespace pinmem::config {
namespace {

struct Entry {
    uint32_t id = 0;
    std::string name;
};

Entry entry_of(const passwd& user) {
    return {user.pw_uid, user.pw_name};
}

Entry entry_of(const group& members) {
    return {members.gr_gid, members.gr_name};
}

// ENOENT if there is no such entry.
template <typename Key, typename Record>
Result<Entry> look_up(int (*get)(Key, Record*, char*, size_t, Record**), Key key) {
    // A group's record lists its members, so it can be very large.
    for (std::string buffer(4 * kKiB, '\0');; buffer.resize(buffer.size() * 4)) {
        Record record{};
        Record* found = nullptr;
        const int code = get(key, &record, buffer.data(), buffer.size(), &found);
        if (found != nullptr) return entry_of(record);
        if (code == EINTR || code == ERANGE) {
            if (buffer.size() < 64 * kMiB) continue;
        }
        return system_error(code == 0 || code == ESRCH ? ENOENT : code, "the name service failed");
    }
}

std::optional<uint32_t> parse_id(std::string_view text) {
    const auto id = parse_number<uint32_t>(text);
    return id == UINT32_MAX ? std::nullopt : id;
}

Result<QuotaRule> resolve_process(std::string_view name) {
    const auto pid = parse_id(name);
    if (!pid || *pid == 0 || *pid > INT_MAX) {
        return fail(EINVAL, quote(name), R"( is not a process id (give a pid, or "default"))");
    }
    return QuotaRule{AccountKind::kProcess, std::to_string(*pid), std::to_string(*pid), {}};
}

Result<QuotaRule> resolve_user_or_group(AccountKind kind, const std::string& name) {
    const bool user = kind == AccountKind::kUser;
    const auto by_name = [user](const std::string& text) {
        return user ? look_up(::getpwnam_r, text.c_str()) : look_up(::getgrnam_r, text.c_str());
    };
    auto id = parse_id(name);
    if (!id) {
        const auto entry = by_name(name);
        if (!entry && entry.error().code == ENOENT) {
            return fail(ENOENT, "unknown ", kind_name(kind), " ", quote(name),
                        " (check it with `getent ", user ? "passwd" : "group",
                        "`, or give its numeric id)");
        }
        if (!entry) return fail(EIO, "cannot look up ", quote(name), ": ", entry.error().message);
        id = entry->id;
    }
    // The effective configuration shows the name, so it has to lead back to this id.
    const std::string key = std::to_string(*id);
    const std::string known_as = user ? user_name(*id) : group_name(*id);
    if (known_as == key || known_as == name) return QuotaRule{kind, key, known_as, {}};
    const auto back = by_name(known_as);
    return QuotaRule{kind, key, back && back->id == *id ? known_as : key, {}};
}

// Its name is that of its directory, and has to leave room for the rest of a socket's path.
Result<QuotaRule> resolve_tenant(std::string_view name) {
    constexpr size_t kLongest = 63;
    const auto is_word = [](char c) { return std::isalnum(static_cast<uint8_t>(c)) != 0; };
    const auto is_allowed = [&](char c) { return is_word(c) || c == '-' || c == '_' || c == '.'; };
    if (name.size() > kLongest || !is_word(name[0]) || !std::ranges::all_of(name, is_allowed) ||
        name == kDefaultKey) {
        return fail(
            EINVAL, quote(name), " cannot name a tenant (use up to ", kLongest,
            R"( letters, digits, "-", "_" and ".", with a letter or digit first, and not "default"))");
    }
    return QuotaRule{AccountKind::kTenant, std::string(name), std::string(name), {}};
}

Result<std::string> normal_cgroup(std::string_view name) {
    if (!name.starts_with('/')) {
        return fail(EINVAL, "the cgroup ", quote(name),
                    " does not start with a slash (give its path as /proc/PID/cgroup shows it)");
    }
    // It would pass for `*`, and silently leave the deeper cgroups without their quota.
    if (name.find("**") != std::string_view::npos) {
        return fail(EINVAL, "the cgroup ", quote(name),
                    " has **, but no pattern spans levels (write one * for each level)");
    }
    std::string path;
    for (std::string_view rest = name; !rest.empty();) {
        const std::string_view part = rest.substr(0, rest.find('/'));
        rest.remove_prefix(std::min(rest.size(), part.size() + 1));
        if (part == "." || part == "..") {
            return fail(EINVAL, "the cgroup ", quote(name), " has ", quote(part), " in its path");
        }
        if (!part.empty()) path += concat("/", part);
    }
    // People paste paths from the mounted tree, and such a rule would silently match nothing.
    constexpr std::string_view kMount = "/sys/fs/cgroup/";
    while ((path + "/").starts_with(kMount)) path.erase(0, kMount.size() - 1);
    if (path.empty()) path = "/";
    return path;
}

Result<QuotaRule> resolve_cgroup(std::string_view name) {
    std::string all;
    for (size_t start = 0; start < name.size();) {
        const size_t end = std::min(name.find("|/", start + 1), name.size());
        const auto path = normal_cgroup(name.substr(start, end - start));
        if (!path) return path.error();
        all += concat(start == 0 ? "" : "|", *path);
        start = end + 1;
    }
    return QuotaRule{AccountKind::kCgroup, all, all, {}};
}

}  // namespace

Result<QuotaRule> resolve_account(std::string_view kind, std::string_view name) {
    const auto& kinds = kAccountKindNames;
    const auto* const found = std::ranges::find(kinds, fold(kind));
    if (found == kinds.end()) {
        return fail(EINVAL, "unknown kind of account ", quote(kind), " (", suggest(kind, kinds),
                    ")");
    }
    if (name.empty()) return fail(EINVAL, "the name of the ", *found, " is empty");
    if (name.size() >= PATH_MAX) {
        return fail(EINVAL, "the name ", quote(name), " is too long: it has ", name.size(),
                    " bytes (use fewer than ", PATH_MAX, ")");
    }
    if (printable(name) != name) {
        return fail(EINVAL, "the name ", quote(name), " has control characters or is not UTF-8");
    }

    const auto account = static_cast<AccountKind>(found - kinds.begin());
    if (account == AccountKind::kCgroup) return resolve_cgroup(name);
    if (account == AccountKind::kTenant) return resolve_tenant(name);
    if (account != AccountKind::kGroup && fold(name) == kDefaultKey) {
        const std::string key(kDefaultKey);
        return QuotaRule{account, key, key, {}};
    }
    if (account == AccountKind::kProcess) return resolve_process(name);
    return resolve_user_or_group(account, std::string(name));
}

std::string user_name(uint32_t uid) {
    const auto entry = look_up(::getpwuid_r, uid);
    return entry ? printable(entry->name) : std::to_string(uid);
}

std::string group_name(uint32_t gid) {
    const auto entry = look_up(::getgrgid_r, gid);
    return entry ? printable(entry->name) : std::to_string(gid);
}

}  // namespace pinmem::config
