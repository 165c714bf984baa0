// What the kit's steps are made of. A step returns its figures, throws Skip, or throws its failure.
//
// The kit's own process never starts CUDA. It runs the daemons, and leaves the driver to workers,
// so that a driver that hangs or crashes costs one step, and the machine is still put back.
#pragma once

#include <csignal>
#include <nlohmann/json.hpp>
#include <pinmem/slice.hpp>

#include "tests/support/daemon.hpp"

namespace pinmem::kit {

using Json = nlohmann::ordered_json;
using Clock = std::chrono::steady_clock;
using test::Link;
using test::must;

struct Skip : std::runtime_error {
    using std::runtime_error::runtime_error;
};

template <typename... Parts>
void expect(bool condition, const Parts&... parts) {
    if (!condition) test::give_up(parts...);
}

// Set by SIGINT, SIGTERM and SIGHUP.
inline volatile std::sig_atomic_t interrupted = 0;

struct Machine {
    std::string gpu;  // device 0's name, or empty
    std::string why_no_gpu;
    int driver_version = 0;
    int node = 0;          // the NUMA node that the kit works on: the GPU's
    uint64_t spare = 0;    // the largest pool that leaves as much again for its rivals
    uint64_t largest = 0;  // the largest slice to try
};

struct Context {
    const Machine& machine;
    Clock::time_point deadline;

    bool has_gpu() const { return !machine.gpu.empty(); }
    void need_gpu() const;
    void need_memory(uint64_t slice_bytes, uint64_t pool_bytes) const;
    // Throws at the deadline, or after a signal.
    void wait_until(const std::function<bool()>& condition, std::string_view awaited) const;
};

struct Step {
    std::string name;
    std::string title;
    std::function<Json(const Context&)> run;
    int patience = 1;  // how many times a plain check's time it may take
};

std::vector<Step> checks();
std::vector<Step> preload_steps();
Step model_step();
std::vector<Step> races();

// An entry for the "targets" of a step's figures.
Json target(const std::string& name, double value, double least);

// The exit status of a program that cannot run on this machine. Its last line says why.
inline constexpr int kCannotRun = 77;

// In a rehearsal, a runtime that works on the test driver. Otherwise empty.
std::string stand_in();
// The times of a rehearsal say nothing, so it need not take long.
inline constexpr uint64_t kRehearsed = 64 * kMiB;

// Throws Skip if the kit was not packed, and so has no scripts.
std::vector<std::string> python_command(const std::string& script, const std::string& argument);
test::Output run_to_end(const Context& context, const std::vector<std::string>& command,
                        const std::vector<std::string>& env);
void skip_if_it_cannot_run(const test::Output& output);

// A child process. What its body returns or throws comes out of `finish`.
class Worker {
public:
    using Body = std::function<Json(Link& parent)>;
    Worker(const Context& context, const Body& body);

    Json finish();
    // Talks to the body. If that has ended, this throws what it threw.
    void talk(const std::function<void(Link& worker)>& talk);
    void meet() { talk(&Link::meet); }
    void kill() { child_.kill(); }

private:
    const Context& context_;
    Fd outcome_;
    test::Child child_;
};

// Runs `body` in a worker, to its end.
Json in_worker(const Context& context, const std::function<Json()>& body);

// A private daemon with one full pool on the kit's node. `settings` are further lines for the pool.
// If they name a backing that this machine does not have, it throws Skip.
class PoolDaemon : public test::Daemon {
public:
    PoolDaemon(const Context& context, uint64_t bytes, const std::string& settings = "");

    Client client() const;
    void set_cuda(std::string_view mode);
    // How often the whole pool has become registered by the daemon's helper.
    size_t registrations() const;
    // Until the pool is full and, if the daemon has a GPU, registered more than `earlier` times.
    void wait_until_warm(size_t earlier = 0) const;
    bool registers_stock() const;

private:
    std::string config_text(std::string_view cuda) const;

    const Context& context_;
    uint64_t bytes_;
    std::string settings_;
};

}  // namespace pinmem::kit
