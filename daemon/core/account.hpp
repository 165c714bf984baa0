// Accounts, and the move-only charges on them. Whatever uses a resource holds its charge, and its
// teardown is the refund: nothing else changes a usage.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "daemon/core/identity.hpp"
#include "daemon/core/rulebook.hpp"

namespace pinmem::core {

using Time = std::chrono::steady_clock::time_point;

// What is counted besides bytes. Limits apply to a user's or tenant's counts.
enum class Resource : uint8_t {
    kConnections,
    kExtents,
    kWaiting,
    kUnreadFds,
    kPersistentBytes,
    // Of idle evictable slices, which have no limits of their own: see eviction.hpp.
    kEvictableBytes,
    kEvictableExtents,
};

struct Account {
    uint64_t id = 0;
    AccountKind kind = AccountKind::kUser;
    std::string key;
    std::string name;

    uint64_t limit = kUnlimited;
    bool limits_charges = false;  // a limit in bytes does, and a share of the pools does not
    RuleSource source = RuleSource::kNone;
    std::string rule;  // the name of the rule that gave the limit

    uint64_t used = 0;                              // by slices
    uint64_t charged = 0;                           // for memory that was pinned elsewhere
    std::map<std::string, unsigned> shared_ranges;  // in `charged`, and how many charges have each
    uint64_t peak = 0;
    uint64_t refusals = 0;
    uint64_t claimed = 0;  // by earlier waiters, and only while the queue is being served
    std::array<uint64_t, 7> counts{};

    // Of a user or tenant.
    uint64_t debt = 0;             // see debts.hpp
    uint64_t repaid = 0;           // since the start
    std::optional<Time> hold_end;  // of the latest time in which its waiters may hold up others

    uint64_t count(Resource resource) const { return counts.at(static_cast<size_t>(resource)); }
    // What counts against the limit.
    uint64_t taken() const { return used + (limits_charges ? charged : 0); }
    uint64_t room() const { return excess_over(limit, taken() + claimed); }
};

struct Guarantee {
    QuotaRule rule;
    RuleSource source = RuleSource::kNone;
    uint64_t bytes = 0;
    uint64_t used = 0;
    uint64_t claimed = 0;  // as in an account

    uint64_t unused() const { return excess_over(bytes, used + claimed); }
};

// An identity and every account that covers it, with or without a limit. A quota that is set later
// then finds its usage already counted.
struct Owner {
    Identity identity;
    std::vector<std::shared_ptr<Account>> accounts;  // its process, its user, then the rest
    // The bytes of its leases, and what they draw on. That follows the rules, and may be null.
    mutable uint64_t held = 0;
    mutable std::shared_ptr<Guarantee> guarantee;

    const std::shared_ptr<Account>& process() const { return accounts.at(0); }
    // A tenant takes the place of the user.
    const std::shared_ptr<Account>& user() const { return accounts.at(1); }
    // A named slice may outlive its creator, so it is not charged to the process.
    std::span<const std::shared_ptr<Account>> charged(bool named) const {
        return std::span(accounts).subspan(named ? 1 : 0);
    }
    // The account with a limit that has the least room, or null.
    const Account* binding() const {
        const Account* tightest = nullptr;
        for (const auto& account : accounts) {
            if (account->limit == kUnlimited) continue;
            if (tightest == nullptr || account->room() < tightest->room()) tightest = account.get();
        }
        return tightest;
    }
};

// Bytes, on all of an owner's accounts and on its guarantee.
class Charge {
public:
    Charge() = default;
    Charge(std::shared_ptr<const Owner> owner, uint64_t bytes, bool named)
        : owner_(std::move(owner)), bytes_(bytes), named_(named) {
        for (const auto& account : owner_->charged(named_)) {
            account->used += bytes_;
            account->peak = std::max(account->peak, account->used);
        }
        owner_->held += bytes_;
        if (owner_->guarantee) owner_->guarantee->used += bytes_;
    }
    Charge(Charge&&) noexcept = default;
    Charge& operator=(Charge other) noexcept {
        std::swap(owner_, other.owner_);
        std::swap(bytes_, other.bytes_);
        std::swap(named_, other.named_);
        return *this;
    }
    ~Charge() {
        if (!owner_) return;
        for (const auto& account : owner_->charged(named_)) account->used -= bytes_;
        owner_->held -= bytes_;
        if (owner_->guarantee) owner_->guarantee->used -= bytes_;
    }

private:
    std::shared_ptr<const Owner> owner_;
    uint64_t bytes_ = 0;
    bool named_ = false;
};

// Bytes that were pinned elsewhere, on some accounts. Those of a `range` count once in each.
class OutsideCharge {
public:
    OutsideCharge(std::vector<std::shared_ptr<Account>> accounts, uint64_t bytes, std::string range)
        : accounts_(std::move(accounts)), bytes_(bytes), range_(std::move(range)) {
        for (const auto& account : accounts_) {
            if (range_.empty() || account->shared_ranges[range_]++ == 0) account->charged += bytes_;
        }
    }
    OutsideCharge(const OutsideCharge&) = delete;
    OutsideCharge& operator=(const OutsideCharge&) = delete;
    ~OutsideCharge() {
        for (const auto& account : accounts_) {
            if (!range_.empty() && --account->shared_ranges[range_] > 0) continue;
            account->shared_ranges.erase(range_);
            account->charged -= bytes_;
        }
    }

private:
    std::vector<std::shared_ptr<Account>> accounts_;
    uint64_t bytes_;
    std::string range_;
};

// A count of one resource, on one account.
class Ticket {
public:
    Ticket() = default;
    Ticket(std::shared_ptr<Account> account, Resource resource, uint64_t amount)
        : account_(std::move(account)), index_(static_cast<size_t>(resource)), amount_(amount) {
        account_->counts[index_] += amount_;
    }
    Ticket(Ticket&&) noexcept = default;
    Ticket& operator=(Ticket other) noexcept {
        std::swap(account_, other.account_);
        std::swap(index_, other.index_);
        std::swap(amount_, other.amount_);
        return *this;
    }
    ~Ticket() {
        if (account_) account_->counts[index_] -= amount_;
    }

    explicit operator bool() const { return account_ != nullptr; }

private:
    std::shared_ptr<Account> account_;
    size_t index_ = 0;
    uint64_t amount_ = 0;
};

}  // namespace pinmem::core
