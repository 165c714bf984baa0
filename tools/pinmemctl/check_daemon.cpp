// The checks of what the daemon says about itself, and of the limits that it runs under.
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "common/files.hpp"
#include "common/page_table_fixes.hpp"
#include "common/size.hpp"
#include "tools/pinmemctl/checks.hpp"
#include "tools/pinmemctl/table.hpp"

namespace pinmem::ctl {
namespace {

using enum Verdict;

// Beyond those that the fd store and the open connections need.
constexpr uint64_t kSpareFds = 1024;

std::string hugepage_remedy(const Json& pool) {
    if (::access("/sys/kernel/mm/hugepages", F_OK) < 0) {
        return "use a kernel with CONFIG_HUGETLBFS";
    }
    if (text_of(pool, "fallback").empty()) {
        return R"(set backing = "auto" in its [[pool]] table, and restart pinmemd)";
    }
    return "run the packaged service, which may grow the kernel's pool; or reserve pages at boot "
           "with hugepagesz= and hugepages= on the kernel's command line; then restart pinmemd";
}

void check_pool(const Json& pool, Findings& findings) {
    const std::string name = text_of(pool, "name") + ": ";
    const std::string fallback = text_of(pool, "fallback");
    const uint64_t capacity = number(pool, "capacity_bytes");
    const std::string made_of =
        concat(name, format_size(capacity), " of ", text_of(pool, "backing"), " in pages of ",
               format_size(number(pool, "page_size")), fallback.empty() ? "" : "; ", fallback);
    if (text_of(pool, "backing") == "hugetlb" && fallback.empty()) {
        findings.push_back({kOk, "hugepages", made_of});
    } else {
        findings.push_back({kWarning, "hugepages", made_of, hugepage_remedy(pool)});
    }
    if (const uint64_t missing = number(pool, "missing_bytes"); missing > 0) {
        findings.push_back(
            {missing == capacity ? kFault : kWarning, "hugepages",
             concat(name, format_size(missing), " is missing"),
             "if this lasts, a device still pins released memory or the kernel has no free pages: "
             "end the program that pins or took them, free some RAM, or `pinmemctl pool resize`"});
    }
    if (number(pool, "ready_bytes") > 0 && !flag(pool, "locked")) {
        findings.push_back({kWarning, "limits",
                            name + "the stock is not locked, and may be swapped",
                            "set LimitMEMLOCK=infinity for pinmemd, and restart it"});
    }
    const std::string cuda = text_of(pool, "cuda");
    if (cuda.starts_with("unavailable") && ::access("/dev/nvidiactl", F_OK) == 0) {
        findings.push_back({kWarning, "gpu", concat(name, "the daemon's CUDA is ", cuda),
                            R"(let pinmemd open /dev/nvidia*, or set cuda = "off" for the pool)"});
    }
}

Finding check_giants(const Json& pools) {
    const bool used = std::ranges::any_of(pools, [](const Json& p) { return flag(p, "giants"); });
    const auto& [release, fixes] = running_kernel();
    const std::string detail = concat(
        used ? "on" : "off", "; Linux ", release,
        fixes == Fixes::kPresent   ? " has"
        : fixes == Fixes::kLacking ? " lacks"
                                   : " may lack",
        " the fixes for shared page tables (CVE-2025-38084, CVE-2025-38085, CVE-2026-23100)");
    if (!used || fixes == Fixes::kPresent) return {kOk, "giants", detail};
    return {fixes == Fixes::kLacking ? kWarning : kSkipped, "giants", detail,
            "Linux 6.6.127, 6.12.74, 6.18.8 and 6.19 have them. For another kernel ask its vendor, "
            "or set giants = false in each [[pool]]"};
}

// The soft limit on a line of /proc/PID/limits.
uint64_t soft_limit(std::string_view limits, std::string_view label) {
    const size_t line = limits.find(label);
    if (line == std::string_view::npos) return kUnlimited;
    limits.remove_prefix(line + label.size());
    limits.remove_prefix(std::min(limits.size(), limits.find_first_not_of(' ')));
    uint64_t value = kUnlimited;
    std::from_chars(limits.data(), limits.data() + limits.size(), value);
    return value;
}

void check_limits(Manager& manager, const Json& summary, Findings& findings) {
    const auto pid = manager.daemon_pid();
    const auto limits = pid ? read_file(concat("/proc/", *pid, "/limits")) : pid.error();
    if (!limits) {
        findings.push_back({kSkipped, "limits", limits.error().message});
        return;
    }
    const uint64_t files = soft_limit(*limits, "Max open files");
    const uint64_t wanted =
        number(summary, "fd_store_limit") + number(summary, "connections") + kSpareFds;
    const std::string detail = concat("the daemon's limits: ", files, " open files, locked memory ",
                                      short_size(soft_limit(*limits, "Max locked memory")));
    if (files >= wanted) {
        findings.push_back({kOk, "limits", detail});
    } else {
        findings.push_back({kWarning, "limits", detail,
                            concat("set LimitNOFILE to ", wanted, " or more for pinmemd")});
    }
}

Finding check_event_loop(const Json& summary) {
    const std::string detail = "the daemon runs on " + text_of(summary, "event_loop");
    const std::string why = text_of(summary, "event_loop_fallback");
    if (why.empty()) return {kOk, "io_uring", detail};
    return {kWarning, "io_uring", concat(detail, ": ", why),
            "allow io_uring (sysctl kernel.io_uring_disabled, or the seccomp profile), or accept "
            R"(this with event_loop = "epoll" under [daemon])"};
}

Finding check_restart(const Json& summary) {
    if (!text_of(summary, "ledger_fault").empty()) {
        const std::string directory = text_of(summary, "state_directory");
        return {kFault, "restart", text_of(summary, "ledger_fault"),
                "make room, and let pinmemd write, " +
                    (directory.empty() ? "beside " + text_of(summary, "socket_path")
                                       : "in " + directory)};
    }
    const uint64_t limit = number(summary, "fd_store_limit");
    if (limit == 0) {
        return {kWarning, "restart", "no fd store: a restart loses the stock and persistent slices",
                "run pinmemd under systemd, with FileDescriptorStoreMax= set"};
    }
    const std::string detail =
        concat("the fd store holds ", number(summary, "stored_extents"), " of ", limit, " extents");
    const uint64_t unstored = number(summary, "unstored_extents");
    if (unstored > 0) {
        return {kWarning, "restart", concat(detail, ", and ", unstored, " do not fit"),
                "use fewer and larger slices, or lower [limits] extents; below 16384, raise "
                "FileDescriptorStoreMax= and LimitNOFILE= for pinmemd"};
    }
    if (!flag(summary, "fd_store_limit_assumed")) return {kOk, "restart", detail};
    return {kWarning, "restart", detail + ", but systemd did not confirm that limit",
            "compare with `systemctl show -p FileDescriptorStoreMax pinmemd`, or restart pinmemd "
            "while the bus is up"};
}

Finding exposed_state(const Json& summary) {
    return {kWarning, "state",
            concat("the ledger is in the socket's directory, ", text_of(summary, "state_directory"),
                   ", where a container's root can read it; tenants are refused"),
            "give the unit RuntimeDirectory=pinmem pinmem.state, or put the socket in a directory "
            "whose parent pinmemd may write; then restart pinmemd"};
}

}  // namespace

void check_daemon(Manager& manager, const Json& summary, Findings& findings) {
    for (const Json& pool : summary["pools"]) check_pool(pool, findings);
    findings.push_back(check_giants(summary["pools"]));
    check_limits(manager, summary, findings);
    findings.push_back(check_event_loop(summary));
    findings.push_back(check_restart(summary));
    if (flag(summary, "state_exposed")) findings.push_back(exposed_state(summary));
}

}  // namespace pinmem::ctl
