// Quotas, guarantees and tenants, as the configuration file and the bus state them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/amount.hpp"

namespace pinmem::config {

// The values are stored in the ledger.
enum class AccountKind : uint8_t { kProcess = 0, kUser = 1, kGroup = 2, kCgroup = 3, kTenant = 4 };

inline constexpr std::array<std::string_view, 5> kAccountKindNames = {"process", "user", "group",
                                                                      "cgroup", "tenant"};

constexpr std::string_view kind_name(AccountKind kind) {
    return kAccountKindNames.at(static_cast<size_t>(kind));
}

// The key of the rule for processes and users that have none of their own.
inline constexpr std::string_view kDefaultKey = "default";

using AccountKey = std::pair<AccountKind, std::string>;

// An account and an amount: a quota, or a guarantee.
struct QuotaRule {
    AccountKind kind = AccountKind::kUser;
    // kDefaultKey, a decimal uid or gid, "PID:START_TIME", a tenant's name, or a cgroup path or
    // pattern that starts with a slash and, unless it is the root, does not end with one.
    std::string key;
    std::string name;  // for people: a user's or group's name, a pid, or else the key
    Amount limit;      // a share is of all pools together

    AccountKey account() const { return {kind, key}; }
    // If it is a rule for one process.
    std::optional<uint32_t> pid() const {
        return kind == AccountKind::kProcess ? parse_number<uint32_t>(name) : std::nullopt;
    }
    bool operator==(const QuotaRule&) const = default;
};

// `base` without the rules that `over` replaces, and then `over`.
inline std::vector<QuotaRule> overlay(std::vector<QuotaRule> base,
                                      const std::vector<QuotaRule>& over) {
    std::erase_if(base, [&](const QuotaRule& rule) {
        return std::ranges::count(over, rule.account(), &QuotaRule::account) > 0;
    });
    base.insert(base.end(), over.begin(), over.end());
    return base;
}

// Its quota and its guarantee are rules of the kind kTenant.
struct Tenant {
    std::string name;
    bool host_names = false;  // it may open those that everybody may read
    std::string pod;          // "NAMESPACE/POD/CONTAINER", if it is for one; never in the file

    bool operator==(const Tenant&) const = default;
};

// What one user or tenant may hold besides bytes. The defaults are far above real use.
struct UserLimits {
    uint64_t connections = 4096;
    uint64_t extents = 8192;
    uint64_t waiting_requests = 4096;
    uint64_t unread_fds = 8192;
    Amount persistent;             // bytes in persistent slices; a share is of all pools together
    uint64_t hold_up_ms = 10'000;  // for which its waiters keep others from the free bytes

    bool operator==(const UserLimits&) const = default;
};

// Who may have what.
struct Policy {
    std::vector<QuotaRule> quotas;  // no two with the same kind and key
    UserLimits limits;
    std::vector<QuotaRule> guarantees;  // likewise
    std::vector<Tenant> tenants;
};

}  // namespace pinmem::config
