// Counting a process's pinned bytes against its quotas, with few charges and few round trips.
//
// A large block has a charge of its own, so that freeing it refunds it exactly. Small ones share
// steps, which are charged ahead. The step, and with it "small", doubles with every 32 charges
// that the process holds, so no number of blocks can use up its user's extents.
#pragma once

#include <mutex>
#include <vector>

#include "libclient/preload/service.hpp"

namespace pinmem::preload {

class Charges;

// What one block has been charged. Destroying it is the refund.
class Claim {
public:
    explicit Claim(Charges& charges) : charges_(charges) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    // Each adds bytes, and fails as Service::charge does.
    Status add(uint64_t bytes);
    Status add_shared(uint64_t bytes, const pinmem_charge_options& range);
    // Only if that needs no round trip.
    bool add_from_steps(uint64_t bytes);

private:
    // From the steps, which have that much to spare. Needs the mutex.
    void draw(uint64_t bytes);

    Charges& charges_;
    uint64_t from_steps_ = 0;
    Charge own_;
    std::vector<Charge> shared_;
};

class Charges {
public:
    explicit Charges(Service& service) : service_(service) {}

private:
    friend Claim;

    struct Step {
        uint64_t bytes;
        Charge charge;
    };

    // These need the mutex.
    uint64_t step_size() const;
    void drop_idle_steps();

    Service& service_;
    std::atomic<size_t> shared_count_ = 0;
    std::mutex mutex_;
    std::vector<Step> steps_;
    size_t own_count_ = 0;
    uint64_t used_ = 0;   // of the steps
    uint64_t spare_ = 0;  // the rest of them
};

}  // namespace pinmem::preload
