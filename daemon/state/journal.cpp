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

// In short steps zlib uses one table of 1 KiB. Its nine would be cold at each grant.
uint32_t extend_checksum(uint32_t checksum, std::string_view bytes) {
    constexpr size_t kStep = 32;
    for (size_t at = 0; at < bytes.size(); at += kStep) {
        const std::string_view step = bytes.substr(at, kStep);
        checksum = static_cast<uint32_t>(
            crc32_z(checksum, reinterpret_cast<const Bytef*>(step.data()), step.size()));
    }
    return checksum;
}

void write_entry(std::string& out, Change change, RecordKey key, const std::string& value) {
    protocol::Writer write(out);
    write(change, key.first, key.second, value);
}

// Returns false at a malformed entry.
bool replay(std::string_view log, Table& table) {
    for (protocol::Reader read(log); !read.rest().empty();) {
        Change change{};
        RecordKey key;
        std::string value;
        read(change, key.first, key.second, value);
        if (!read.ok() || (change != Change::kPut && change != Change::kErase)) return false;
        if (change == Change::kPut) {
            table[key] = std::move(value);
        } else {
            table.erase(key);
        }
    }
    return true;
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
    if (!replay(log, table)) return fail(EBADMSG, "an entry is malformed");
    return table;
}

// One mapped file.
class Journal::File {
public:
    static Result<std::unique_ptr<File>> create(const std::string& path, size_t size) {
        unlink(path.c_str());
        const Fd fd(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
        if (!fd) return system_error(errno, "cannot create ", path);
        // Allocated now, so that a full file system is an error here and not SIGBUS later.
        int error = EINTR;
        while (error == EINTR) error = posix_fallocate(fd.get(), 0, static_cast<off_t>(size));
        if (error != 0) return system_error(error, "cannot write ", path);
        void* base =
            mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd.get(), 0);
        if (base == MAP_FAILED) return system_error(errno, "cannot write ", path);
        return std::make_unique<File>(static_cast<char*>(base), size);
    }

    File(char* base, size_t size) : base_(base), size_(size) {
        std::string header(kMagic);
        protocol::Writer{header}(kVersion, uint32_t{0});
        header.copy(base_, header.size());
    }
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File() { munmap(base_, size_); }

    bool fits(size_t bytes) const { return kHeaderBytes + length_ + bytes <= size_; }
    bool half_full() const { return !fits(size_ / 2); }
    void make_void() { std::memset(base_, 0, kMagic.size()); }
    void append(std::string_view entries) {
        entries.copy(base_ + kHeaderBytes + length_, entries.size());
        length_ += static_cast<uint32_t>(entries.size());
        checksum_ = extend_checksum(checksum_, entries);
        std::atomic_ref(*reinterpret_cast<uint64_t*>(base_ + kCommitOffset))
            .store(htole64(uint64_t{checksum_} << 32U | length_), std::memory_order_release);
    }

private:
    char* base_;
    size_t size_;
    uint32_t length_ = 0;
    uint32_t checksum_ = 0;
};

Journal::Journal(std::string path) : path_(std::move(path)) {}
Journal::~Journal() = default;

void Journal::put(RecordKey key, const std::string& value) {
    write_entry(pending_, Change::kPut, key, value);
}

void Journal::erase(RecordKey key) {
    write_entry(pending_, Change::kErase, key, "");
}

Status Journal::commit() {
    std::unique_lock lock(mutex_);
    const auto fits = [this](const auto& file) { return !file || file->fits(pending_.size()); };
    const bool room = fits(file_) && fits(draft_);
    if (room && file_) file_->append(pending_);
    if (room && draft_) draft_->append(pending_);
    backlog_ += pending_;
    pending_.clear();
    if (room) return {};

    lock.unlock();
    const std::lock_guard rewriting(rewrite_mutex_);
    Status status = replace_file();
    if (status) return status;
    lock.lock();
    const std::unique_ptr<File> stale = std::move(file_);
    lock.unlock();
    if (stale) stale->make_void();
    unlink(path_.c_str());
    return status;
}

bool Journal::has_file() const {
    const std::lock_guard lock(mutex_);
    return file_ != nullptr;
}

bool Journal::needs_rewrite() const {
    const std::lock_guard lock(mutex_);
    return !file_ || file_->half_full();
}

Status Journal::rewrite() {
    const std::lock_guard rewriting(rewrite_mutex_);
    Status status = replace_file();
    if (!has_file()) unlink(path_.c_str());  // the last daemon's, which is stale now
    return status;
}

Status Journal::replace_file() {
    const std::string draft_path = path_ + ".new";
    Status status;
    for (bool caught_up = false; !caught_up;) {
        std::unique_lock lock(mutex_);
        const std::string changes = std::exchange(backlog_, {});
        lock.unlock();
        replay(changes, table_);
        std::string entries;
        for (const auto& [key, value] : table_) write_entry(entries, Change::kPut, key, value);
        auto draft = File::create(draft_path, round_up(4 * entries.size() + 1, kSmallestFile));
        if (!draft) {
            status = draft.error();
            break;
        }
        (*draft)->append(entries);

        const std::lock_guard attaching(mutex_);
        caught_up = (*draft)->fits(backlog_.size());
        if (caught_up) (draft_ = std::move(*draft))->append(backlog_);
    }
    if (status && std::rename(draft_path.c_str(), path_.c_str()) < 0) {
        status = system_error(errno, "cannot write ", draft_path);
    }
    if (!status) unlink(draft_path.c_str());

    std::unique_ptr<File> unused;
    const std::lock_guard lock(mutex_);
    unused = std::move(draft_);
    if (status) std::swap(unused, file_);
    return status;
}

}  // namespace pinmem::state
