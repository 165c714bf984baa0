// Each watch is a one-shot poll request. All that fired are renewed in one submission before the
// next wait, which makes them level-triggered.
#include <liburing.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <unordered_map>
#include <utility>

#include "daemon/event/poller.hpp"

namespace pinmem::event {
namespace {

constexpr unsigned kSubmissionEntries = 256;
constexpr unsigned kCompletionEntries = 4096;
// The kernel that runs us may be newer than liburing's headers, which lack these names.
constexpr unsigned kEnterWithArgument = 1U << 3U;       // Linux 5.11
constexpr unsigned kSetupSingleIssuer = 1U << 12U;      // 6.0
constexpr unsigned kSetupDeferCompletions = 1U << 13U;  // 6.1
constexpr unsigned kFeatureNoIowait = 1U << 17U;        // 6.15
constexpr unsigned kEnterNoIowait = 1U << 7U;           // 6.15
// The kernel's io_uring_getevents_arg.
struct EnterArgument {
    std::array<uint64_t, 2> unused{};
    uint64_t timeout_address = 0;
};
// A request's tag is its watch's id over this many bits of serial. Removals have the tag 0.
constexpr unsigned kSerialBits = 16;

class UringPoller final : public Poller {
public:
    UringPoller() = default;
    UringPoller(const UringPoller&) = delete;
    UringPoller& operator=(const UringPoller&) = delete;
    ~UringPoller() override {
        if (!open_) return;
        // A ring is torn down in the background, and would keep the watched sockets open meanwhile.
        for (auto& [id, watch] : watches_) disarm(id, watch);
        io_uring_submit(&ring_);
        post_completions();
        io_uring_queue_exit(&ring_);
    }

    Status open() {
        // Deferred completions are the quickest, but they do not promptly wake a sleep on the fd.
        int error = set_up(kSetupSingleIssuer | kSetupDeferCompletions);
        const bool sleeps_on_fd = error == 0 && !can_sleep_in_ring_;
        if (sleeps_on_fd) io_uring_queue_exit(&ring_);
        if (sleeps_on_fd || error == EINVAL) error = set_up(0);
        if (error != 0) return system_error(error, "io_uring_setup failed");
        open_ = true;
        // A filter may allow making a ring and forbid using it.
        error = post_completions();
        if (error > 0 && error != EINTR) return system_error(error, "io_uring_enter failed");
        return {};
    }

    std::string_view name() const override { return "io_uring"; }

    bool set(uint64_t id, int fd, uint32_t events) override {
        Watch& watch = watches_[id];
        disarm(id, watch);
        watch.fd = fd;
        watch.events = events;
        to_arm_.push_back(id);
        return true;
    }

    void remove(uint64_t id, int /*fd*/) override {
        if (auto node = watches_.extract(id)) disarm(id, node.mapped());
    }

    void wait(Timeout timeout, std::vector<Event>& ready) override {
        arm();
        if (io_uring_sq_ready(&ring_) > 0) io_uring_submit(&ring_);
        if (io_uring_cq_ready(&ring_) == 0) {
            // What could not be submitted is tried again soon.
            sleep(io_uring_sq_ready(&ring_) > 0 ? std::chrono::milliseconds(1) : timeout);
        } else {
            // Or a client that is always ready would keep the others' completions from being
            // posted.
            post_completions();
        }
        unsigned head = 0;
        unsigned seen = 0;
        const io_uring_cqe* completion = nullptr;
        io_uring_for_each_cqe(&ring_, head, completion) {
            ++seen;
            collect(*completion, ready);
        }
        io_uring_cq_advance(&ring_, seen);
    }

private:
    struct Watch {
        int fd = -1;
        uint32_t events = 0;
        uint16_t serial = 0;
        bool armed = false;
    };

    static uint64_t tag(uint64_t id, const Watch& watch) {
        return id << kSerialBits | watch.serial;
    }

    int set_up(unsigned flags) {
        io_uring_params params{.cq_entries = kCompletionEntries,
                               .flags = flags | IORING_SETUP_CQSIZE};
        const int error = -io_uring_queue_init_params(kSubmissionEntries, &ring_, &params);
        can_sleep_in_ring_ = (params.features & kFeatureNoIowait) != 0;
        return error;
    }

    // Returns an errno, or 0. liburing has this only from 2.3 on.
    int post_completions() const {
        const auto result = syscall(SYS_io_uring_enter, ring_.ring_fd, 0, 0, IORING_ENTER_GETEVENTS,
                                    nullptr, size_t{0});
        return result < 0 ? errno : 0;
    }

    io_uring_sqe* next_entry() {
        io_uring_sqe* entry = nullptr;
        while ((entry = io_uring_get_sqe(&ring_)) == nullptr) io_uring_submit(&ring_);
        return entry;
    }

    void arm() {
        for (const uint64_t id : to_arm_) {
            const auto it = watches_.find(id);
            if (it == watches_.end() || it->second.armed) continue;
            Watch& watch = it->second;
            watch.armed = true;
            ++watch.serial;
            io_uring_sqe* entry = next_entry();
            io_uring_prep_poll_add(entry, watch.fd, watch.events);
            entry->user_data = tag(id, watch);
        }
        to_arm_.clear();
    }

    void disarm(uint64_t id, Watch& watch) {
        if (!std::exchange(watch.armed, false)) return;
        io_uring_sqe* entry = next_entry();
        io_uring_prep_poll_remove(entry, {});  // the tag's type differs between liburing's versions
        entry->addr = tag(id, watch);
        entry->user_data = 0;
    }

    // The kernel books a sleep in io_uring_enter as I/O wait, so that an idle daemon would show as
    // a whole CPU waiting for a disk. Where that cannot be turned off, sleep on the ring's fd.
    void sleep(Timeout timeout) {
        if (!can_sleep_in_ring_) {
            wait_readable(ring_.ring_fd, timeout);
            post_completions();
            return;
        }
        const int64_t nanoseconds = timeout ? timeout->count() : 0;
        const __kernel_timespec limit{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
        const EnterArgument argument{.timeout_address =
                                         timeout ? reinterpret_cast<uint64_t>(&limit) : 0};
        syscall(SYS_io_uring_enter, ring_.ring_fd, 0, 1,
                IORING_ENTER_GETEVENTS | kEnterWithArgument | kEnterNoIowait, &argument,
                sizeof(argument));
    }

    void collect(const io_uring_cqe& completion, std::vector<Event>& ready) {
        const uint64_t id = completion.user_data >> kSerialBits;
        const auto it = watches_.find(id);
        if (it == watches_.end() || !it->second.armed ||
            tag(id, it->second) != completion.user_data) {
            return;
        }
        it->second.armed = false;
        to_arm_.push_back(id);
        if (completion.res > 0) ready.push_back({id, static_cast<uint32_t>(completion.res)});
        if (completion.res == -EBADF) ready.push_back({id, POLLERR});
    }

    io_uring ring_{};
    bool open_ = false;
    bool can_sleep_in_ring_ = false;
    std::unordered_map<uint64_t, Watch> watches_;
    std::vector<uint64_t> to_arm_;
};

}  // namespace

Result<std::unique_ptr<Poller>> make_uring_poller() {
    auto poller = std::make_unique<UringPoller>();
    if (const Status status = poller->open(); !status) return status.error();
    return std::unique_ptr<Poller>(std::move(poller));
}

}  // namespace pinmem::event
