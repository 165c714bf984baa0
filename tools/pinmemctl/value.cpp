#include "tools/pinmemctl/value.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/size.hpp"
#include "common/text.hpp"

namespace pinmem::ctl {

struct Value::Writer {
    using Json = nlohmann::ordered_json;

    static Json convert(const Value& value) {
        Json out;
        switch (value.type_) {
            case Type::kNull:
                break;
            case Type::kFlag:
                return value.flag();
            case Type::kSigned:
                return static_cast<int64_t>(value.number_);
            case Type::kUnsigned:
                return value.number_ == kUnlimited ? Json() : Json(value.number_);
            case Type::kReal:
                return value.real_;
            case Type::kText:
                return printable(value.text_);
            case Type::kList:
                out = Json::array();
                for (const Value& item : value.items_) out.push_back(convert(item));
                break;
            case Type::kObject:
                out = Json::object();
                for (size_t i = 0; i < value.keys_.size(); ++i) {
                    out[printable(value.keys_[i])] = convert(value.items_[i]);
                }
                break;
        }
        return out;
    }
};

Value Value::list(std::vector<Value> items) {
    Value value;
    value.type_ = Type::kList;
    value.items_ = std::move(items);
    return value;
}

Value Value::object(Members members) {
    Value value;
    value.type_ = Type::kObject;
    for (auto& [key, member] : members) value.add(std::move(key), std::move(member));
    return value;
}

const Value& Value::operator[](std::string_view key) const {
    static const Value kNull;
    const auto found = std::ranges::find(keys_, key);
    return found == keys_.end() ? kNull : items_.at(static_cast<size_t>(found - keys_.begin()));
}

void Value::add(std::string key, Value member) {
    keys_.push_back(std::move(key));
    items_.push_back(std::move(member));
}

std::string Value::to_json(bool one_line) const {
    return Writer::convert(*this).dump(one_line ? -1 : 2);
}

}  // namespace pinmem::ctl
