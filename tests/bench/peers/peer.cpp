#include "tests/bench/peers/peer.hpp"

#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "tests/bench/outside.hpp"
#include "tools/pinmemctl/bench/pins.hpp"

namespace pinmem::bench {
namespace {

void print(const Summary& summary) {
    std::printf("%zu %g %g %g %g\t", summary.count, summary.median, summary.p25, summary.p75,
                summary.p99);
}

int run(const std::vector<std::string>& words) {
    if (words.size() < 5) test::give_up("usage: ", words[0], " FOLDER full|quick CPUS BYTES...");
    Setup setup{.quick = words[2] == "quick", .cpus = words[3]};
    for (size_t i = 4; i < words.size(); ++i) setup.sizes.push_back(std::stoull(words[i]));
    if (unshare(CLONE_NEWNS) != 0) {
        std::puts("it needs root, for a private mount namespace");
        return kSkipped;
    }
    must_call(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "making mounts private");
    race_peer(setup, words[1]);
    return 0;
}

}  // namespace

void mount_privately(const char* type, const std::string& folder, const char* options) {
    must_call(mount(type, folder.c_str(), type, 0, options), concat("mounting ", type).c_str());
}

Status populate(Memory memory) {
    const size_t lead = reinterpret_cast<uintptr_t>(memory.data()) % getpagesize();
    if (madvise(memory.data() - lead, memory.size() + lead, MADV_POPULATE_WRITE) == 0) return {};
    return system_error(errno, "MADV_POPULATE_WRITE");
}

void race_and_report(Contender& contender, uint64_t bytes, const Setup& setup) {
    static const std::unique_ptr<Pin> pin = open_pin();
    const Timing timing = must(race({&contender}, bytes, setup.solo_plan(bytes), pin.get())).at(0);
    std::printf("timing\t%s\t%zu\t", timing.contender.c_str(), bytes);
    print(timing.resident);
    print(timing.pinned);
    std::printf("%zu\t%d\t%s\n", timing.pieces, timing.dirty ? 1 : 0,
                printable(timing.skipped).c_str());
}

}  // namespace pinmem::bench

int main(int argc, char** argv) {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    try {
        return pinmem::bench::run({argv, argv + argc});
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
