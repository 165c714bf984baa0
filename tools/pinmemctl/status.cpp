// pinmemctl status: one screen that says whether all is well.
#include <set>

#include "common/size.hpp"
#include "tools/pinmemctl/manager.hpp"
#include "tools/pinmemctl/table.hpp"
#include "tools/pinmemctl/views.hpp"

namespace pinmem::ctl {
namespace {

std::string heading(const Value& summary) {
    std::set<std::string> states;
    uint64_t registered = 0;
    for (const Value& pool : summary["pools"].items()) {
        states.insert(pool["cuda"].text());
        registered += pool["registered_bytes"].number();
    }
    std::string cuda;
    for (const std::string& state : states) cuda += concat(cuda.empty() ? "" : "; ", state);
    if (registered > 0) cuda += concat(", ", format_size(registered), " registered");
    if (!summary["cuda_enabled"].flag()) cuda += " (until `pinmemctl cuda on`)";

    std::string out = concat("pinmemd ", summary["version"].text(), "\n");
    const auto line = [&out](const char* label, const std::string& text) {
        if (!text.empty()) out += concat(label, text, "\n");
    };
    const std::string& why = summary["event_loop_fallback"].text();
    const uint64_t unstored = summary["unstored_extents"].number();
    line("  Socket      ", summary["socket_path"].text());
    line("  Config      ", summary["config_path"].text());
    line("  Event loop  ", summary["event_loop"].text() + (why.empty() ? "" : " (" + why + ")"));
    line("  CUDA        ", cuda);
    if (summary["fd_store_limit"].number() == 0) {
        line("  Restart     ", "no fd store, so it would lose the stock and persistent slices");
    } else if (unstored > 0) {
        line("  Restart     ",
             "would lose " + counted(unstored, "extent") + ": the fd store is full");
    }
    line("  Ledger      ", summary["ledger_fault"].text());
    return out;
}

Status status(const Invocation& invocation) {
    const auto summary = Manager(invocation.timeout).summary({"pools"});
    if (!summary) return summary.error();
    return invocation.report(*summary,
                             concat(heading(*summary), "\n", pools_view((*summary)["pools"]), "\n",
                                    activity_view(*summary)));
}

}  // namespace

Commands status_commands() {
    return {{"status", "Show the daemon and its pools (the default)", status}};
}

}  // namespace pinmem::ctl
