#include "daemon/memory/hugepages.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <sstream>
#include <thread>

#include "common/files.hpp"
#include "common/size.hpp"
#include "daemon/base/boot.hpp"
#include "daemon/base/log.hpp"
#include "daemon/memory/numa.hpp"

namespace pinmem::memory {
namespace {

constexpr int kWholeMachine = -1;
constexpr std::string_view kFormat = "pinmem-hugepages-1";

std::string counter_path(uint64_t page_size, int node, std::string_view counter) {
    const bool global = node == kWholeMachine || nodes().size() == 1;
    return concat(global ? "/sys/kernel/mm" : concat("/sys/devices/system/node/node", node),
                  "/hugepages/hugepages-", page_size / kKiB, "kB/", counter);
}

int64_t count(uint64_t page_size, int node, std::string_view counter) {
    const auto number = read_number(counter_path(page_size, node, counter));
    return number ? *number : 0;
}

int64_t surplus(uint64_t page_size, int node) {
    return count(page_size, node, "surplus_hugepages");
}

// nr_hugepages reads with the surplus pages, and is written without.
Result<int64_t> persistent(uint64_t page_size, int node) {
    for (;;) {
        const auto before = read_number(counter_path(page_size, node, "surplus_hugepages"));
        const auto total = read_number(counter_path(page_size, node, "nr_hugepages"));
        const auto after = read_number(counter_path(page_size, node, "surplus_hugepages"));
        for (const auto* number : {&before, &total, &after}) {
            if (!*number) return number->error();
        }
        if (*before == *after) return *total - *after;
    }
}

Status add_persistent(uint64_t page_size, int node, int64_t pages) {
    const auto now = persistent(page_size, node);
    if (!now) return now.error();
    return write_file(counter_path(page_size, node, "nr_hugepages"),
                      concat(std::max<int64_t>(*now + pages, 0)));
}

// Keeps two daemons from changing the count at once. Anybody can lock the file, so not for ever.
Fd lock_counter(uint64_t page_size) {
    Fd file(
        open(counter_path(page_size, kWholeMachine, "nr_hugepages").c_str(), O_RDONLY | O_CLOEXEC));
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (file && flock(file.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK &&
           std::chrono::steady_clock::now() < give_up) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return file;
}

// On Linux 6.1 a write to one node's count is off by the surplus pages of the other nodes. While
// there are any, the machine's count is the one to write.
Status write_change(uint64_t page_size, int node, int64_t pages) {
    const int64_t here = surplus(page_size, node);
    const int64_t elsewhere = nodes().size() == 1 ? 0 : surplus(page_size, kWholeMachine) - here;
    if (elsewhere <= 0) return add_persistent(page_size, node, pages);
    if (pages < 0) return add_persistent(page_size, kWholeMachine, pages);
    Status status = add_persistent(page_size, kWholeMachine, here + elsewhere);
    if (status && pages > here) status = add_persistent(page_size, node, pages - here);
    return status;
}

void report(const Status& status) {
    if (!status) log::warning("cannot give hugepages back: {}", status.error().message);
}

}  // namespace

std::vector<uint64_t> hugepage_sizes() {
    std::vector<uint64_t> sizes;
    for (uint64_t size = 16 * kKiB; size <= 16 * kGiB; size *= 2) {
        const std::string counter = counter_path(size, kWholeMachine, "nr_hugepages");
        if (access(counter.c_str(), F_OK) == 0) sizes.push_back(size);
    }
    return sizes;
}

config::Machine this_machine() {
    const std::vector<uint64_t> sizes = hugepage_sizes();
    config::Machine machine;
    for (const int node : nodes()) {
        machine.push_back({node, node_ram(node), node_has_cpus(node), sizes});
    }
    return machine;
}

uint64_t unclaimed_hugepages(uint64_t page_size, int node, uint64_t reserved_here) {
    const int64_t on_machine = count(page_size, kWholeMachine, "free_hugepages") -
                               count(page_size, kWholeMachine, "resv_hugepages");
    const int64_t on_node =
        count(page_size, node, "free_hugepages") - static_cast<int64_t>(reserved_here);
    return static_cast<uint64_t>(std::max<int64_t>(std::min(on_machine, on_node), 0));
}

KernelPools::KernelPools(std::string path) : path_(std::move(path)) {
    const auto text = read_file(path_);
    if (!text && is_out_of_resources(text.error().code)) loaded_ = text.error();
    if (!text) return;
    std::istringstream words(*text);
    std::string format;
    std::string boot;
    words >> format >> boot;
    if (format != kFormat) {
        log::warning(
            "{} is damaged or of a newer format, so hugepages that an earlier pinmemd "
            "added will not be given back",
            path_);
        return;
    }
    Key key;
    Entry entry;
    while (boot == boot_id() && words >> key.first >> key.second >> entry.added >> entry.before) {
        entries_[key] = entry;
    }
    account_for_changes();
}

// Accounts for a change by what the kernel really did, which may be less than it was asked.
void KernelPools::account_for_changes() {
    for (auto& [key, entry] : entries_) {
        if (entry.before < 0) continue;
        const auto now = persistent(key.first, key.second);
        if (!now) continue;
        entry.added += *now - entry.before;
        entry.before = -1;
    }
}

Status KernelPools::save() const {
    std::string lines;
    for (const auto& [key, entry] : entries_) {
        if (entry.added == 0 && entry.before < 0) continue;
        lines += concat(key.first, " ", key.second, " ", entry.added, " ", entry.before, "\n");
    }
    if (!lines.empty())
        return replace_file(path_, concat(kFormat, " ", boot_id(), "\n", lines), 0600);
    if (unlink(path_.c_str()) < 0 && errno != ENOENT) {
        return system_error(errno, "cannot remove ", path_);
    }
    return {};
}

Status KernelPools::change(uint64_t page_size, int node, int64_t pages) {
    const std::string counter = counter_path(page_size, node, "nr_hugepages");
    if (access(counter.c_str(), W_OK) < 0) return system_error(errno, "cannot write ", counter);
    const Fd lock = lock_counter(page_size);
    account_for_changes();
    for (const int each : nodes()) {
        const auto now = persistent(page_size, each);
        if (!now) return now.error();
        entries_[{page_size, each}].before = *now;
    }
    // Growing without a record would be for ever. Giving back is safe without one.
    Status status = save();
    if (status || pages < 0) status = write_change(page_size, node, pages);
    account_for_changes();
    const Status saved = save();
    return status ? saved : status;
}

// Grows by `fresh` pages, and by the node's surplus: while there is any, each page that the pool
// frees leaves the kernel's pool, whoever's the surplus is.
Status KernelPools::grow(const Key& key, int64_t fresh) {
    const int64_t pages = std::max<int64_t>(fresh, 0) + surplus(key.first, key.second);
    return pages > 0 ? change(key.first, key.second, pages) : Status{};
}

// Somebody else may have lowered the count, and so taken back pages that were added.
Result<int64_t> KernelPools::recount(const Key& key) {
    auto there = persistent(key.first, key.second);
    if (there) entries_[key].added = std::min(entries_[key].added, *there);
    return there;
}

Status KernelPools::take(uint64_t page_size, int node, uint64_t pages, uint64_t lacking) {
    const std::lock_guard lock(mutex_);
    const Key key{page_size, node};
    Entry& entry = entries_[key];
    entry.pooled += static_cast<int64_t>(pages);
    if (const auto there = recount(key); !there) return there.error();
    return grow(key, std::min(static_cast<int64_t>(lacking), entry.pooled - entry.added));
}

void KernelPools::restore(uint64_t page_size, int node) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    const Key key{page_size, node};
    Entry& entry = entries_[key];
    const auto now = std::chrono::steady_clock::now();
    const auto there = recount(key);
    if (!there || now < entry.next_restore) return;
    const Status status = grow(key, entry.pooled - *there - surplus(page_size, node));
    if (!status) log::debug("cannot grow the kernel's pool: {}", status.error().message);
    const auto after = persistent(page_size, node);
    if (!status || !after || *after < entry.pooled)
        entry.next_restore = now + std::chrono::seconds(30);
}

Status KernelPools::give_back(const Key& key, int64_t pages, bool only_free) {
    // The kernel may have taken another node's pages from this one: mind the sum too.
    int64_t added_in_all = 0;
    for (const auto& [other, entry] : entries_) {
        if (other.first == key.first) added_in_all += entry.added;
    }
    pages = std::min({pages, entries_[key].added, added_in_all});
    if (pages > 0 && only_free) {
        pages =
            std::min(pages, static_cast<int64_t>(unclaimed_hugepages(key.first, key.second, 0)));
    }
    return pages > 0 ? change(key.first, key.second, -pages) : Status{};
}

void KernelPools::release(uint64_t page_size, int node, uint64_t pages) {
    const std::lock_guard lock(mutex_);
    entries_[{page_size, node}].pooled -= static_cast<int64_t>(pages);
    report(give_back({page_size, node}, static_cast<int64_t>(pages), true));
}

bool KernelPools::trim() {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, entry] : entries_) {
        report(give_back(key, entry.added - entry.pooled, true));
    }
    return std::ranges::any_of(entries_,
                               [](const auto& e) { return e.second.added > e.second.pooled; });
}

Status KernelPools::release_all() {
    if (!loaded_) return loaded_;
    const std::lock_guard lock(mutex_);
    Status result;
    for (const auto& [key, entry] : entries_) {
        if (Status status = give_back(key, entry.added, false); !status) result = status;
    }
    return result;
}

bool KernelPools::covers(uint64_t page_size, int node) const {
    const std::lock_guard lock(mutex_);
    const auto entry = entries_.find({page_size, node});
    return entry != entries_.end() && entry->second.added >= entry->second.pooled;
}

}  // namespace pinmem::memory
