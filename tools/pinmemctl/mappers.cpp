#include "tools/pinmemctl/mappers.hpp"

#include <sys/sysmacros.h>

#include <filesystem>
#include <set>
#include <sstream>

#include "common/files.hpp"

namespace pinmem::ctl {
namespace {

using FileId = std::pair<uint64_t, uint64_t>;  // device and inode

std::set<uint64_t> visible_pids() {
    std::set<uint64_t> pids;
    std::error_code error;
    for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end;
         entry.increment(error)) {
        if (const auto pid = parse_number<uint64_t>(entry->path().filename().native())) {
            pids.insert(*pid);
        }
    }
    return pids;
}

// A line is "RANGE MODE OFFSET MAJOR:MINOR INODE PATH", with the device in hexadecimal.
std::set<FileId> mapped_files(const std::string& maps) {
    std::set<FileId> files;
    std::istringstream lines(maps);
    std::string skipped;
    unsigned high = 0;
    unsigned low = 0;
    char colon = 0;
    uint64_t inode = 0;
    while (lines >> skipped >> skipped >> skipped >> std::hex >> high >> colon >> low >> std::dec >>
           inode) {
        files.emplace(makedev(high, low), inode);
        std::getline(lines, skipped);
    }
    return files;
}

Json describe_process(uint64_t pid) {
    const auto name = read_file(concat("/proc/", pid, "/comm"));
    return Json::object({{"pid", pid}, {"command", name ? name->substr(0, name->size() - 1) : ""}});
}

}  // namespace

void add_mappers(Manager& manager, Json& slices) {
    std::map<FileId, Json*> sought;
    for (Json& slice : slices) {
        const std::string state = text_of(slice, "state");
        if (state == "held" || state == "idle" || number(slice, "inode") == 0) continue;
        slice["mapped_by"] = Json::array();
        sought[{number(slice, "device"), number(slice, "inode")}] = &slice;
    }
    if (sought.empty()) return;

    std::set<uint64_t> pids = visible_pids();
    // With hidepid, /proc leaves other users' processes out instead of refusing them.
    bool complete = pids.contains(1);
    // The daemon maps extents to keep them locked, which holds no lease.
    if (const auto daemon = manager.daemon_pid()) pids.erase(*daemon);
    for (const uint64_t pid : pids) {
        const auto maps = read_file(concat("/proc/", pid, "/maps"));
        if (!maps) {
            complete = complete && (maps.error().code == ENOENT || maps.error().code == ESRCH);
            continue;
        }
        for (const FileId& file : mapped_files(*maps)) {
            const auto found = sought.find(file);
            if (found != sought.end())
                (*found->second)["mapped_by"].push_back(describe_process(pid));
        }
    }
    for (const auto& [file, slice] : sought) (*slice)["mapped_by_complete"] = complete;
}

}  // namespace pinmem::ctl
