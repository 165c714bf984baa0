// pinmemd, over the bus: what its pools can supply, and a tenant for each allocation.
#pragma once

#include "tools/kubernetes/allocations.hpp"
#include "tools/pinmemctl/manager.hpp"

namespace pinmem::kubernetes {

class Tenants {
public:
    Tenants(bool host_names, std::chrono::milliseconds timeout)
        : host_names_(host_names), manager_(timeout) {}

    Result<Supply> supply();
    // Adds, changes and removes tenants to match, and forgets an ended allocation once its tenant
    // is gone. With `strays`, it also ends the plugin's tenants that have no allocation. It fails
    // if pinmemd does not answer; a refusal becomes that allocation's fault.
    Status match(Allocations& allocations, bool strays);

private:
    Status change(const char* method, const std::vector<ctl::Manager::Parameter>& parameters);
    Status guarantee(const Allocation& allocation, uint64_t bytes);
    Status take_back(const Allocation& allocation, uint64_t guaranteed, ctl::Json& tenant);
    Status provide(Allocation& allocation, uint64_t guaranteed, const ctl::Json& tenant);

    bool host_names_;
    ctl::Manager manager_;
    std::map<std::string, uint64_t> missing_;  // by pool, at the last look
};

}  // namespace pinmem::kubernetes
