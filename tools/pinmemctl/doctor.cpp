// pinmemctl doctor: runs the checks, and prints a remedy under each one that is not well.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "common/size.hpp"
#include "protocol/messages.hpp"
#include "tools/pinmemctl/checks.hpp"
#include "tools/pinmemctl/table.hpp"

namespace pinmem::ctl {
namespace {

using enum Verdict;

constexpr std::array<const char*, 4> kVerdictNames = {"ok", "skipped", "warning", "fault"};

// The library's and the bus's errors end with their remedy in brackets.
Finding from_error(Verdict verdict, const std::string& check, const std::string& message,
                   const std::string& usual_remedy) {
    const size_t bracket = message.rfind(" (");
    if (bracket == std::string::npos || !message.ends_with(')')) {
        return {verdict, check, message, usual_remedy};
    }
    return {verdict, check, message.substr(0, bracket),
            message.substr(bracket + 2, message.size() - bracket - 3)};
}

std::string_view own_socket() {
    const char* const chosen = ::secure_getenv("PINMEM_SOCKET");
    return chosen != nullptr && *chosen != '\0' ? chosen : protocol::kDefaultSocket;
}

// Slurm takes whole numbers only, and MemSpecLimit in MiB.
Json slurm_lines(uint64_t bytes) {
    const std::string count =
        bytes % kGiB == 0 ? concat(bytes / kGiB, "G") : concat(bytes / kMiB, "M");
    return Json::object(
        {{"gres_conf", concat("Name=pinmem Count=", count, " Flags=CountOnly")},
         {"slurm_conf", concat("Gres=pinmem:", count, " MemSpecLimit=", bytes / kMiB)}});
}

Status report(const Invocation& invocation, const Findings& findings, uint64_t pool_bytes) {
    Json checks = Json::array();
    std::string text;
    for (const Finding& finding : findings) {
        const char* const verdict = kVerdictNames.at(static_cast<size_t>(finding.verdict));
        checks.push_back(
            Json::object({{"check", finding.check},
                          {"verdict", verdict},
                          {"detail", finding.detail},
                          {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}}));
        text += fmt::format("{:<8} {:<10} {}\n", verdict, finding.check, printable(finding.detail));
        if (finding.remedy.empty()) continue;
        text += fmt::format("{:<8} {:<10} {}\n", "", "  remedy:", printable(finding.remedy));
    }
    const Json slurm = pool_bytes > 0 ? slurm_lines(pool_bytes) : Json();
    if (pool_bytes > 0) {
        text += concat("\nFor Slurm (add MemSpecLimit to what the node reserves already):\n",
                       "  gres.conf:               ", text_of(slurm, "gres_conf"), "\n",
                       "  slurm.conf, this node:   ", text_of(slurm, "slurm_conf"), "\n");
    }
    const auto faults = std::ranges::count(findings, kFault, &Finding::verdict);
    const auto warnings = std::ranges::count(findings, kWarning, &Finding::verdict);
    text += concat("\n", counted(faults, "fault"), ", ", counted(warnings, "warning"), ".\n");
    Status printed = invocation.report(
        Json::object(
            {{"checks", checks}, {"faults", faults}, {"warnings", warnings}, {"slurm", slurm}}),
        text);
    return printed && faults > 0 ? Error{EIO, ""} : printed;
}

Status doctor(const Invocation& invocation) {
    const std::string start = "start the daemon with `systemctl start pinmemd`";
    Findings findings;
    uint64_t pool_bytes = 0;
    std::string served;

    Manager manager(invocation.timeout);
    if (const auto summary =
            manager.summary({"pools", "quotas", "clients", "guarantees", "tenants"})) {
        findings.push_back({kOk, "bus", "pinmemd " + text_of(*summary, "version") + " answers"});
        check_daemon(manager, *summary, findings);
        check_accounts(*summary, findings);
        served = text_of(*summary, "socket_path");
        for (const Json& pool : (*summary)["pools"]) {
            pool_bytes += number(pool, "target_bytes");
        }
    } else {
        findings.push_back(from_error(kFault, "bus", summary.error().message, start));
        check_machine(findings);
        for (const char* check : {"limits", "restart"}) {
            findings.push_back({kSkipped, check, "needs the bus"});
        }
    }
    check_kernel(findings);

    if (const auto client = connect_client(invocation)) {
        findings.push_back({kOk, "socket", "connected"});
        check_hand_out(*client, findings);
        check_gpu(*client, findings);
    } else {
        findings.push_back(from_error(kFault, "socket", client.error().message, start));
        if (served.empty()) {
            findings.back().remedy +=
                "; if it does not start, see `pinmemd --check-config` and `journalctl -u pinmemd`";
        } else if (::access(served.c_str(), F_OK) < 0) {
            findings.back().remedy =
                concat("pinmemd runs, but its socket ", served,
                       " is not visible here: mount its folder, or restart pinmemd if it is gone");
        } else if (served != own_socket()) {
            findings.back().remedy = "pinmemd serves another socket: set PINMEM_SOCKET=" + served;
        }
        for (const char* check : {"hand-out", "gpu"}) {
            findings.push_back({kSkipped, check, "needs the socket"});
        }
    }
    return report(invocation, findings, pool_bytes);
}

}  // namespace

Finding refused_hand_out(const std::string& check, const Error& error) {
    const bool full = error.code == EDQUOT || error.code == ENOSPC;
    return from_error(
        full ? kWarning : kFault, check, error.message,
        full ? "see who holds what with `pinmemctl list clients`" : "see `journalctl -u pinmemd`");
}

Commands doctor_commands() {
    return {{"doctor",
             "Check this node, with a real hand-out, and say how to fix what is wrong",
             doctor,
             {},
             "The exit status is 1 if there is a fault. Warnings do not change it."}};
}

}  // namespace pinmem::ctl
