// The ledger's file: a log of changes to a small table, which survives the daemon's death at any
// instruction. docs/architecture.md gives the format.
//
// Changes are appended through a shared mapping, so a grant pays no system call. One 8-byte store
// of the log's length and checksum then commits them. So a torn write is never seen, and any other
// damage, a lost tail included, fails the checksum.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "common/result.hpp"

namespace pinmem::state {

using RecordKey = std::pair<uint8_t, uint64_t>;  // kind and id
using Table = std::map<RecordKey, std::string>;

// Fails with EBADMSG if it is damaged, and with ENOTSUP if it is of a newer format.
Result<Table> parse_journal(std::string_view file);

class Journal {
public:
    static constexpr uint32_t kVersion = 1;

    // Nothing is written before the first `rewrite`.
    explicit Journal(std::string path) : path_(std::move(path)) {}
    Journal(const Journal&) = delete;
    Journal& operator=(const Journal&) = delete;
    ~Journal();

    void put(RecordKey key, std::string value);
    void erase(RecordKey key);
    // Makes the changes since the last commit durable, all or none. If it cannot, it voids the file
    // instead, since a stale ledger could show a leased extent as stock. Only `rewrite` ends that.
    Status commit();
    // Replaces the file with one that holds just the table.
    Status rewrite();
    bool is_open() const { return base_ != nullptr; }

private:
    Status write_fresh_file();
    void append(std::string_view entries);
    void close();

    std::string path_;
    Table table_;
    std::string pending_;
    char* base_ = nullptr;
    size_t size_ = 0;
    uint32_t length_ = 0;
    uint32_t checksum_ = 0;
};

}  // namespace pinmem::state
