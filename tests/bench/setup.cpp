#include "tests/bench/setup.hpp"

namespace pinmem::bench {
namespace {

void bind(pid_t thread, int cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    must_call(sched_setaffinity(thread, sizeof only, &only), "sched_setaffinity");
}

}  // namespace

Plan Setup::solo_plan(uint64_t bytes) const {
    return {.seconds = pick(1.0, 0.2), .min_rounds = quick || bytes > kGiB ? 3U : 7U};
}

Plan Setup::close_plan() const {
    return {.seconds = pick(6.0, 1.0), .min_rounds = pick(11U, 9U), .max_rounds = 2000};
}

Placement::Placement(const std::string& cpus, const std::vector<pid_t>& servers) {
    must_call(sched_getaffinity(0, sizeof before_, &before_), "sched_getaffinity");
    if (cpus == "free") return;
    std::vector<int> allowed;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &before_)) allowed.push_back(cpu);
    }
    bind(0, allowed.at(0));
    server_cpu_ = allowed.at(cpus == "apart" && allowed.size() > 1 ? 1 : 0);
    for (const pid_t server : servers) add_server(server);
}

Placement::~Placement() {
    sched_setaffinity(0, sizeof before_, &before_);
}

void Placement::add_server(pid_t pid) const {
    if (server_cpu_ >= 0) bind(pid, server_cpu_);
}

}  // namespace pinmem::bench
