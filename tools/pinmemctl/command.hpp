// A command is data: its words, its arguments and a function. Only main.cpp sees CLI11.
//
// To add one, write a file that returns its Commands, declare that function here, and name it in
// main.cpp's list. Then give it a place in the man page and the completion; a test checks both.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/result.hpp"
#include "tools/pinmemctl/json.hpp"

namespace pinmem::ctl {

// Error codes with an exit status of their own. Any other gives 1.
inline constexpr int kBadUsage = -2;
inline constexpr int kUnreachable = -3;
inline constexpr int kCannotRun = -126;  // as in a shell
inline constexpr int kNoSuchCommand = -127;

struct Argument {
    enum class Type : uint8_t {
        kText,
        kTexts,    // any number of them
        kCommand,  // the rest of the line, as it is
        kFlag,
        kNumber,
        kSize,     // "64M", as a number of bytes
        kDuration  // "1.5" (seconds), "10m", "2h" or "7d", as a number of milliseconds
    };

    std::string name;  // "--name", or "NAME" for a positional one
    std::string help;
    Type type = Type::kText;
    bool required = false;
    std::vector<std::string> choices;  // in any letter case
};

// What the user typed, checked against the arguments' types.
struct Invocation {
    bool json = false;
    std::chrono::milliseconds timeout{};  // for an answer from the daemon
    std::map<std::string, std::vector<std::string>> values;

    bool has(const std::string& name) const { return !values.at(name).empty(); }
    const std::vector<std::string>& texts(const std::string& name) const { return values.at(name); }
    std::string text(const std::string& name, const std::string& otherwise = {}) const {
        return has(name) ? texts(name).back() : otherwise;
    }
    uint64_t number(const std::string& name, uint64_t otherwise = 0) const {
        return has(name) ? std::stoull(text(name)) : otherwise;
    }
    // Prints `data` for --json, and otherwise `for_people`, which ends with a newline.
    Status report(const Json& data, const std::string& for_people) const;
};

struct Command {
    std::string words;  // "quota" or "quota set"; the first must be listed before the second
    std::string summary;
    // An error with no message has been reported already.
    Status (*run)(const Invocation&) = nullptr;
    std::vector<Argument> arguments;
    std::string details;  // at the end of its --help
};

using Commands = std::vector<Command>;

Commands status_commands();
Commands top_commands();
Commands list_commands();
Commands control_commands();
Commands config_commands();
Commands load_commands();
Commands rm_commands();
Commands run_commands();
Commands metrics_commands();
Commands doctor_commands();
Commands bench_commands();

// Writes to standard output at once.
Status print(std::string_view text);

}  // namespace pinmem::ctl
