// The Manager's methods that change something. Each call waits, without blocking, first for the
// bus to say who made it and then for the command to finish.
//
// The bus policy already keeps these from other users. The check here holds when it does not.
#pragma once

#include <map>
#include <memory>
#include <variant>

#include "daemon/admin/bus/link.hpp"
#include "daemon/admin/commands.hpp"
#include "daemon/pool/resizer.hpp"

namespace pinmem::bus {

// Who carries the commands out.
struct Targets {
    admin::Commands& accounts;
    pool::Resizer& pools;
};

// What a method returns: nothing, what it revoked, or a path.
using Answer = std::variant<std::monostate, admin::Revoked, std::string>;
using Reply = std::function<void(const Result<Answer>&)>;

class Commands {
public:
    Commands(Link& link, Targets targets) : link_(link), targets_(targets) {}

    int attach(sd_bus* bus);
    // Commands that have started still finish, but nobody is told.
    void detach() { calls_.clear(); }

private:
    struct Call;
    using Run = void (*)(Targets, sd_bus_message*, const Reply&);

    template <Run kRun>
    static int on_call(sd_bus_message* message, void* self, sd_bus_error* error);
    static int on_caller(sd_bus_message* reply, void* user, sd_bus_error* error);
    void finish(Call& call, const Result<Answer>& result);

    Link& link_;
    Targets targets_;
    // The only lasting owners, so that a late completion finds its call gone.
    std::map<const Call*, std::shared_ptr<Call>> calls_;
    bool warned_of_unknown_caller_ = false;
};

}  // namespace pinmem::bus
