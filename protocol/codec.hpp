// Little-endian field encoding, shared by the wire protocol and the ledger.
//
// A record lists its fields once, in a static `fields(self, visit)`, and Writer and Reader both
// walk that list. Strings and lists have a u32 count in front. A record in a list has a u32 byte
// length in front, so that it too can gain trailing fields. A reader ignores the fields that it
// does not know, and those that an older writer did not know keep their defaults.
#pragma once

#include <endian.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// Lists a record's fields in their order on the wire.
#define PINMEM_FIELDS(...)                           \
    template <typename Self, typename Visitor>       \
    static void fields(Self& self, Visitor& visit) { \
        static_cast<void>(self);                     \
        visit(__VA_ARGS__);                          \
    }

namespace pinmem::protocol {

template <typename T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;

class Writer {
public:
    explicit Writer(std::string& out) : out_(out) {}

    template <typename... Fields>
    void operator()(const Fields&... fields) {
        (put(fields), ...);
    }

    // Overwrites the u32 at `offset`.
    void patch(size_t offset, size_t value) {
        for (size_t i = 0; i < 4; ++i) out_[offset + i] = static_cast<char>(value >> (8 * i));
    }

private:
    // Not inlined, since a hand-out's time goes into fetching its code.
    [[gnu::noinline]] void put_low_bytes(uint64_t value, size_t count) {
        const uint64_t bits = htole64(value);
        out_.append(reinterpret_cast<const char*>(&bits), count);
    }
    template <Scalar T>
    void put(T value) {
        put_low_bytes(static_cast<uint64_t>(value), sizeof(T));
    }
    void put(const std::string& text) {
        put(static_cast<uint32_t>(text.size()));
        out_ += text;
    }
    template <typename T>
    void put(const std::vector<T>& items) {
        put(static_cast<uint32_t>(items.size()));
        for (const T& item : items) put(item);
    }
    template <typename Record>
    requires std::is_class_v<Record>
    void put(const Record& record) {
        const size_t start = out_.size();
        put(uint32_t{0});
        Record::fields(record, *this);
        patch(start, out_.size() - start - 4);
    }

    std::string& out_;
};

class Reader {
public:
    explicit Reader(std::string_view in) : in_(in) {}

    template <typename... Fields>
    void operator()(Fields&... fields) {
        (get(fields), ...);
    }

    // Reads all that is left as one record. It may end before any field, but not inside one.
    template <typename Record>
    void record(Record& record) {
        auto visit = [this](auto&... fields) { ((in_.empty() ? void() : get(fields)), ...); };
        Record::fields(record, visit);
    }

    // False once a field ran past the end.
    bool ok() const { return ok_; }
    std::string_view rest() const { return in_; }

private:
    std::string_view take(size_t count) {
        ok_ = ok_ && count <= in_.size();
        const std::string_view taken = in_.substr(0, ok_ ? count : 0);
        in_.remove_prefix(taken.size());
        return taken;
    }
    [[gnu::noinline]] uint64_t take_number(size_t size) {
        const std::string_view bytes = take(size);
        uint64_t bits = 0;
        for (size_t i = 0; i < bytes.size(); ++i) {
            bits |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
        }
        return bits;
    }
    uint32_t count() { return static_cast<uint32_t>(take_number(sizeof(uint32_t))); }

    template <Scalar T>
    void get(T& value) {
        value = static_cast<T>(take_number(sizeof(T)));
    }
    void get(std::string& text) { text = take(count()); }
    template <typename T>
    void get(std::vector<T>& items) {
        items.clear();
        // Never reserve from the count: it is the sender's word.
        for (uint32_t left = count(); left > 0 && ok_; --left) get(items.emplace_back());
    }
    template <typename Record>
    requires std::is_class_v<Record>
    void get(Record& record) {
        Reader inner(take(count()));
        inner.record(record);
        ok_ = ok_ && inner.ok_;
    }

    std::string_view in_;
    bool ok_ = true;
};

}  // namespace pinmem::protocol
