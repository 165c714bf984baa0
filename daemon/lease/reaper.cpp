#include "daemon/lease/reaper.hpp"
#include "daemon/base/process.hpp"

#include <poll.h>
#include <sys/inotify.h>

#include <cerrno>
#include <cstring>

namespace pinmem::lease {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// A new lease gets its inotify watch this much later, when its client has done mapping.
constexpr milliseconds kWatchAfter{2};
constexpr microseconds kFirstRetry{250};
constexpr unsigned kRetries = 12;
constexpr milliseconds kSweepEvery{1000};
constexpr unsigned kSweptAtOnce = 256;

}  // namespace

Reaper::Reaper(Reactor& reactor, LeaseTable& leases, pool::ExtentTable& extents, Lane& reading)
    : reactor_(reactor),
      leases_(leases),
      extents_(extents),
      reading_(reading),
      inotify_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)),
      retry_(reactor, [this] { probe_suspects(); }),
      sweep_(reactor, [this] { sweep(); }),
      check_(reactor, [this] { check_detached(); }) {
    if (!inotify_) {
        log::warning("no inotify ({}), so memory of clients that exit comes back seconds late",
                     errno_text(errno));
        return;
    }
    inotify_watch_ = reactor.watch(inotify_.get(), POLLIN, [this](uint32_t) { read_events(); });
}

Reaper::~Reaper() {
    reactor_.unwatch(inotify_watch_);
}

void Reaper::begin_delivery(core::LeaseId id, memory::Holder holder) {
    Watch& state = watches_[id];
    ++state.deliveries;
    state.creator_pending |= holder == memory::kCreator;
    leases_.note_use(id, true);  // a delivery that failed just now may have left it idle
}

void Reaper::end_delivery(core::LeaseId id, memory::Holder holder, bool complete) {
    const auto it = watches_.find(id);
    if (it == watches_.end()) return;
    --it->second.deliveries;
    if (holder == memory::kCreator) it->second.creator_pending = false;
    if (complete) return suspect(id, kWatchAfter);
    if (holder == memory::kCreator) extents_.close_descriptions(leases_.find(id)->pieces);
    examine(id);
}

int Reaper::first_fd(const core::Lease& lease) const {
    return extents_.file(lease.pieces.front().extent).extent->fd();
}

bool Reaper::is_in_use(const core::Lease& lease) const {
    const auto state = watches_.find(lease.id);
    return (state != watches_.end() && state->second.deliveries > 0) || lease.detached ||
           leases_.is_mapped(lease);
}

bool Reaper::creator_holds(const core::Lease& lease) const {
    const auto state = watches_.find(lease.id);
    return (state != watches_.end() && state->second.creator_pending) ||
           memory::is_held_by(first_fd(lease), memory::kCreator);
}

bool Reaper::probe(core::LeaseId id) {
    const core::Lease* lease = leases_.find(id);
    if (lease == nullptr) return true;
    if (lease->detached) {
        if (detached_.insert(id).second) check_detached_soon();
        return false;
    }
    const auto& naming = lease->naming;
    if (naming && naming->evictable && naming->published)
        freed_ |= leases_.note_use(id, is_in_use(*lease));
    if (naming && naming->kept()) return false;
    if (naming && naming->linked && !naming->published &&
        (!creator_holds(*lease) || !process_exists(lease->owner->identity.pid))) {
        leases_.unlink(id);  // its creator has gone, and nobody else can publish it
    }
    if (is_in_use(*lease)) return false;
    end(id);
    return true;
}

// Returns whether the watch is new.
bool Reaper::watch(const core::Lease& lease) {
    Watch& state = watches_[lease.id];
    if (!inotify_ || state.descriptor >= 0 || lease.detached) return false;
    const std::string path = memory::proc_path(first_fd(lease));
    state.descriptor = inotify_add_watch(inotify_.get(), path.c_str(), IN_CLOSE);
    if (state.descriptor < 0) return false;
    watched_[state.descriptor] = lease.id;
    return true;
}

void Reaper::suspect(core::LeaseId id, Clock::duration delay) {
    const Clock::time_point now = Clock::now();
    suspects_[id] = {now + delay};
    retry_.no_later_than(now + delay);
    sweep_.no_later_than(now + kSweepEvery);
}

bool Reaper::examine(core::LeaseId id) {
    if (probe(id)) return true;
    suspect(id, kFirstRetry);
    return false;
}

void Reaper::examine(core::LeaseId id, std::function<void(bool)> done) {
    const bool ended = examine(id);
    if (ended || !detached_.contains(id)) return done(ended);
    after_check_.emplace_back(
        [this, id, done = std::move(done)] { done(!detached_.contains(id)); });
    check_.start({});
}

