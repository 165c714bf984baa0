// pinmemctl: turns the table of commands into a command line, and errors into an exit status.
#include <CLI/CLI.hpp>
#include <clocale>
#include <cmath>
#include <cstdio>
#include <span>

#include "common/amount.hpp"
#include "tools/pinmemctl/command.hpp"

namespace pinmem::ctl {
namespace {

using Type = Argument::Type;

constexpr uint64_t kDefaultTimeoutMs = 30'000;

Commands all_commands() {
    Commands all;
    for (const auto& part : {
             status_commands(),
             top_commands(),
             list_commands(),
             control_commands(),
             config_commands(),
             run_commands(),
             load_commands(),
             rm_commands(),
             metrics_commands(),
             doctor_commands(),
             bench_commands(),
         }) {
        all.insert(all.end(), part.begin(), part.end());
    }
    return all;
}

// Rewrites a number with one of `units` as a plain integer.
CLI::Validator quantity(const std::map<std::string, double>& units, const std::string& wanted) {
    const auto convert = [units, wanted](std::string& text) -> std::string {
        char* unit = nullptr;
        const double number = std::strtod(text.c_str(), &unit);
        const auto found = units.find(CLI::detail::to_lower(CLI::detail::trim_copy(unit)));
        const double scaled = found == units.end() ? -1 : std::ceil(number * found->second);
        if (unit == text.c_str() || !(scaled >= 0 && scaled < 0x1p53)) {
            return concat('"', text, "\" is not ", wanted);
        }
        text = std::to_string(static_cast<uint64_t>(scaled));
        return {};
    };
    return {convert, ""};
}

CLI::Validator duration() {
    return quantity({{"", 1e3}, {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}},
                    "a time such as 30s, 10m, 2h or 7d");
}

CLI::Validator size() {
    const auto convert = [](std::string& text) -> std::string {
        const Result<uint64_t> bytes = parse_size(text);
        if (!bytes) return bytes.error().message;
        text = std::to_string(*bytes);
        return {};
    };
    return {convert, ""};
}

CLI::Option* add_argument(CLI::App& app, const Argument& argument) {
    if (argument.type == Type::kFlag)
        return app.add_flag(argument.name)->description(argument.help);
    CLI::Option* option = app.add_option(argument.name)->description(argument.help);
    option->required(argument.required);
    if (argument.type == Type::kTexts) {
        // A repeated option takes one value each time, so that it cannot swallow a positional.
        option->expected(1, -1)->take_all()->allow_extra_args(option->get_positional());
    }
    if (option->nonpositional()) option->type_name("TEXT");
    if (argument.type == Type::kSize) option->transform(size())->type_name("SIZE");
    if (argument.type == Type::kDuration) option->transform(duration())->type_name("TIME");
    if (argument.type == Type::kNumber) {
        option->transform(quantity({{"", 1}}, "a number"))->type_name("N");
    }
    if (!argument.choices.empty()) {
        option->transform(CLI::IsMember(argument.choices, CLI::ignore_case));
    }
    return option;
}

// Each level has them, so that they may stand anywhere and every --help shows them.
void add_common_options(CLI::App& app, Invocation& invocation) {
    app.add_flag_callback(
        "--json", [&invocation] { invocation.json = true; }, "Print JSON");
    app.add_option_function<uint64_t>(
           "--timeout",
           [&invocation](uint64_t ms) { invocation.timeout = std::chrono::milliseconds(ms); },
           "How long to wait for the daemon to answer (default: 30s)")
        ->transform(duration())
        ->type_name("TIME");
}

// CLI11, the library and the daemon all repeat arguments in their errors, so long ones are cut
// here, where every error passes.
std::string with_arguments_cut(std::string_view error, std::span<char*> words) {
    std::string message = printable(error);
    for (const std::string_view word : words) {
        // The value of --option=value is repeated without the option.
        for (const std::string_view part : {word, word.substr(word.find('=') + 1)}) {
            const std::string whole = printable(part);
            const std::string quoted = quote(part);
            const std::string cut = quoted.substr(1, quoted.size() - 2);
            if (cut.size() >= whole.size()) continue;
            for (size_t at = 0; (at = message.find(whole, at)) != std::string::npos;
                 at += cut.size()) {
                message.replace(at, whole.size(), cut);
            }
        }
    }
    return message;
}

int report_failure(const Error& error, std::span<char*> words, bool json) {
    const int status = error.code < 0 ? -error.code : 1;
    if (error.message.empty()) return status;
    const std::string message = with_arguments_cut(error.message, words);
    std::fputs(concat("pinmemctl: ", message, "\n").c_str(), stderr);
    if (json) std::puts(for_output({{"error", message}}).dump(2).c_str());
    return status;
}

// Splits off another program's command line, which starts after "--" or else at the first word that
// is no option. CLI11 would take its options for ours, and unpack a word such as "[a,b]".
std::vector<std::string> take_foreign_words(std::span<char*>& words, const Commands& commands) {
    const auto skip_options = [&](size_t at) {
        for (; at < words.size(); ++at) {
            const std::string_view word = words[at];
            if (word == "--" || !word.starts_with('-')) break;
            if (word == "--timeout") ++at;
        }
        return std::min(at, words.size());
    };
    const size_t name = skip_options(1);
    const auto takes_them = [&](const Command& command) {
        return command.words == words[name] &&
               std::ranges::count(command.arguments, Type::kCommand, &Argument::type) > 0;
    };
    if (name == words.size() || std::ranges::none_of(commands, takes_them)) return {};
    const size_t ours = skip_options(name + 1);
    std::span rest = words.subspan(ours);
    if (!rest.empty() && std::string_view(rest.front()) == "--") rest = rest.subspan(1);
    words = words.first(ours);
    return {rest.begin(), rest.end()};
}

int run(int argc, char** argv) {
    const Commands commands = all_commands();
    Invocation invocation{.timeout = std::chrono::milliseconds(kDefaultTimeoutMs)};
    const auto failed = [&](const Error& error) {
        return report_failure(error, std::span(argv, argc), invocation.json);
    };
    CLI::App app("Shows and controls pinmemd, the pinned-memory service.", "pinmemctl");
    app.set_version_flag("--version", "pinmemctl " PINMEM_VERSION);
    app.require_subcommand(0, 1);
    add_common_options(app, invocation);

    std::map<std::string, CLI::App*> parsers;
    for (const Command& command : commands) {
        const size_t space = command.words.find(' ');
        CLI::App* parent =
            space == std::string::npos ? &app : parsers.at(command.words.substr(0, space));
        CLI::App* parser = parent->add_subcommand(command.words.substr(space + 1), command.summary);
        parser->footer(command.details);
        for (const Argument& argument : command.arguments) add_argument(*parser, argument);
        add_common_options(*parser, invocation);
        parsers[command.words] = parser;
    }

    std::span words(argv, argc);
    const std::vector<std::string> foreign = take_foreign_words(words, commands);
    try {
        app.parse(static_cast<int>(words.size()), argv);
    } catch (const CLI::ParseError& error) {
        if (error.get_exit_code() == 0) return app.exit(error);
        return failed(fail(kBadUsage, error.what(), " (see --help)"));
    }

    // The last one that was parsed is the deepest. With none it is the first, status.
    const Command* chosen = &commands.front();
    for (const Command& command : commands) {
        if (parsers.at(command.words)->parsed()) chosen = &command;
    }
    for (const Argument& argument : chosen->arguments) {
        invocation.values[argument.name] =
            argument.type == Type::kCommand
                ? foreign
                : parsers.at(chosen->words)->get_option(argument.name)->results();
    }
    try {
        const Status status = chosen->run(invocation);
        return status ? 0 : failed(status.error());
    } catch (const Json::exception& error) {
        return failed(fail(EPROTO, "cannot read the daemon's answer: ", error.what()));
    }
}

}  // namespace

Status print(std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size() ||
        std::fflush(stdout) != 0) {
        return system_error(errno, "cannot write the output");
    }
    return {};
}

Status Invocation::report(const Json& data, const std::string& for_people) const {
    return print(json ? for_output(data).dump(2) + "\n" : for_people);
}

}  // namespace pinmem::ctl

int main(int argc, char** argv) {
    // Only for the width of characters: numbers look the same in every locale.
    std::setlocale(LC_CTYPE, "");
    return pinmem::ctl::run(argc, argv);
}
