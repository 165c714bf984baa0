// Users' names, for messages and listings. A name service that is slow or down must not keep
// anybody from memory, so only a user's first connections wait for it, briefly, and on no thread.
#pragma once

#include <unordered_map>

#include "daemon/base/lane.hpp"

namespace pinmem::client {

class UserNames {
public:
    // It gets the uid's number if no name is known yet.
    using Named = std::function<void(const std::string& name)>;

    explicit UserNames(Reactor& reactor) : reactor_(reactor), lane_(reactor, "names", 1) {}

    // Calls `named` once, perhaps before it returns.
    void find(uint32_t uid, Named named);

private:
    struct Entry {
        std::string name;
        std::vector<Named> waiting;
        std::optional<Timer> patience;  // runs while they wait
        Clock::time_point ask_again;
    };

    void ask(uint32_t uid, Entry& entry);
    static void answer(Entry& entry);

    Reactor& reactor_;
    std::unordered_map<uint32_t, Entry> entries_;
    Lane lane_;
};

}  // namespace pinmem::client
