#include "daemon/config/document.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

namespace pinmem::config {
namespace {

// toml++ recurses once for each part of a dotted key, without a limit.
constexpr std::ptrdiff_t kMostDotsInALine = 1000;

std::string_view take_line(std::string_view& text) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    return line;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the document, which is bounded
Value convert(const toml::node& node, std::string_view key) {
    Value value{.key = std::string(key), .line = node.source().begin.line};
    if (const auto* table = node.as_table()) {
        value.type = Value::Type::kTable;
        for (const auto& [name, child] : *table) value.children.push_back(convert(child, name));
        std::ranges::stable_sort(value.children, {}, &Value::line);
    } else if (const auto* array = node.as_array()) {
        value.type = Value::Type::kArray;
        for (const auto& child : *array) value.children.push_back(convert(child, key));
    } else if (const auto* string = node.as_string()) {
        value.text = string->get();
    } else if (const auto* integer = node.as_integer()) {
        value.text = std::to_string(integer->get());
    } else {
        std::ostringstream out;
        out << toml::node_view<const toml::node>(node);
        value.text = out.str();
    }
    return value;
}

// Most syntax errors are a missing or typographic quote, which the parser's words do not reveal.
std::string remedy(std::string_view line) {
    if (line.find("\u201c") != std::string_view::npos ||
        line.find("\u201d") != std::string_view::npos) {
        return " (use straight quotes)";
    }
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

Error error_at(const std::string& path, uint32_t line, std::string_view cause) {
    return {EINVAL, printable(concat(path, ":", line, ": ", cause))};
}

Result<Value> parse_document(std::string_view text, const std::string& path) {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        return error_at(path, 1, "the file is in UTF-16 (save it as UTF-8)");
    }
    std::vector<std::string_view> lines;
    for (std::string_view rest = text; !rest.empty();) {
        lines.push_back(take_line(rest));
        if (std::ranges::count(lines.back(), '.') > kMostDotsInALine) {
            return error_at(path, static_cast<uint32_t>(lines.size()), "the line is too long");
        }
    }
    try {
        return convert(toml::parse(text), "");
    } catch (const toml::parse_error& error) {
        const uint32_t number = std::max<uint32_t>(error.source().begin.line, 1);
        const std::string_view line = number <= lines.size() ? lines[number - 1] : "";
        return error_at(path, number, concat(error.description(), remedy(line)));
    }
}

}  // namespace pinmem::config
