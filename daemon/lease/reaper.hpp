// Ends leases, when the kernel says that nobody holds them.
//
// A release message, inotify's close event and the clock are only reasons to ask. The answer can
// come a little after the event, so a suspect is asked about again with back-off, and a slow sweep
// catches what had no event at all.
#pragma once

#include <set>

#include "daemon/lease/lease_table.hpp"

namespace pinmem::lease {

class Reaper {
public:
    // /proc/locks is read on `reading`.
    Reaper(Reactor& reactor, LeaseTable& leases, pool::ExtentTable& extents, Lane& reading);
    Reaper(const Reaper&) = delete;
    Reaper& operator=(const Reaper&) = delete;
    ~Reaper();

    // A lease is not asked about while it is being sent, since nobody holds it yet.
    void begin_delivery(core::LeaseId id, memory::Holder holder);
    void end_delivery(core::LeaseId id, memory::Holder holder, bool complete);

    // Whether somebody maps it, or is being sent it.
    bool is_in_use(const core::Lease& lease) const;
    // Asks now, and again later if it is still held. Returns whether it has ended.
    bool examine(core::LeaseId id);
    // The same, but `done` may come later: a detached lease takes a worker to ask about.
    void examine(core::LeaseId id, std::function<void(bool ended)> done);
    void examine_all();
    // Acts on every event so far. Returns whether that ended a lease, or left an evictable one
    // idle.
    bool catch_up();
    // Ends the idle evictable slices that are in the way. Returns whether there were any.
    bool evict();
    // A client has gone, and may have held a detached lease, which gets no events.
    void check_detached_soon();
    // Ends a lease whoever holds it. `done` runs once its pages are gone.
    void revoke(core::LeaseId id, Done done);
    // Takes the names off the matching leases, and leaves those to whoever maps them.
    void drop_names(const std::function<bool(const core::Lease&)>& matches);

private:
    struct Watch {
        int descriptor = -1;
        unsigned deliveries = 0;
        bool creator_pending = false;
    };
    struct Suspicion {
        Clock::time_point due;
        unsigned probes = 0;
    };

    // Ends the lease if nobody holds it. Returns whether it has ended.
    bool probe(core::LeaseId id);
    bool creator_holds(const core::Lease& lease) const;
    bool watch(const core::Lease& lease);
    void end(core::LeaseId id);
    void forget(core::LeaseId id);
    void suspect(core::LeaseId id, Clock::duration delay);
    void read_events();
    void probe_suspects();
    void sweep();
    void check_detached();
    int first_fd(const core::Lease& lease) const;

    Reactor& reactor_;
    LeaseTable& leases_;
    pool::ExtentTable& extents_;
    Lane& reading_;
    Fd inotify_;
    Reactor::Id inotify_watch_ = 0;
    std::unordered_map<core::LeaseId, Watch> watches_;
    std::unordered_map<int, core::LeaseId> watched_;
    std::map<core::LeaseId, Suspicion> suspects_;
    Timer retry_;
    Timer sweep_;
    core::LeaseId swept_to_ = 0;
    bool freed_ = false;  // since `catch_up` began

    std::set<core::LeaseId> detached_;
    std::vector<std::function<void()>> after_check_;
    bool checking_ = false;
    Timer check_;
};

}  // namespace pinmem::lease
