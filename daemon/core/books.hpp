// Everything that the daemon keeps account of, behind one door.
//
// Nothing in daemon/core makes a system call or reads a clock, so the tests drive it against a
// model and the benchmark simulates a 2 TiB machine with it. Callers change the books, then call
// `settle` and act on the outcomes.
#pragma once

#include "daemon/core/names.hpp"

namespace pinmem::core {

class Books {
public:
    Books(std::string config_path, Distance distance)
        : accounts(std::move(config_path)),
          broker(accounts, std::move(distance)),
          names(accounts, broker) {}

    void submit(Request request);
    // The matching requests that still wait come out of `settle` as ECANCELED.
    void cancel(const std::function<bool(const Request&)>& matches);
    // Refunds a lease and unlinks its name. Its pieces are returning.
    std::vector<Piece> end(LeaseId id);

    // Answers every request that can be answered now.
    std::vector<Outcome> settle(Time now);
    // When `settle` or `names.expire` next has something to do unprompted.
    std::optional<Time> next_deadline() const;
    void for_each_waiter(const std::function<void(const Request&)>& visit) const;

    Accounts accounts;
    Broker broker;
    Names names;

private:
    // Tells the directory of the broker's outcomes from `first` on.
    void note_creations(size_t first);

    std::vector<Outcome> outcomes_;
};

}  // namespace pinmem::core
