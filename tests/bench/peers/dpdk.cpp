// DPDK's rte_malloc, from a heap that was filled at start-up and from one that grows on demand.
#include <rte_eal.h>
#include <rte_malloc.h>
#include <sys/mount.h>

#include <cerrno>
#include <cstdlib>

#include "tests/bench/peers/peer.hpp"
#include "tests/support/process.hpp"

namespace pinmem::bench {
namespace {

class Dpdk : public Contender {
public:
    explicit Dpdk(const char* name) : Contender(name, false) {}

    Result<Memory> get(uint64_t bytes) override {
        void* data = rte_malloc(nullptr, bytes, 0);
        if (data == nullptr) return fail(ENOMEM, "rte_malloc has no memory");
        return Memory(static_cast<std::byte*>(data), bytes);
    }

    Status put(Memory memory) override {
        rte_free(memory.data());
        return {};
    }
};

void race_in_new_runtime(const Setup& setup, const std::string& scratch, bool filled) {
    const Placement placement(setup.cpus);
    std::vector<std::string> words = {"bench",
                                      "--no-pci",
                                      "--no-telemetry",
                                      "--no-shconf",
                                      "--iova-mode=va",
                                      "--single-file-segments",
                                      "--log-level=*:error",
                                      "--huge-dir=" + scratch,
                                      concat("--lcores=0@", sched_getcpu())};
    if (filled) words.push_back(concat("-m", setup.largest() / kMiB + 16));
    std::vector<char*> argv;
    argv.reserve(words.size());
    for (std::string& word : words) argv.push_back(word.data());
    if (rte_eal_init(static_cast<int>(argv.size()), argv.data()) < 0) {
        test::give_up("rte_eal_init failed");
    }
    Dpdk dpdk(filled ? "dpdk-filled" : "dpdk-growing");
    for (const uint64_t bytes : setup.sizes) race_and_report(dpdk, bytes, setup);
}

}  // namespace

void race_peer(const Setup& setup, const std::string& scratch) {
    // Its run-time folder is in /run.
    mount_privately("tmpfs", "/run", "mode=0700");
    unsetenv("RUNTIME_DIRECTORY");
    for (const bool filled : {false, true}) {
        mount_privately("hugetlbfs", scratch, "pagesize=2M");
        // A process can start the runtime only once.
        test::Child child([&](test::Link&) { race_in_new_runtime(setup, scratch, filled); });
        if (child.wait(std::chrono::minutes(5)) != 0) test::give_up("DPDK failed");
        must_call(umount(scratch.c_str()), "umount");
    }
}

}  // namespace pinmem::bench
