// What a command knows and reports: a tree that is read from the bus and printed as JSON. It keeps
// the JSON library, which is slow to compile, inside value.cpp.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace pinmem::ctl {

class Value {
public:
    using Members = std::vector<std::pair<std::string, Value>>;

    Value() = default;  // null
    Value(std::string text) : type_(Type::kText), text_(std::move(text)) {}
    Value(const char* text) : Value(std::string(text)) {}
    Value(bool flag) : type_(Type::kFlag), number_(flag ? 1 : 0) {}
    Value(double real) : type_(Type::kReal), real_(real) {}
    template <typename Integer, typename = std::enable_if_t<std::is_integral_v<Integer>>>
    Value(Integer number)
        : type_(std::is_signed_v<Integer> ? Type::kSigned : Type::kUnsigned),
          number_(static_cast<uint64_t>(number)) {}
    static Value list(std::vector<Value> items = {});
    static Value object(Members members = {});

    uint64_t number() const { return number_; }
    bool flag() const { return number_ != 0; }
    const std::string& text() const { return text_; }
    const std::vector<Value>& items() const { return items_; }
    // Null, which reads as 0 and "", if a daemon of another version does not send it.
    const Value& operator[](std::string_view key) const;

    void add(Value item) { items_.push_back(std::move(item)); }
    void add(std::string key, Value member);

    // Text is made printable. kUnlimited becomes null, since many parsers would round it.
    std::string to_json(bool one_line = false) const;

private:
    enum class Type : uint8_t { kNull, kFlag, kSigned, kUnsigned, kReal, kText, kList, kObject };
    struct Writer;

    Type type_ = Type::kNull;
    uint64_t number_ = 0;
    double real_ = 0;
    std::string text_;
    std::vector<Value> items_;
    std::vector<std::string> keys_;  // of an object: one for each item
};

}  // namespace pinmem::ctl
