// pinmemctl status: one screen that says whether all is well.
#include <set>

#include "common/size.hpp"
#include "tools/pinmemctl/manager.hpp"
#include "tools/pinmemctl/table.hpp"
#include "tools/pinmemctl/views.hpp"

namespace pinmem::ctl {
namespace {

std::string heading(const Json& summary) {
    std::set<std::string> states;
    uint64_t registered = 0;
    for (const Json& pool : summary["pools"]) {
        states.insert(text_of(pool, "cuda"));
        registered += number(pool, "registered_bytes");
    }
    std::string cuda;
    for (const std::string& state : states) cuda += concat(cuda.empty() ? "" : "; ", state);
    if (registered > 0) cuda += concat(", ", format_size(registered), " registered");
    if (!flag(summary, "cuda_enabled")) cuda += " (until `pinmemctl cuda on`)";

    std::string out = concat("pinmemd ", text_of(summary, "version"), "\n");
    const auto line = [&out](const char* label, const std::string& text) {
        if (!text.empty()) out += concat(label, text, "\n");
    };
    const std::string why = text_of(summary, "event_loop_fallback");
    const uint64_t unstored = number(summary, "unstored_extents");
    line("  Socket      ", text_of(summary, "socket_path"));
    line("  Config      ", text_of(summary, "config_path"));
    line("  Event loop  ", text_of(summary, "event_loop") + (why.empty() ? "" : " (" + why + ")"));
    line("  CUDA        ", cuda);
    if (number(summary, "fd_store_limit") == 0) {
        line("  Restart     ", "no fd store, so it would lose the stock and persistent slices");
    } else if (unstored > 0) {
        line("  Restart     ",
             "would lose " + counted(unstored, "extent") + ": the fd store is full");
    }
    line("  Ledger      ", text_of(summary, "ledger_fault"));
    if (flag(summary, "state_exposed")) {
        line("  State       ",
             "in the socket's directory, so tenants are refused (see `pinmemctl doctor`)");
    }
    if (const uint64_t tenants = number(summary, "tenants"); tenants > 0) {
        line("  Tenants     ", concat(tenants));
    }
    return out;
}

Status status(const Invocation& invocation) {
    const auto summary = Manager(invocation.timeout).summary({"pools", "guarantees"});
    if (!summary) return summary.error();
    const Json& guarantees = summary->at("guarantees");
    return invocation.report(*summary,
                             concat(heading(*summary), "\n", pools_view((*summary)["pools"]), "\n",
                                    guarantees.empty() ? "" : guarantees_view(guarantees) + "\n",
                                    activity_view(*summary)));
}

}  // namespace

Commands status_commands() {
    return {{"status", "Show the daemon, its pools and the guarantees (the default)", status}};
}

}  // namespace pinmem::ctl
