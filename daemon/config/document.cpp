#include "daemon/config/document.hpp"

#include <algorithm>
#include <sstream>

#include "daemon/config/words.hpp"

namespace pinmem::config {
namespace {

// toml++ limits how deep values nest, but not the parts of a key, each of which costs it a level of
// recursion. It also finds the tables that dotted keys and headers make by linear search.
constexpr size_t kMostPartsOfAKey = 16;
constexpr size_t kMostTablesAndItems = 100'000;

// Just past the string or comment that starts at `at`.
size_t skip_text(std::string_view text, size_t at) {
    const char mark = text[at];
    if (mark == '#') return text.find('\n', at);
    const std::string triple(3, mark);
    const std::string_view fence(triple.data(), text.substr(at).starts_with(triple) ? 3 : 1);
    for (at += fence.size(); at < text.size(); at += mark == '"' && text[at] == '\\' ? 2 : 1) {
        // A string may end in quotes of its own, right before the closing ones.
        if (text.substr(at).starts_with(fence)) return text.find_first_not_of(mark, at);
    }
    return at;
}

Status check_complexity(std::string_view text, const std::string& path) {
    size_t parts = 1;
    size_t total = 0;
    const auto refuse = [&](size_t at, const std::string& cause) {
        const auto line = std::ranges::count(text.substr(0, at), '\n') + 1;
        return error_at(path, static_cast<uint32_t>(line), cause);
    };
    for (size_t at = 0; (at = text.find_first_of("\"'#.,[{=\n", at)) != std::string_view::npos;) {
        const char mark = text[at];
        if (mark == '"' || mark == '\'' || mark == '#') {
            at = skip_text(text, at);
            continue;
        }
        parts = mark == '.' ? parts + 1 : 1;
        if (parts > kMostPartsOfAKey) {
            return refuse(at, concat("a dotted key has more than ", kMostPartsOfAKey,
                                     " parts (put a name with dots in double quotes)"));
        }
        if (mark != '=' && mark != '\n' && ++total > kMostTablesAndItems) {
            return refuse(at, concat("the file has more than ", kMostTablesAndItems,
                                     " tables and list items (split it into drop-in files)"));
        }
        ++at;
    }
    return {};
}

std::string_view line_of(std::string_view text, uint32_t number) {
    for (; number > 1; --number) {
        const size_t end = text.find('\n');
        if (end == std::string_view::npos) return "";
        text.remove_prefix(end + 1);
    }
    return text.substr(0, text.find('\n'));
}

// Most syntax errors are a missing or typographic quote, which the parser's words do not reveal.
std::string remedy(std::string_view line) {
    if (line.find("\u201c") != std::string_view::npos ||
        line.find("\u201d") != std::string_view::npos) {
        return " (use straight quotes)";
    }
    if (fold(line).find('\r') != std::string::npos) return " (save it with LF or CRLF line ends)";
    if (line.find("\u00a0") != std::string_view::npos) {
        return " (replace the no-break space with a plain one)";
    }
    if (line.find("\\x") != std::string_view::npos && line.find('"') != std::string_view::npos) {
        return " (put a path with a backslash in single quotes)";
    }
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos) return "";
    if (fold(line).starts_with('/')) return " (put the cgroup's path in double quotes)";
    const std::string value = fold(line.substr(equals + 1, line.find('#', equals) - equals - 1));
    const bool bare = value.find_first_of("\"'[{") == std::string::npos &&
                      value.find_first_not_of("0123456789") != std::string::npos;
    if (!bare) return "";
    if (value.find(',') == std::string::npos) return " (put the value in double quotes)";
    return R"( (a comma is ambiguous: write a size like "1.5G", and a list like [0, 1]))";
}

}  // namespace

std::string Value::text() const {
    if (const auto* string = node->as_string()) return string->get();
    // toml++ would print 0x10 as it was written.
    if (const auto* integer = node->as_integer()) return std::to_string(integer->get());
    std::ostringstream out;
    if (node->is_value()) out << toml::node_view(node);
    return out.str();
}

std::vector<Value> Value::children() const {
    std::vector<Value> all;
    if (const auto* table = node->as_table()) {
        for (const auto& [name, child] : *table) all.push_back({&child, name.str()});
        std::ranges::stable_sort(all, {}, &Value::line);
    } else if (const auto* array = node->as_array()) {
        for (const toml::node& item : *array) all.push_back({&item, key});
    }
    return all;
}

Result<toml::table> parse_document(std::string_view text, const std::string& path) {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        return error_at(path, 1, "the file is in UTF-16 (save it as UTF-8)");
    }
    if (const Status simple = check_complexity(text, path); !simple) return simple.error();
    try {
        return toml::parse(text);
    } catch (const toml::parse_error& error) {
        const uint32_t line = std::max<uint32_t>(error.source().begin.line, 1);
        return error_at(path, line, concat(error.description(), remedy(line_of(text, line))));
    }
}

}  // namespace pinmem::config
