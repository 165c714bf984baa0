// What `pinmemctl doctor` examines. A check adds findings, and every fault comes with a remedy.
#pragma once

#include "tools/pinmemctl/library.hpp"
#include "tools/pinmemctl/manager.hpp"

namespace pinmem::ctl {

// A warning means that pinmem works, but slower or less safely than it could.
enum class Verdict : uint8_t { kOk, kSkipped, kWarning, kFault };

struct Finding {
    Verdict verdict = Verdict::kOk;
    std::string check;
    std::string detail;
    std::string remedy;
};

using Findings = std::vector<Finding>;

// `summary` is the Manager's, with its pools, quotas, clients, guarantees and tenants.
void check_daemon(Manager& manager, const Json& summary, Findings& findings);
void check_accounts(const Json& summary, Findings& findings);
// What can be told of hugepages and io_uring without the daemon.
void check_machine(Findings& findings);
// What the kernel lacks of the features that pinmem can do without, and what follows.
void check_kernel(Findings& findings);
void check_hand_out(const Client& client, Findings& findings);
void check_gpu(const Client& client, Findings& findings);

// For an acquire that failed. A full pool or quota is a warning, since nothing is broken.
Finding refused_hand_out(const std::string& check, const Error& error);

}  // namespace pinmem::ctl
