// The real daemon/core on a simulated machine of 8 nodes and 2 TiB, kept about 60% full.
//
// Requests arrive at random, with sizes spread evenly over the logarithm of a range, each
// preferring a random node. Each lease lives for a random time. Four workers on each node zero at
// 115 ms per GiB, the slow end of what `fill` measures. The clock is simulated, so the figures do
// not depend on the machine.
#include <cmath>
#include <random>

#include "daemon/state/fd_store.hpp"
#include "tests/bench/outside.hpp"
#include "tests/support/books_driver.hpp"

namespace pinmem::bench {
namespace {

using Seconds = std::chrono::duration<double>;
using Job = test::BooksDriver::Job;

constexpr int kNodes = 8;
constexpr uint64_t kTotal = 2 * kTiB;
constexpr double kFullness = 0.6;
constexpr Seconds kZeroingPerGiB{0.115};
constexpr Seconds kReturn{0.0002};
constexpr Seconds kIdleAfter{0.02};

struct Workload {
    std::string name;
    uint64_t largest = 0;
    double requests_per_second = 0;
    bool judged = true;  // otherwise it shows where the targets stop holding
};

class Simulation {
public:
    explicit Simulation(Workload workload) : workload_(std::move(workload)) {
        driver_.builds_at_once = 4;
        // One user stands for all of them here.
        driver_.accounts.configure({.limits = {.extents = kUnlimited}});
        for (int node = 0; node < kNodes; ++node) driver_.add_pool(kTotal / kNodes, node);
        driver_.run();
    }

    void run(uint64_t requests) {
        requests_ = requests;
        after({}, [this] { arrive(); });
        while (driver_.last_request < requests_) {
            const auto event = events_.extract(events_.begin());
            driver_.now = event.key();
            event.mapped()();
            step();
        }
    }

    void report() const {
        const auto measured = static_cast<double>(measured_);
        const std::string prefix = workload_.name + ": ";
        const double prompt = 100 * static_cast<double>(prompt_) / measured;
        if (!workload_.judged) return report_figure(prefix + "served without a wait", prompt, "%");
        report_figure(prefix + "mean fullness", 100 * fullness_ / measured, "%");
        report_figure(prefix + "mean leases", leases_ / measured, "leases");
        report_figure(prefix + "grants that trim", 100 * static_cast<double>(trims_) / measured,
                      "%");
        report_target(prefix + "most extents, against the fd store's budget",
                      static_cast<double>(most_extents_), "<=", state::kMostSlots);
        report_target(prefix + "requests served without a wait, %", prompt, ">=", 99);
    }

private:
    void after(Seconds delay, std::function<void()> what) {
        events_.emplace(driver_.now + std::chrono::duration_cast<core::Time::duration>(delay),
                        std::move(what));
    }

    Seconds random_time(double mean) {
        return Seconds(std::exponential_distribution(1 / mean)(random_));
    }

    double size_ratio() const { return static_cast<double>(workload_.largest) / (2 * kMiB); }

    void arrive() {
        const double pages = std::pow(size_ratio(), std::uniform_real_distribution()(random_));
        core::Request request = driver_.request(owner_, static_cast<uint64_t>(pages) * 2 * kMiB);
        request.placement.node = static_cast<int>(random_() % kNodes);
        driver_.books.submit(std::move(request));
        touch();
        after(random_time(1 / workload_.requests_per_second), [this] { arrive(); });
    }

    void touch() {
        last_activity_ = driver_.now;
        after(kIdleAfter * 1.01, [] {});
    }

    void granted(const core::Lease& lease) {
        // Little's law gives the lifetime that keeps the machine as full as it should be.
        const double mean_size = 2 * kMiB * (size_ratio() - 1) / std::log(size_ratio());
        const double lifetime = kFullness * kTotal / (mean_size * workload_.requests_per_second);
        leased_extents_ += lease.pieces.size();
        after(random_time(lifetime), [this, id = lease.id, extents = lease.pieces.size()] {
            driver_.end(id);
            leased_extents_ -= extents;
            touch();
        });
    }

    void step() {
        for (const core::Outcome& outcome :
             driver_.step(driver_.now - last_activity_ >= kIdleAfter)) {
            const core::Lease* lease = driver_.books.leases().find(outcome.lease);
            if (lease != nullptr) granted(*lease);
            measure(outcome, lease);
        }
        for (const Job& job : std::exchange(driver_.jobs, {})) {
            const Seconds zeroing = kZeroingPerGiB * static_cast<double>(job.bytes) / kGiB;
            after(job.kind == Job::Kind::kBuild ? zeroing : kReturn,
                  [this, job] { driver_.finish(job); });
        }
    }

    void measure(const core::Outcome& outcome, const core::Lease* lease) {
        uint64_t extents = leased_extents_;
        uint64_t leased = 0;
        for (const core::Pool& pool : driver_.pools.all()) {
            extents += pool.stock_extents() + driver_.builds_at_once;
            leased += pool.leased();
        }
        most_extents_ = std::max(most_extents_, extents);
        // The first quarter fills the machine.
        if (driver_.last_request < requests_ / 4) return;
        ++measured_;
        fullness_ += static_cast<double>(leased) / kTotal;
        leases_ += static_cast<double>(driver_.books.leases().all().size());
        if (lease != nullptr && !outcome.request.waited) ++prompt_;
        if (lease != nullptr && lease->pieces.back().trimmed > 0) ++trims_;
    }

    Workload workload_;
    test::BooksDriver driver_;
    std::shared_ptr<const core::Owner> owner_ = driver_.owner(1);
    std::mt19937_64 random_{1};
    std::multimap<core::Time, std::function<void()>> events_;
    core::Time last_activity_;
    uint64_t requests_ = 0;
    uint64_t leased_extents_ = 0;

    uint64_t measured_ = 0;
    uint64_t prompt_ = 0;
    uint64_t trims_ = 0;
    uint64_t most_extents_ = 0;
    double fullness_ = 0;
    double leases_ = 0;
};

}  // namespace
}  // namespace pinmem::bench

int main(int argc, char** argv) {
    using namespace pinmem;
    const bool quick = argc > 1 && std::string_view(argv[1]) == "--quick";
    for (const bench::Workload& workload :
         {bench::Workload{"2 MiB to 64 GiB", 64 * kGiB, 10},
          bench::Workload{"2 MiB to 2 GiB", 2 * kGiB, 200},
          bench::Workload{"2 MiB to 64 GiB, twice as often", 64 * kGiB, 20, false}}) {
        bench::Simulation simulation(workload);
        simulation.run(quick ? 40'000 : 400'000);
        simulation.report();
    }
}
