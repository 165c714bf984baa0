// The daemon, over the system bus. Keys come back in snake case: CapacityBytes is capacity_bytes.
#pragma once

#include <memory>
#include <variant>

#include "common/size.hpp"
#include "tools/pinmemctl/command.hpp"

struct sd_bus;

namespace pinmem::ctl {

class Manager {
public:
    using Parameter = std::variant<std::string, bool>;

    // Joins the bus on the first call, and again after losing it.
    explicit Manager(std::chrono::milliseconds timeout) : timeout_(timeout) {}

    // Returns the list of the reply's arguments.
    Result<Json> call(const char* method, const std::vector<Parameter>& parameters = {});
    // The entries of a method such as ListPools. A daemon that is too old for it has none. An entry
    // that belongs to a pod's tenant gets that tenant's "pod".
    Result<Json> list(const char* method);
    // The Manager's properties, with each list that is asked for, such as "pools". A list takes
    // the place of a property that counts it.
    Result<Json> summary(const std::vector<std::string>& lists);
    Result<uint64_t> daemon_pid();

private:
    struct Target {
        const char* name;
        const char* path;
        const char* interface;
    };

    Status connect();
    void add_pods(Json& entries);
    Result<Json> properties();
    Result<Json> send(const Target& target, const char* method,
                      const std::vector<Parameter>& parameters);

    std::chrono::milliseconds timeout_;
    std::shared_ptr<sd_bus> bus_;
};

// Whether a quota locks its account out without saying so, as one with a forgotten unit does.
constexpr bool allows_no_page(uint64_t limit) {
    return limit > 0 && limit < 2 * kMiB;
}

}  // namespace pinmem::ctl
