#include "daemon/core/debts.hpp"

namespace pinmem::core {

void Debts::add(const std::shared_ptr<Account>& user, uint64_t bytes) {
    if (user->debt == 0 && bytes > 0) debtors_.push_back(user);
    user->debt += bytes;
}

void Debts::pay(uint64_t zeroed, uint64_t refilling) {
    uint64_t owed = 0;
    for (const auto& user : debtors_) owed += user->debt;
    uint64_t payment =
        std::max(zeroed - std::exchange(zeroed_, zeroed), excess_over(owed, refilling));
    if (payment == 0) return;

    // The smallest debts first, so that what they do not need goes to the others.
    std::ranges::sort(debtors_, {}, &Account::debt);
    size_t left = debtors_.size();
    for (const auto& user : debtors_) {
        const uint64_t part = std::min(user->debt, payment / left--);
        user->debt -= part;
        user->repaid += part;
        payment -= part;
    }
    std::erase_if(debtors_, [](const auto& user) { return user->debt == 0; });
}

void Debts::note_request(const Account& user, Time now) {
    if (recent_[0].first != user.id) recent_[1] = recent_[0];
    recent_[0] = {user.id, now + kActiveFor};
}

bool Debts::others_active(const Account& user, uint64_t leased, Time now) const {
    return leased > user.used || now < recent_.at(recent_[0].first == user.id ? 1 : 0).second;
}

}  // namespace pinmem::core
