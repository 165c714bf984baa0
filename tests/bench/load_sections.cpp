// The daemon among other clients: a busy one, very many, and one that is killed.
#include <sys/resource.h>

#include <list>
#include <map>
#include <random>

#include "common/files.hpp"
#include "tests/bench/sections.hpp"

namespace pinmem::bench {
namespace {

constexpr uint64_t kSample = 64 * kMiB;
constexpr uint64_t kBusyPool = 2 * kGiB;
constexpr uint64_t kBusySlice = 256 * kMiB;

// Keeps a backlog for the refill, but leaves stock. A client that used it all up would measure
// churn instead.
[[noreturn]] void keep_refill_busy(const std::string& socket, test::Link& parent) {
    const Session session = must(Session::open(socket));
    const auto runs_low = [](const pinmem_stats& now) {
        return now.refilling_bytes < 2 * kBusySlice;
    };
    for (parent.meet();;) {
        must(session.wait_for(runs_low, 120, 4000));
        must(library_status(pinmem_release(must(session.acquire(kBusySlice)))));
    }
}

// Hand-outs at random moments, about 20 ms apart. Any closer, and the refill's pause after each
// grant would leave it hardly running. Returns the bytes still to be zeroed after each.
std::vector<double> sample_hand_outs(const Session& session, size_t count,
                                     std::vector<double>& times) {
    std::minstd_rand random(times.size() + 1);
    std::vector<double> backlog;
    for (size_t i = 0; i < count; ++i) {
        sleep_us(std::uniform_real_distribution(15'000.0, 25'000.0)(random));
        const Stopwatch watch;
        pinmem_slice* slice = must(session.acquire(kSample));
        times.push_back(watch.us());
        backlog.push_back(static_cast<double>(must(session.stats()).refilling_bytes));
        must(library_status(pinmem_release(slice)));
    }
    return backlog;
}

// Processes that each hold a connection and two leases.
class Crowd {
public:
    Crowd(const Service& service, size_t count) {
        for (size_t i = 0; i < count; ++i) {
            clients_.emplace_back([&](test::Link& parent) {
                parent.meet();
                const Session session = must(Session::open(service.daemon.socket()));
                must(session.acquire(2 * kMiB));
                must(session.acquire(2 * kMiB));
                parent.meet_and_stay();
            });
        }
        for (test::Child& client : clients_) {
            client.meet();
            client.meet();
        }
        must(service.session.wait_until_warm());
    }

private:
    std::list<test::Child> clients_;
};

double cpu_ms_of_main_thread(pid_t pid) {
    return static_cast<double>(must(read_number(concat("/proc/", pid, "/schedstat")))) / 1e6;
}

struct Cost {
    double loop_ms = 0;
    double memory_mib = 0;
};

// Of a crowd that comes to a new daemon and is then killed.
Cost cost_of_crowd(uint64_t pool, size_t count) {
    const Service service({.bytes = pool});
    const pid_t pid = service.daemon.pid();
    const double loop_before = cpu_ms_of_main_thread(pid);
    const auto heap = [&] {
        return test::read_kib_field(concat("/proc/", pid, "/status"), "RssAnon");
    };
    const uint64_t heap_before = heap();
    uint64_t memory = 0;
    {
        const Crowd crowd(service, count);
        memory = excess_over(heap(), heap_before);
    }
    service.daemon.wait_for_leased(0);
    return {cpu_ms_of_main_thread(pid) - loop_before, static_cast<double>(memory) / kMiB};
}

void measure_growth(const Run& run, size_t many) {
    std::map<size_t, std::vector<double>> loop_ms;
    std::map<size_t, std::vector<double>> memory_mib;
    for (int round = 0; round < run.setup.pick(5, 1); ++round) {
        for (const size_t count : {many / 10, many}) {
            const Cost cost = cost_of_crowd(scale_pool(run.setup), count);
            loop_ms[count].push_back(cost.loop_ms);
            memory_mib[count].push_back(cost.memory_mib);
        }
    }
    const auto median = [&](size_t count) {
        const std::string who = concat(count, " clients come and go: ");
        return Cost{
            run.results.figure(who + "the event loop's CPU time", loop_ms[count], "ms"),
            run.results.figure(who + "the growth of the daemon's heap", memory_mib[count], "MiB")};
    };
    const Cost usual = median(many / 10);
    const Cost tenfold = median(many);
    // Exactly linear is 10, which noise alone would miss every other time.
    run.results.at_most("ten times the clients, times the event loop's CPU time",
                        tenfold.loop_ms / usual.loop_ms, 12);
    run.results.at_most("ten times the clients, times the growth of the daemon's heap",
                        tenfold.memory_mib / usual.memory_mib, 12);
}

size_t crowd_size(const Setup& setup) {
    return setup.pick(1000, 200);
}

}  // namespace

void measure_busy(const Run& run) {
    const Service service({.bytes = kBusyPool});
    const size_t block = run.setup.pick(40, 15);
    std::vector<double> quiet;
    std::vector<double> busy;
    for (int round = 0; round < run.setup.pick(5, 2); ++round) {
        test::Child other(
            [&](test::Link& parent) { keep_refill_busy(service.daemon.socket(), parent); });
        const Placement placement(run.setup.cpus, {service.daemon.pid()});
        must(service.session.wait_until_warm());
        sample_hand_outs(service.session, block, quiet);
        other.meet();
        if (summarize(sample_hand_outs(service.session, block, busy)).p25 < kBusySlice) {
            test::give_up("the other client did not keep the refill busy");
        }
    }
    const double when_quiet = run.results.figure("64 MiB, quiet", quiet, "us");
    const double when_busy = run.results.figure("64 MiB, while the refill is busy", busy, "us");
    run.results.at_most("64 MiB while the refill is busy, times its quiet median",
                        when_busy / when_quiet, 2);
}

uint64_t scale_pool(const Setup& setup) {
    return crowd_size(setup) * 4 * kMiB + kGiB;
}

void measure_scale(const Run& run) {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    test::set_limit(RLIMIT_NOFILE, files.rlim_max);
    const size_t many = crowd_size(run.setup);
    measure_growth(run, many);

    // Two daemons side by side, so that their hand-outs can take turns.
    const Service small({.bytes = scale_pool(run.setup)});
    const Service large({.bytes = scale_pool(run.setup)});
    const Crowd few(small, 10);
    const Crowd lots(large, many);
    HandOut among_few("few", small.session);
    HandOut among_many("many", large.session);
    const Placement placement(run.setup.cpus, {small.daemon.pid(), large.daemon.pid()});
    const auto timings =
        must(race({&among_few, &among_many}, kSample, run.setup.close_plan(), nullptr));
    for (const Timing& timing : timings) {
        if (timing.resident.count == 0) test::give_up(timing.skipped);
    }
    const std::string crowd = concat("64 MiB among ", many, " clients and ", 2 * many, " leases");
    const double base =
        run.results.figure("64 MiB among 10 clients and 20 leases", timings[0].resident, "us");
    run.results.at_most(crowd + ", times that among 10",
                        run.results.figure(crowd, timings[1].resident, "us") / base, 1.2);
}

double time_refund(const Service& service, uint64_t bytes) {
    must(service.session.wait_until_warm());
    test::Child victim([&](test::Link& parent) {
        const Session session = must(Session::open(service.daemon.socket()));
        must(session.acquire(bytes));
        parent.meet_and_stay();
    });
    victim.meet();
    must(service.session.wait_until_warm());
    // The daemon starts to watch a lease after 2 ms. A younger one would time that timer.
    sleep_us(20'000);
    if (must(service.session.stats()).user_bytes != bytes) test::give_up("nothing was charged");
    const Stopwatch watch;
    victim.signal(SIGKILL);
    must(service.session.wait_for([](const pinmem_stats& now) { return now.user_bytes == 0; }, 10,
                                  50));
    return watch.us() / 1e3;
}

void measure_kill(const Run& run) {
    const Service service({.bytes = 2 * kGiB});
    for (const uint64_t bytes : {kSample, kGiB}) {
        std::vector<double> times(run.setup.pick(bytes == kGiB ? 21 : 101, 5));
        for (double& time : times) time = time_refund(service, bytes);
        const std::string name = concat("kill -9 to the refund of ", format_size(bytes));
        run.results.at_most(name + ", ms", run.results.figure(name, times, "ms"), 5);
    }
}

}  // namespace pinmem::bench
