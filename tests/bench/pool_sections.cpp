// The daemon's own work: filling a pool, refilling it, and doing nothing.
#include <ctime>
#include <future>

#include "tests/bench/hugepages.hpp"
#include "tests/bench/sections.hpp"

namespace pinmem::bench {
namespace {

double gib_per_second(uint64_t bytes, const Stopwatch& watch) {
    return static_cast<double>(bytes) / kGiB / watch.seconds();
}

// How fast this machine's kernel can zero hugepages.
double bare_rate(uint64_t bytes, unsigned threads) {
    std::vector<std::future<Fd>> files;
    const Stopwatch watch;
    for (unsigned i = 0; i < threads; ++i) {
        files.push_back(std::async(std::launch::async, make_warm_memfd, bytes / threads, 2 * kMiB));
    }
    for (const auto& file : files) file.wait();
    const double rate = gib_per_second(bytes, watch);
    for (auto& file : files) file.get();
    return rate;
}

// Asks seldom, since the workers need every CPU of a small machine.
void await_ready(const Session& session, uint64_t bytes) {
    must(session.wait_for([&](const pinmem_stats& now) { return now.ready_bytes >= bytes; }, 120,
                          2000));
}

// From starting the daemon.
double fill_rate(uint64_t bytes, unsigned workers) {
    const Stopwatch watch;
    const Service service({.bytes = bytes, .workers = workers, .wait_until_filled = false});
    await_ready(service.session, bytes);
    return gib_per_second(bytes, watch);
}

double percent_filled_at_first_grant(uint64_t bytes) {
    const Service service({.bytes = bytes, .wait_until_filled = false});
    pinmem_slice* slice = must(service.session.acquire(64 * kMiB));
    const pinmem_stats stats = must(service.session.stats());
    must(library_status(pinmem_release(slice)));
    return 100.0 * static_cast<double>(stats.ready_bytes + stats.leased_bytes) /
           static_cast<double>(bytes);
}

double cpu_seconds(pid_t pid) {
    clockid_t clock{};
    timespec time{};
    if (clock_getcpuclockid(pid, &clock) != 0) test::give_up("the daemon has no CPU clock");
    must_call(clock_gettime(clock, &time), "clock_gettime");
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

}  // namespace

uint64_t fill_pool(const Setup& setup) {
    return setup.pick(4 * kGiB, kGiB);
}

void measure_fill(const Run& run) {
    const uint64_t bytes = fill_pool(run.setup);
    std::vector<double> one;
    std::vector<double> two;
    std::vector<double> bare;
    for (int round = 0; round < run.setup.pick(5, 3); ++round) {
        one.push_back(fill_rate(bytes, 1));
        two.push_back(fill_rate(bytes, 2));
        bare.push_back(bare_rate(bytes, 2));
    }
    const double with_one = run.results.rate("filling with one worker", one);
    const double with_two = run.results.rate("filling with two workers", two);
    const double limit = run.results.rate("bare fallocate on two threads", bare);
    // Where the machine itself does not scale, its own zeroing bandwidth is the target.
    if (with_two / with_one >= 1.7 || limit / with_one >= 1.7 / 0.9) {
        run.results.at_least("two workers fill, times as fast as one", with_two / with_one, 1.7);
    } else {
        run.results.figure("two workers fill, against one", with_two / with_one, "times");
        run.results.at_least("two workers fill, % of the machine's zeroing bandwidth",
                             100 * with_two / limit, 90);
    }
    run.results.at_most("a new daemon's first grant, % of its pool filled by then",
                        percent_filled_at_first_grant(bytes), 50);
}

void measure_refill(const Run& run) {
    const uint64_t bytes = fill_pool(run.setup) / 2;
    const Service service({.bytes = bytes, .workers = 1});
    std::vector<double> refill;
    std::vector<double> bare;
    for (int round = 0; round < run.setup.pick(9, 3); ++round) {
        pinmem_slice* slice = must(service.session.acquire(bytes));
        const Stopwatch watch;
        must(library_status(pinmem_release(slice)));
        await_ready(service.session, bytes);
        refill.push_back(gib_per_second(bytes, watch));
        bare.push_back(bare_rate(bytes, 1));
    }
    const double ours = run.results.rate("refilling with one worker", refill);
    const double limit = run.results.rate("bare fallocate on one thread", bare);
    run.results.at_least("refill, % of bare fallocate", 100 * ours / limit, 90);
}

void measure_idle(const Run& run) {
    const Service service({.bytes = kGiB});
    pinmem_slice* slice = must(service.session.acquire(64 * kMiB));
    must(service.session.wait_until_warm());
    const pid_t pid = service.daemon.pid();
    const double before = cpu_seconds(pid);
    const Stopwatch watch;
    sleep_us(run.setup.pick(5e6, 2e6));
    run.results.at_most("idle daemon, % of one CPU",
                        100 * (cpu_seconds(pid) - before) / watch.seconds(), 0.1);
    // VmRSS leaves hugetlb pages out.
    const uint64_t memory = test::read_kib_field(concat("/proc/", pid, "/status"), "VmRSS");
    run.results.at_most("idle daemon, MiB beside its pool", static_cast<double>(memory) / kMiB, 20);
    must(library_status(pinmem_release(slice)));
}

}  // namespace pinmem::bench
