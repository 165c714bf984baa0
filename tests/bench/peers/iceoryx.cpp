// iceoryx 2: a publisher's loan of a chunk from RouDi's shared memory.
#include <sys/mman.h>

#include <cerrno>

extern "C" {
#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
}

#include "tests/bench/peers/peer.hpp"
#include "tests/support/process.hpp"

namespace pinmem::bench {
namespace {

constexpr uint32_t kAlignment = 4096;
// Room for the alignment and the chunk's header.
constexpr uint64_t kOverhead = 2 * uint64_t{kAlignment};

bool fits_a_chunk(uint64_t bytes) {
    return bytes + kOverhead <= UINT32_MAX;
}

class Iceoryx : public Contender {
public:
    // With `as_new_process`, the chunk's page table entries are dropped after each turn.
    Iceoryx(const char* name, iox_pub_t publisher, bool as_new_process)
        : Contender(name, false), publisher_(publisher), as_new_process_(as_new_process) {}

    Result<Memory> get(uint64_t bytes) override {
        if (!fits_a_chunk(bytes)) return fail(EFBIG, "a chunk is under 4 GiB");
        void* chunk = nullptr;
        if (iox_pub_loan_aligned_chunk(publisher_, &chunk, static_cast<uint32_t>(bytes),
                                       kAlignment) != AllocationResult_SUCCESS) {
            return fail(ENOMEM, "the loan was refused");
        }
        const Memory memory(static_cast<std::byte*>(chunk), bytes);
        if (!std::exchange(resident_, !as_new_process_)) must(populate(memory));
        return memory;
    }

    Status put(Memory memory) override {
        if (as_new_process_) madvise(memory.data(), memory.size(), MADV_DONTNEED);
        iox_pub_release_chunk(publisher_, memory.data());
        return {};
    }

private:
    iox_pub_t publisher_;
    bool as_new_process_;
    bool resident_ = false;
};

void race_as_publisher(const Setup& setup) {
    iox_set_loglevel(Iceoryx_LogLevel_Error);
    iox_runtime_init("bench");
    iox_pub_options_t options;
    iox_pub_options_init(&options);
    iox_pub_storage_t storage;
    iox_pub_t publisher = iox_pub_init(&storage, "pinmem", "bench", "chunks", &options);
    const Placement placement(setup.cpus);
    for (const uint64_t bytes : setup.sizes) {
        Iceoryx first("iceoryx-first", publisher, true);
        race_and_report(first, bytes, setup);
        Iceoryx again("iceoryx-same-client", publisher, false);
        race_and_report(again, bytes, setup);
    }
}

}  // namespace

void race_peer(const Setup& setup, const std::string& /*scratch*/) {
    // Its sockets, locks and segments have fixed paths.
    mount_privately("tmpfs", "/tmp", "mode=0700");
    mount_privately("tmpfs", "/dev/shm", "mode=0700");
    std::string config = "[general]\nversion = 1\n[[segment]]\n";
    for (const uint64_t bytes : setup.sizes) {
        if (!fits_a_chunk(bytes)) continue;
        config += concat("[[segment.mempool]]\ncount = 1\nsize = ", bytes + kOverhead, '\n');
    }
    test::put_file("/tmp/roudi.toml", config);
    test::Program roudi(
        {"iox-roudi", "--config-file", "/tmp/roudi.toml", "--monitoring-mode", "off"});
    const auto listens = [&] { return !roudi.running() || test::exists("/tmp/roudi"); };
    if (!test::wait_until(listens) || !roudi.running()) {
        test::give_up("RouDi did not start: ", roudi.out(), roudi.err());
    }
    // In a child, since the runtime would look for RouDi at this process's exit.
    test::Child publisher([&](test::Link&) { race_as_publisher(setup); });
    if (publisher.wait(std::chrono::minutes(5)) != 0) test::give_up("the publisher failed");
}

}  // namespace pinmem::bench
