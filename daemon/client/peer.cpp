#include "daemon/client/peer.hpp"

#include <linux/capability.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cerrno>
#include <mutex>
#include <sstream>

#include "common/files.hpp"
#include "daemon/base/log.hpp"
#include "daemon/base/process.hpp"

namespace pinmem::client {
namespace {

constexpr int kPeerPidfd = 77;  // SO_PEERPIDFD, which older headers lack

Result<std::vector<uint32_t>> peer_groups(int socket) {
    std::vector<uint32_t> groups(32);
    for (;;) {
        auto bytes = static_cast<socklen_t>(groups.size() * sizeof(uint32_t));
        const int result = getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &bytes);
        if (result < 0 && errno != ERANGE)
            return system_error(errno, "cannot read a peer's groups");
        groups.resize(bytes / sizeof(uint32_t));
        if (result == 0) return groups;
    }
}

// "PID (COMMAND) STATE ...", where COMMAND may hold anything, and field 22 is the start time.
void parse_stat(const std::string& stat, core::Identity& identity) {
    const size_t open = stat.find('(');
    const size_t close = stat.rfind(')');
    if (open == std::string::npos || close == std::string::npos || close < open) return;
    identity.command = printable(stat.substr(open + 1, close - open - 1));
    std::istringstream fields(stat.substr(close + 1));
    std::string skipped;
    for (int field = 3; field < 22; ++field) fields >> skipped;
    fields >> identity.start_time;
}

// The unified hierarchy's path, or systemd's own on a machine that has only cgroup v1.
std::string parse_cgroup(const std::string& table) {
    std::string path;
    std::istringstream lines(table);
    for (std::string line; std::getline(lines, line);) {
        constexpr std::string_view kSystemd = ":name=systemd:";
        if (line.starts_with("0::")) return printable(line.substr(3));
        if (const size_t at = line.find(':'); line.compare(at, kSystemd.size(), kSystemd) == 0) {
            path = line.substr(at + kSystemd.size());
        }
    }
    return printable(path);
}

// What follows "\nKEY:\t" in /proc/PID/status. The command in it has its line breaks escaped.
std::string_view status_field(std::string_view status, std::string_view key) {
    const size_t at = status.find(concat("\n", key, ":\t"));
    if (at == std::string_view::npos) return {};
    status.remove_prefix(at + key.size() + 3);
    return status.substr(0, status.find('\n'));
}

// /proc/PID/ns is closed to an unprivileged daemon. But a process in a pid namespace below that of
// /proc has more than one pid, and the uid_map of one in another user namespace is not the
// daemon's.
Result<bool> is_host_root(uint32_t pid) {
    const auto status = read_file(concat("/proc/", pid, "/status"));
    const auto map = read_file(concat("/proc/", pid, "/uid_map"));
    const auto own_map = read_file("/proc/self/uid_map");
    for (const auto* file : {&status, &map, &own_map}) {
        if (!*file && is_out_of_resources(file->error().code)) return file->error();
    }
    // A kernel without user namespaces has no such file.
    const bool same_users = own_map ? map && *map == *own_map : own_map.error().code == ENOENT;
    if (!status || !same_users) return false;
    const auto capabilities = parse_number<uint64_t>(status_field(*status, "CapEff"), 16);
    return (capabilities.value_or(0) >> unsigned{CAP_SYS_ADMIN} & 1U) != 0 &&
           status_field(*status, "NSpid").find('\t') == std::string_view::npos;
}

Error gone(uint32_t pid) {
    return fail(ESRCH, "process ", pid, " is gone");
}

Status read_files(core::Identity& identity) {
    const auto stat = read_file(concat("/proc/", identity.pid, "/stat"));
    const auto cgroup = read_file(concat("/proc/", identity.pid, "/cgroup"));
    if (!stat || !cgroup) {
        if (!process_exists(identity.pid)) return gone(identity.pid);
        const Error& error = stat ? cgroup.error() : stat.error();
        if (error.code != ENOENT && error.code != EACCES && error.code != EPERM) {
            return fail(error.code, "pinmemd ", error.message);
        }
        static std::once_flag said;
        std::call_once(said, [&] {
            log::warning(
                "{}; cgroup quotas and guarantees miss the clients that /proc hides (run pinmemd "
                "without ProtectProc=, or in the group that /proc's gid= option names)",
                error.message);
        });
        return {};
    }
    parse_stat(*stat, identity);
    identity.cgroup = parse_cgroup(*cgroup);
    if (identity.uid != 0 || !identity.tenant.empty()) return {};
    const auto admin = is_host_root(identity.pid);
    if (!admin) return fail(admin.error().code, "pinmemd ", admin.error().message);
    identity.admin = *admin;
    return {};
}

}  // namespace

Result<core::Identity> socket_credentials(int socket) {
    ucred credentials{};
    socklen_t size = sizeof(credentials);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0) {
        return system_error(errno, "cannot read a peer's credentials");
    }
    auto groups = peer_groups(socket);
    if (!groups) return groups.error();
    groups->push_back(credentials.gid);
    std::ranges::sort(*groups);
    groups->erase(std::unique(groups->begin(), groups->end()), groups->end());
    return core::Identity{.pid = static_cast<uint32_t>(credentials.pid),
                          .uid = credentials.uid,
                          .gid = credentials.gid,
                          .groups = std::move(*groups)};
}

Result<Fd> open_peer(int socket, uint32_t pid) {
    if (pid == 0) return Fd();
    int fd = -1;
    socklen_t size = sizeof(fd);
    if (getsockopt(socket, SOL_SOCKET, kPeerPidfd, &fd, &size) < 0 && errno == ENOPROTOOPT) {
        fd = static_cast<int>(syscall(SYS_pidfd_open, pid, 0));
        if (fd < 0 && (errno == ENOSYS || errno == EPERM)) {
            static std::once_flag said;
            std::call_once(said, [cause = errno_text(errno)] {
                log::warning(
                    "pidfd_open failed: {}; a pid that is reused while its client is identified "
                    "goes unnoticed (allow the call in pinmemd's seccomp profile)",
                    cause);
            });
            return Fd();
        }
    }
    if (fd >= 0) return Fd(fd);
    if (errno == ESRCH || errno == EINVAL) return gone(pid);
    return system_error(errno, "pinmemd cannot open a client's pidfd");
}

Status read_process(core::Identity& identity, const Fd& pidfd) {
    if (identity.pid == 0) return {};
    Status status = read_files(identity);
    // If it still runs, its pid was its own all the while.
    pollfd exited{pidfd.get(), POLLIN, 0};
    const auto count = pidfd ? TEMP_FAILURE_RETRY(poll(&exited, 1, 0)) : 0;
    if (count < 0) return system_error(errno, "pinmemd cannot poll a client's pidfd");
    return count > 0 ? gone(identity.pid) : status;
}

}  // namespace pinmem::client
