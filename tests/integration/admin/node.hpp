// A daemon on a private bus, with pinmemctl pointed at both.
#pragma once

#include "tests/support/testing.hpp"

namespace pinmem::test {

// As long as a process name can be: an escape sequence, a quote, a backslash, a line break, invalid
// UTF-8, a noncharacter and a format directive.
inline constexpr const char* kHostileName = "\x1b[2J\"\\\n\xff\xef\xbf\xbe%n{}";
inline constexpr const char* kHostileNameAsText = R"(\x1b[2J"\\x0a\xff\xef\xbf\xbe%n{})";

// Plain shared memory is the quickest to set up, and leaves the kernel's hugepage pool alone.
std::string small_pool(std::string_view size = "32M");

struct Node {
    explicit Node(const std::string& config = small_pool(), DaemonOptions options = {},
                  Bus::Policy policy = Bus::Policy::kPermissive);

    Output ctl(std::vector<std::string> arguments, ProgramOptions options = {}) const;
    // The output of a command that must succeed.
    std::string ok(const std::vector<std::string>& arguments) const;
    // The entry of a List method that has this Name, and this Kind if one is given.
    BusValue entry(const std::string& method, const std::string& name,
                   const std::string& kind = {}) const;

    Bus bus;
    Daemon daemon;
};

// What jq makes of `json`, on one line.
std::string jq(const std::string& filter, const std::string& json);
bool has_program(const std::string& name);
// Empty if the call succeeded.
std::string error_of(const Result<BusValue>& reply);
// This process's cgroup, or empty without the unified hierarchy.
std::string own_cgroup();

}  // namespace pinmem::test