void Reaper::examine_all() {
    const auto& leases = leases_.all();
    for (auto it = leases.begin(); it != leases.end();) examine((it++)->first);
}

void Reaper::probe_suspects() {
    const Clock::time_point now = Clock::now();
    for (auto& [id, suspicion] : std::exchange(suspects_, {})) {
        if (suspicion.due <= now) {
            if (probe(id)) continue;
            // A close from before the new watch sent no event, so ask once more.
            if (watch(*leases_.find(id))) {
                probe(id);
                continue;
            }
            if (++suspicion.probes == kRetries) continue;
            suspicion.due = now + kFirstRetry * (1U << suspicion.probes);
        }
        suspects_.emplace_hint(suspects_.end(), id, suspicion);
        retry_.no_later_than(suspicion.due);
    }
}

void Reaper::read_events() {
    alignas(inotify_event) std::array<char, 4096> buffer{};
    std::set<core::LeaseId> closed;
    // Bounded, because holders can make events as fast as we read them.
    for (int reads = 0; reads < 64 && inotify_; ++reads) {
        const ssize_t count = read(inotify_.get(), buffer.data(), buffer.size());
        inotify_event event{};
        for (ssize_t at = 0; at < count; at += static_cast<ssize_t>(sizeof(event) + event.len)) {
            std::memcpy(&event, &buffer.at(static_cast<size_t>(at)), sizeof(event));
            if (const auto it = watched_.find(event.wd); it != watched_.end())
                closed.insert(it->second);
            if ((event.mask & IN_Q_OVERFLOW) == 0) continue;
            for (const auto& [descriptor, id] : watched_) closed.insert(id);
        }
        if (count < static_cast<ssize_t>(buffer.size())) break;
    }
    for (const core::LeaseId id : closed) examine(id);
}

bool Reaper::catch_up() {
    freed_ = false;
    read_events();
    for (const auto& [id, suspicion] : std::map(suspects_)) probe(id);
    return freed_;
}

bool Reaper::evict() {
    bool any = false;
    while (const auto id = leases_.evict()) {
        examine(*id);
        any = true;
    }
    return any;
}

void Reaper::sweep() {
    const auto& leases = leases_.all();
    for (unsigned count = 0; count < kSweptAtOnce; ++count) {
        const auto next = leases.upper_bound(swept_to_);
        swept_to_ = next == leases.end() ? 0 : next->first;
        if (swept_to_ == 0) break;
        probe(swept_to_);
    }
    if (!leases.empty()) sweep_.start(kSweepEvery);
}

void Reaper::check_detached_soon() {
    if (!detached_.empty()) check_.no_later_than(Clock::now() + milliseconds(20));
}

void Reaper::check_detached() {
    if (checking_) return;
    checking_ = true;
    reading_.run(memory::locked_files,
                 [this, waiting = std::exchange(after_check_, {})](const auto& locked) {
                     checking_ = false;
                     for (const core::LeaseId id : std::set(detached_)) {
                         const core::Lease& lease = *leases_.find(id);
                         const auto is_locked = [&](const core::Piece& piece) {
                             return locked->contains(extents_.file(piece.extent).id());
                         };
                         // Where /proc/locks cannot be read, the lease lasts as long as its
                         // process.
                         const bool held =
                             locked ? std::ranges::any_of(lease.pieces, is_locked)
                                    : lease.owner && process_exists(lease.owner->identity.pid);
                         if (!held && !leases_.is_mapped(lease)) end(id);
                     }
                     for (const auto& done : waiting) done();
                     if (!after_check_.empty()) {
                         check_.start({});
                     } else if (!detached_.empty()) {
                         check_.no_later_than(Clock::now() + kSweepEvery);
                     }
                 });
}

void Reaper::revoke(core::LeaseId id, Done done) {
    forget(id);
    leases_.revoke(id, std::move(done));
}

void Reaper::drop_names(const std::function<bool(const core::Lease&)>& matches) {
    std::vector<core::LeaseId> ids;
    for (const auto& [id, lease] : leases_.all()) {
        if (lease.naming && lease.naming->linked && matches(lease)) ids.push_back(id);
    }
    for (const core::LeaseId id : ids) {
        leases_.unlink(id);
        examine(id);
    }
}

void Reaper::end(core::LeaseId id) {
    forget(id);
    leases_.end(id);
    freed_ = true;
}

void Reaper::forget(core::LeaseId id) {
    if (const auto state = watches_.extract(id); state && state.mapped().descriptor >= 0) {
        inotify_rm_watch(inotify_.get(), state.mapped().descriptor);
        watched_.erase(state.mapped().descriptor);
    }
    suspects_.erase(id);
    detached_.erase(id);
}

}  // namespace pinmem::lease
