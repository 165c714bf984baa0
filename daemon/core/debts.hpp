// Refill debt: the bytes that a user has taken out of the stock, no longer holds, and that are not
// yet zeroed again. A release refunds its quotas at once, so without this a small quota could
// empty the stock as fast as it can ask.
//
// Pages are not tracked. Whatever is zeroed pays all debtors in equal parts, so a large release
// does not hold up a small debtor, and one that keeps asking cannot use up all of the zeroing.
#pragma once

#include <chrono>
#include <vector>

#include "daemon/core/account.hpp"

namespace pinmem::core {

class Debts {
public:
    // How long a user counts as active after its last request.
    static constexpr std::chrono::seconds kActiveFor{10};

    void add(const std::shared_ptr<Account>& user, uint64_t bytes);
    // Pays what has been zeroed since the last call, given the sum since the start. Debt beyond
    // `refilling` is forgiven: those bytes are missing or were given up, and will not be zeroed.
    void pay(uint64_t zeroed, uint64_t refilling);

    void note_request(const Account& user, Time now);
    // Whether another user holds any of the `leased` bytes, or has asked lately.
    bool others_active(const Account& user, uint64_t leased, Time now) const;

private:
    std::vector<std::shared_ptr<Account>> debtors_;
    uint64_t zeroed_ = 0;
    // The last two users that asked, the later first, and until when each is active.
    std::array<std::pair<uint64_t, Time>, 2> recent_{};
};

}  // namespace pinmem::core
