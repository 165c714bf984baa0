// One user's hand-outs while another does its worst: it churns, or has thousands of requests
// waiting.
#include <algorithm>
#include <random>

#include "tests/bench/sections.hpp"

namespace pinmem::bench {
namespace {

constexpr uint64_t kSharedPool = 256 * kMiB;
constexpr uint64_t kChurned = 8 * kMiB;
constexpr uint64_t kAsked = 16 * kMiB;
constexpr unsigned kWaiters = 4000;
constexpr const char* kSmallQuota = "[quota.user]\nnobody = '8M'\n";

void need_second_user() {
    if (!test::is_root()) throw Skip("it needs root, to act as two users");
}

void cycle(const Session& session, uint64_t bytes) {
    must(library_status(pinmem_release(must(session.acquire(bytes)))));
}

// The microseconds that a lone user's cycle takes once it has had all that the stock can give.
double time_lone_churn(const Service& service, int cycles) {
    test::Child churner(test::kNobody, [&](test::Link& parent) {
        const Session session = must(Session::open(service.daemon.socket()));
        for (uint64_t bytes = 0; bytes < 2 * kSharedPool; bytes += kChurned)
            cycle(session, kChurned);
        const Stopwatch watch;
        for (int count = 0; count < cycles; ++count) cycle(session, kChurned);
        parent.send(concat(static_cast<int64_t>(watch.us())));
    });
    const auto total = static_cast<double>(churner.receive_number());
    must(service.session.wait_until_warm());
    return total / cycles;
}

void compare_lone_churn(const Run& run) {
    const Service paced({.bytes = kSharedPool, .more = kSmallQuota});
    const Service unpaced({.bytes = kSharedPool});
    std::vector<double> with;
    std::vector<double> without;
    for (int round = 0; round < run.setup.pick(9, 2); ++round) {
        with.push_back(time_lone_churn(paced, 300));
        without.push_back(time_lone_churn(unpaced, 300));
    }
    const double base = run.results.figure("a lone user's 8 MiB cycle, no quota", without, "us");
    // Equal is 1, which noise alone would miss every other time.
    run.results.at_most(
        "a lone user's cycle under an 8 MiB quota, times that without",
        run.results.figure("a lone user's 8 MiB cycle, 8 MiB quota", with, "us") / base, 1.05);
}

// Nobody holds 8 MiB, and then has `make(i)` waiting for each i.
template <typename Make>
void race_past_waiters(const Run& run, const std::string& what, const std::string& more,
                       Make make) {
    const PoolOptions options{.bytes = kSharedPool, .more = more};
    const Service empty(options);
    const Service crowded(options);
    test::Child other(test::kNobody, [&](test::Link& parent) {
        test::RawClient client = crowded.daemon.connect();
        const test::RawSlice held = must(client.acquire({.bytes = kChurned}));
        for (unsigned i = 0; i < kWaiters; ++i) client.send(make(i));
        client.stats();  // which throws if a request was answered first
        parent.meet_and_stay();
    });
    other.meet();
    // For as long as they may hold others up, those that wait for space leave nothing to hand out.
    must(crowded.daemon.connect().acquire({.bytes = kAsked, .timeout_ms = 20'000}));

    HandOut alone("alone", empty.session);
    HandOut past("past", crowded.session);
    const Placement placement(run.setup.cpus, {empty.daemon.pid(), crowded.daemon.pid()});
    const auto timings = must(race({&alone, &past}, kAsked, run.setup.close_plan(), nullptr));
    for (const Timing& timing : timings) {
        if (timing.resident.count == 0) test::give_up(timing.skipped);
    }
    const std::string name = concat("16 MiB past ", kWaiters, " requests that wait ", what);
    const double base = run.results.figure("16 MiB with no waiter", timings[0].resident, "us");
    run.results.at_most(name + ", times that with none",
                        run.results.figure(name, timings[1].resident, "us") / base, 1.2);
}

}  // namespace

void measure_neighbour(const Run& run) {
    need_second_user();
    compare_lone_churn(run);

    const Service service({.bytes = kSharedPool, .more = kSmallQuota});
    std::minstd_rand random(1);
    std::vector<double> quiet;
    std::vector<double> beside;
    std::vector<double> ready;
    const auto sample = [&](std::vector<double>& times) {
        for (int count = 0; count < run.setup.pick(40, 15); ++count) {
            sleep_us(std::uniform_real_distribution(25'000.0, 35'000.0)(random));
            const uint64_t stock = must(service.session.stats()).ready_bytes;
            if (&times == &beside)
                ready.push_back(100.0 * static_cast<double>(stock) / kSharedPool);
            sleep_us(2000);
            const Stopwatch watch;
            pinmem_slice* slice = must(service.session.acquire(kAsked));
            times.push_back(watch.us());
            must(library_status(pinmem_release(slice)));
        }
    };
    for (int round = 0; round < run.setup.pick(5, 2); ++round) {
        test::Child churner(test::kNobody, [&](test::Link& parent) {
            const Session session = must(Session::open(service.daemon.socket()));
            for (parent.meet();;) cycle(session, kChurned);
        });
        const Placement placement(run.setup.cpus, {service.daemon.pid()});
        must(service.session.wait_until_warm());
        sample(quiet);
        churner.meet();
        sample(beside);
    }
    const double base = run.results.figure("16 MiB, quiet", quiet, "us");
    run.results.at_most("16 MiB beside a user that churns, times its quiet median",
                        run.results.figure("16 MiB beside a user that churns", beside, "us") / base,
                        2);
    run.results.at_least("the least of the pool that was ready meanwhile, %",
                         std::ranges::min(ready), 75);
}

void measure_waiters(const Run& run) {
    need_second_user();
    using protocol::kWaitForever;
    race_past_waiters(run, "over their quota", kSmallQuota, [](unsigned i) {
        return protocol::Acquire{.bytes = 1 + i * kKiB, .timeout_ms = kWaitForever};
    });
    race_past_waiters(run, "for space", "", [](unsigned i) {
        return protocol::Acquire{.bytes = kSharedPool - i * kKiB, .timeout_ms = kWaitForever};
    });
    race_past_waiters(run, "for a name", "", [](unsigned i) {
        return protocol::Open{.name = concat("absent-", i), .timeout_ms = kWaitForever};
    });
}

}  // namespace pinmem::bench
