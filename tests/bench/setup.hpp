// The choices of one run, which the peers' programs share, and where its processes run.
#pragma once

#include <sched.h>

#include <string>
#include <vector>

#include "tests/support/harness.hpp"
#include "tools/pinmemctl/bench/race.hpp"

namespace pinmem::bench {

using test::must;
using test::must_call;

struct Setup {
    bool quick = false;
    std::string cpus = "apart";   // or "together" or "free"; see Placement
    std::vector<uint64_t> sizes;  // rising
    uint64_t pool = 0;            // for the hand-out; 0: a GiB more than the largest size

    template <typename T>
    T pick(T in_full, T in_quick) const {
        return quick ? in_quick : in_full;
    }
    uint64_t largest() const { return sizes.back(); }

    // For a contender that races alone, and is too slow or too fast for noise to matter.
    Plan solo_plan(uint64_t bytes) const;
    // For contenders that are within a small factor of each other.
    Plan close_plan() const;
};

// Waking a process on another CPU costs far more than on one's own, and the scheduler's choice
// sticks for a while. So while this lives, the calling thread stays on one CPU, and each server's
// main thread on a second ("apart") or the same ("together"). Other threads stay free.
class Placement {
public:
    // Children inherit it, so start them first.
    explicit Placement(const std::string& cpus, const std::vector<pid_t>& servers = {});
    Placement(const Placement&) = delete;
    Placement& operator=(const Placement&) = delete;
    ~Placement();

    void add_server(pid_t pid) const;

private:
    cpu_set_t before_{};
    int server_cpu_ = -1;
};

}  // namespace pinmem::bench
