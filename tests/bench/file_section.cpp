// `pinmemctl load`, from its start to its exit, against a plain read of the same file.
#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>

#include "tests/bench/sections.hpp"

namespace pinmem::bench {
namespace {

constexpr const char* kName = "bench";

// It has no name, so that no way of ending the run leaves it behind.
Fd make_file(uint64_t bytes) {
    Fd file(static_cast<int>(
        must_call(open("/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), "a file in /var/tmp")));
    const std::string block(kMiB, 'x');
    for (uint64_t at = 0; at < bytes; at += block.size()) {
        if (write(file.get(), block.data(), block.size()) != std::ssize(block)) {
            throw Skip(concat("/var/tmp has no room for ", format_size(bytes)));
        }
    }
    must_call(fsync(file.get()), "fsync");
    return file;
}

// The best case of a plain read: its buffer is resident hugepages, and is not timed.
double time_read(const Fd& file, uint64_t bytes) {
    OwnMapping mapping(OwnMapping::Kind::kHugetlb);
    const Memory buffer = must(mapping.get(bytes));
    const Stopwatch watch;
    for (uint64_t at = 0; at < bytes;) {
        const long count =
            must_call(pread(file.get(), &buffer[at], bytes - at, static_cast<off_t>(at)), "read");
        if (count == 0) test::give_up("the file is too short");
        at += count;
    }
    const double seconds = watch.seconds();
    must(mapping.put(buffer));
    return seconds;
}

void check_and_remove(const Session& session, uint64_t bytes) {
    pinmem_slice* slice = nullptr;
    must(library_status(pinmem_open(session.get(), kName, nullptr, &slice)));
    const auto* data = static_cast<const char*>(pinmem_slice_data(slice));
    bool same = pinmem_slice_size(slice) >= bytes;
    for (uint64_t at = kMiB - 1; same && at < bytes; at += kMiB) same = data[at] == 'x';
    must(library_status(pinmem_release(slice)));
    must(library_status(pinmem_remove(session.get(), kName, nullptr)));
    if (!same) test::give_up("the slice does not hold the file's bytes");
    must(session.wait_until_warm());
}

double time_load(const Service& service, const Fd& file, uint64_t bytes) {
    const std::vector<std::string> command = {test::pinmemctl_path(), "load",
                                              concat("/proc/", getpid(), "/fd/", file.get()),
                                              "--name", kName};
    const Stopwatch watch;
    test::Program load(command, {.env = service.daemon.client_env()});
    // Program::wait polls, which would add up to 10 ms.
    const Fd process(static_cast<int>(must_call(syscall(SYS_pidfd_open, load.pid(), 0), "pidfd")));
    pollfd ended{.fd = process.get(), .events = POLLIN};
    poll(&ended, 1, -1);
    const double seconds = watch.seconds();
    if (load.wait() != 0) test::give_up("pinmemctl load failed: ", load.err());
    check_and_remove(service.session, bytes);
    return seconds;
}

}  // namespace

uint64_t file_bytes(const Setup& setup) {
    return setup.pick(2 * kGiB, 512 * kMiB);
}

void measure_file_load(const Run& run) {
    const uint64_t bytes = file_bytes(run.setup);
    const double gib = static_cast<double>(bytes) / kGiB;
    const Service service({.bytes = bytes});
    const Fd file = make_file(bytes);
    for (const bool cached : {true, false}) {
        const auto set_cache = [&] {
            if (!cached) posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
        };
        std::vector<double> plain;
        std::vector<double> load;
        for (int round = 0; round < run.setup.pick(cached ? 7 : 3, cached ? 3 : 1); ++round) {
            set_cache();
            plain.push_back(gib / time_read(file, bytes));
            set_cache();
            load.push_back(gib / time_load(service, file, bytes));
        }
        const std::string what =
            concat(" of ", format_size(bytes), cached ? " from the page cache" : " from the disk");
        const double limit = run.results.rate("plain read" + what, plain);
        const double ours = run.results.rate("pinmemctl load" + what, load);
        run.results.at_least(concat("pinmemctl load", what, ", % of a plain read"),
                             100 * ours / limit, 90);
    }
}

}  // namespace pinmem::bench
