#include "daemon/state/journal.hpp"

#include <endian.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <zlib.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "common/fd.hpp"
#include "common/size.hpp"
#include "protocol/codec.hpp"

namespace pinmem::state {
namespace {

// The magic, the version, four zero bytes, and the commit word: the log's length and its CRC-32.
constexpr std::string_view kMagic = "PINMEMLG";
constexpr size_t kCommitOffset = 16;
constexpr size_t kHeaderBytes = 24;
constexpr size_t kSmallestFile = 512 * kKiB;

enum class Change : uint8_t { kPut = 1, kErase = 2 };

uint32_t extend_checksum(uint32_t checksum, std::string_view bytes) {
    if (bytes.empty()) return checksum;
    return static_cast<uint32_t>(
        crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

void write_entry(std::string& out, Change change, RecordKey key, const std::string& value) {
    protocol::Writer write(out);
    write(change, key.first, key.second, value);
}

}  // namespace

Result<Table> parse_journal(std::string_view file) {
    if (file.size() < kHeaderBytes || !file.starts_with(kMagic)) {
        return fail(EBADMSG, "it does not begin with a ledger's header");
    }
    uint32_t version = 0;
    uint32_t zero = 0;
    uint32_t length = 0;
    uint32_t checksum = 0;
    protocol::Reader header(file.substr(kMagic.size()));
    header(version, zero, length, checksum);
    if (version > Journal::kVersion) {
        return fail(ENOTSUP, "its format is version ", version, ", and this pinmemd reads up to ",
                    Journal::kVersion);
    }
    if (version == 0 || zero != 0) return fail(EBADMSG, "its header is wrong");
    if (length > header.rest().size()) return fail(EBADMSG, "its end is cut off");
    const std::string_view log = header.rest().substr(0, length);
    if (extend_checksum(0, log) != checksum) return fail(EBADMSG, "its checksum is wrong");

    Table table;
    for (protocol::Reader read(log); !read.rest().empty();) {
        Change change{};
        RecordKey key;
        std::string value;
        read(change, key.first, key.second, value);
        if (!read.ok() || (change != Change::kPut && change != Change::kErase)) {
            return fail(EBADMSG, "an entry is malformed");
        }
        if (change == Change::kPut) {
            table[key] = std::move(value);
        } else {
            table.erase(key);
        }
    }
    return table;
}

Journal::~Journal() {
    close();
}

void Journal::close() {
    if (base_ != nullptr) munmap(base_, size_);
    base_ = nullptr;
}

void Journal::put(RecordKey key, std::string value) {
    write_entry(pending_, Change::kPut, key, value);
    table_[key] = std::move(value);
}

void Journal::erase(RecordKey key) {
    if (table_.erase(key) > 0) write_entry(pending_, Change::kErase, key, "");
}

void Journal::append(std::string_view entries) {
    entries.copy(base_ + kHeaderBytes + length_, entries.size());
    length_ += static_cast<uint32_t>(entries.size());
    checksum_ = extend_checksum(checksum_, entries);
    std::atomic_ref(*reinterpret_cast<uint64_t*>(base_ + kCommitOffset))
        .store(htole64(uint64_t{checksum_} << 32U | length_), std::memory_order_release);
}

Status Journal::commit() {
    if (is_open() && kHeaderBytes + length_ + pending_.size() > size_) return rewrite();
    if (is_open()) append(pending_);
    pending_.clear();
    return {};
}

Status Journal::rewrite() {
    pending_.clear();
    char* const old_base = std::exchange(base_, nullptr);
    const size_t old_size = size_;
    Status status = write_fresh_file();
    if (!status) {
        close();
        if (old_base != nullptr) std::memset(old_base, 0, kMagic.size());
        unlink(path_.c_str());
    }
    if (old_base != nullptr) munmap(old_base, old_size);
    return status;
}

Status Journal::write_fresh_file() {
    std::string entries;
    for (const auto& [key, value] : table_) write_entry(entries, Change::kPut, key, value);
    size_ = std::max(kSmallestFile, round_up(3 * entries.size(), kSmallestFile));

    const std::string draft = path_ + ".new";
    unlink(draft.c_str());
    const Fd file(open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file) return system_error(errno, "cannot create ", draft);
    // Allocated now, so that a full file system is an error here and not SIGBUS later.
    int error = EINTR;
    while (error == EINTR) error = posix_fallocate(file.get(), 0, static_cast<off_t>(size_));
    if (error == 0) {
        void* base =
            mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0);
        error = base == MAP_FAILED ? errno : 0;
        if (error == 0) base_ = static_cast<char*>(base);
    }
    if (error == 0) {
        std::string header(kMagic);
        protocol::Writer write(header);
        write(kVersion, uint32_t{0});
        header.copy(base_, header.size());
        length_ = checksum_ = 0;
        append(entries);
        if (std::rename(draft.c_str(), path_.c_str()) == 0) return {};
        error = errno;
    }
    unlink(draft.c_str());
    return system_error(error, "cannot write ", draft);
}

}  // namespace pinmem::state
