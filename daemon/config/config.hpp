// The configuration, after parsing and checking. docs/configuration.md describes the file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/backing.hpp"
#include "common/result.hpp"
#include "daemon/base/reactor.hpp"
#include "daemon/config/rules.hpp"

namespace pinmem::config {

inline constexpr const char* kDefaultPath = "/etc/pinmem/pinmem.toml";

enum class CudaMode : uint8_t { kAuto, kOn, kOff };
enum class GiantsMode : uint8_t { kAuto, kOn, kOff };
enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

// One node's part of a [[pool]] table. No two have the same page size and node.
struct Pool {
    uint64_t page_size = 2 * kMiB;
    int node = 0;
    uint64_t bytes = 0;              // whole pages
    std::optional<Backing> backing;  // unset: the best there is
    CudaMode cuda = CudaMode::kAuto;
    GiantsMode giants = GiantsMode::kAuto;  // auto: unless the kernel is known to lack their fixes

    // "2M-node0".
    std::string name() const;
    bool operator==(const Pool&) const = default;
};

struct Config : Policy {
    std::vector<std::string> files;  // those that were read, in order
    std::vector<Pool> pools;

    // [daemon]
    LoopKind event_loop = LoopKind::kAuto;
    LogLevel log_level = LogLevel::kInfo;
    unsigned workers = 0;  // threads that zero memory, for each node; 0: from its CPUs
    // RAM that pools must leave on each node; a share is of that node's RAM.
    Amount keep_free{100'000, true};
};

struct Node {
    int id = 0;
    uint64_t ram_bytes = 0;
    bool has_cpus = true;              // if not, its memory is likely a GPU's or a CXL device's
    std::vector<uint64_t> page_sizes;  // of the hugepages that the kernel offers
};

// The NUMA nodes that have memory, by rising id.
using Machine = std::vector<Node>;

// Reads `path` and the drop-in files beside it, and checks them against the machine. It looks up
// user and group names, so it may block. An error names the file, the line and the cause.
Result<Config> load(const std::string& path, const Machine& machine);

// Spreads `size` over `pools`, which have one page size, with the odd pages on the first ones. A
// share is of `ram_bytes`.
Status share_out(Amount size, uint64_t ram_bytes, std::vector<Pool>& pools);

// Refuses pools that would leave a node less than `keep_free`.
Status check_free_ram(const std::vector<Pool>& pools, Amount keep_free, const Machine& machine);

// By how much the guarantees exceed pools of `total_bytes`.
uint64_t overbooked(const std::vector<QuotaRule>& guarantees, uint64_t total_bytes);
// Refuses guarantees that exceed the pools by more than `excused`.
Status check_guarantees(const std::vector<QuotaRule>& guarantees, uint64_t total_bytes,
                        uint64_t excused = 0);
uint64_t total_bytes(const std::vector<Pool>& pools);

// TOML that loads back to the same configuration.
std::string to_toml(const Config& config);

// A rule with no limit yet, for a kind and a name as people give them: "default", a user or group
// by name or id, a cgroup path or pattern, a tenant, or a pid (whose key is then the bare pid). May
// block.
Result<QuotaRule> resolve_account(std::string_view kind, std::string_view name);

// The name of a uid or gid, or else its number. May block.
std::string user_name(uint32_t uid);
std::string group_name(uint32_t gid);

}  // namespace pinmem::config
