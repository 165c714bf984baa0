// The results file, which publish.py reads.
#include <sys/utsname.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/files.hpp"
#include "tests/bench/results.hpp"

namespace pinmem::bench {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const Summary& summary) {
    if (summary.count == 0) return nullptr;
    return {{"runs", summary.count},
            {"median", summary.median},
            {"p99", summary.p99},
            {"spread", summary.spread()}};
}

Json describe_machine() {
    const std::string cpuinfo = must(read_file("/proc/cpuinfo"));
    utsname system{};
    uname(&system);
    std::string cpu = system.machine;
    if (const size_t key = cpuinfo.find("model name"); key != std::string::npos) {
        const size_t start = cpuinfo.find(": ", key) + 2;
        cpu = cpuinfo.substr(start, cpuinfo.find('\n', start) - start);
    }
    return {{"cpu", cpu},
            {"cpus", sysconf(_SC_NPROCESSORS_ONLN)},
            {"ram_bytes", test::read_kib_field("/proc/meminfo", "MemTotal")},
            {"virtual", test::contains(cpuinfo, " hypervisor")},
            {"kernel", system.release}};
}

}  // namespace

void Results::write_json(const std::string& path, const Setup& setup,
                         const std::string& pin) const {
    Json all = {{"version", PINMEM_VERSION},
                {"machine", describe_machine()},
                {"quick", setup.quick},
                {"cpus", setup.cpus},
                {"pin", pin}};
    for (const char* list : {"timings", "figures", "targets", "gaps"}) all[list] = Json::array();
    for (const Timing& timing : timings_) {
        all["timings"].push_back({{"contender", timing.contender},
                                  {"bytes", timing.bytes},
                                  {"resident_us", describe(timing.resident)},
                                  {"pinned_us", describe(timing.pinned)},
                                  {"pieces", timing.pieces},
                                  {"dirty", timing.dirty},
                                  {"skipped", timing.skipped}});
    }
    for (const Figure& figure : figures_) {
        all["figures"].push_back({{"section", figure.section},
                                  {"name", figure.name},
                                  {"value", figure.value},
                                  {"unit", figure.unit},
                                  {"samples", describe(figure.samples)}});
    }
    for (const Target& target : targets_) {
        all["targets"].push_back({{"section", target.section},
                                  {"name", target.name},
                                  {"value", target.value},
                                  {"at_least", target.at_least},
                                  {"bound", target.bound},
                                  {"met", target.met()}});
    }
    for (const Gap& gap : gaps_) {
        all["gaps"].push_back(
            {{"section", gap.section}, {"reason", gap.reason}, {"failed", gap.failed}});
    }
    test::put_file(path, all.dump(1, ' ', false, Json::error_handler_t::replace) + '\n');
}

}  // namespace pinmem::bench
