// The process: its flags, limits and signals, and the socket. The manager does the rest.
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "common/files.hpp"
#include "daemon/base/boot.hpp"
#include "daemon/base/supervisor.hpp"
#include "daemon/client/endpoint.hpp"
#include "daemon/manager.hpp"

namespace pinmem {
namespace {

sigset_t handled_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
    return signals;
}

void prepare_process() {
    const sigset_t handled = handled_signals();
    pthread_sigmask(SIG_BLOCK, &handled, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
    for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
        rlimit limit{};
        if (getrlimit(resource, &limit) < 0) continue;
        limit.rlim_cur = limit.rlim_max;
        setrlimit(resource, &limit);
    }
    // The kernel's default, which keeps shared hugetlb, and so clients' bytes, out of a core dump.
    std::ignore = write_file("/proc/self/coredump_filter", "0x33");
    // Once there are threads, each doubling of the fd table stalls the process for milliseconds.
    const Fd probe(open("/", O_PATH | O_CLOEXEC));
    const Fd high(fcntl(probe.get(), F_DUPFD_CLOEXEC, std::min(getdtablesize(), 1 << 16) - 1));
}

// Until SIGTERM or SIGINT.
Status serve(const Paths& paths, config::Config config, state::Inheritance inheritance) {
    std::optional<TimeExtension> starting(std::in_place);
    const sigset_t handled = handled_signals();
    const Fd signals(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!signals) return system_error(errno, "cannot create a signalfd");
    const auto created = event::Loop::create(config.event_loop);
    if (!created) return created.error();
    event::Loop& loop = **created;

    Manager manager(loop, paths, std::move(config), state::find_store_limit());
    Status status = manager.start(std::move(inheritance));
    starting.reset();
    if (!status) return status;
    const Reactor::Id watch = loop.watch(signals.get(), POLLIN, [&](uint32_t) {
        signalfd_siginfo signal{};
        if (read(signals.get(), &signal, sizeof(signal)) != sizeof(signal)) return;
        if (signal.ssi_signo == SIGHUP) return manager.reload();
        loop.stop();
    });
    manager.run();
    loop.unwatch(watch);
    return {};
}

Status give_back(const Paths& paths) {
    const Status status = memory::KernelPools(paths.hugepages()).release_all();
    if (status) return {};
    return fail(status.error().code, "cannot give hugepages back: ", status.error().message);
}

Status run(Paths paths, state::Inheritance inheritance) {
    if (!read_boot_id()) return read_boot_id().error();
    auto config = config::load(paths.config, memory::this_machine());
    if (!config) return config.error();
    log::set_level(static_cast<log::Level>(config->log_level));

    const bool activated = static_cast<bool>(inheritance.listener);
    if (activated) {
        const auto bound = client::bound_path(inheritance.listener.get());
        if (!bound) return bound.error();
        paths.socket = *bound;
    }
    const auto lock = client::lock_socket(paths.socket);
    if (!lock) return lock.error();
    if (!activated) {
        auto listener = client::listen_on(paths.socket);
        if (!listener) return listener.error();
        inheritance.listener = std::move(*listener);
    }

    const Status served = serve(paths, std::move(*config), std::move(inheritance));
    if (!activated) unlink(paths.socket.c_str());
    const TimeExtension stopping;
    const Status returned = give_back(paths);
    return served ? returned : served;
}

Status release_hugepages(const Paths& paths) {
    if (access(paths.hugepages().c_str(), F_OK) < 0 && errno == ENOENT) return {};
    if (!read_boot_id()) return read_boot_id().error();
    const auto lock = client::lock_socket(paths.socket);
    if (!lock) return lock.error();
    return give_back(paths);
}

int check_config(const std::string& path) {
    const auto config = config::load(path, memory::this_machine());
    if (!config) {
        std::fprintf(stderr, "%s\n", printable(config.error().message).c_str());
        return 1;
    }
    std::fputs(config::to_toml(*config).c_str(), stdout);
    return 0;
}

int report(const Status& status) {
    if (!status) log::error("{}", status.error().message);
    log::finish();
    return status ? 0 : 1;
}

}  // namespace
}  // namespace pinmem

int main(int argc, char** argv) {
    using namespace pinmem;
    if (argc == 2 && std::string_view(argv[1]) == pool::kCudaHelperFlag) pool::run_cuda_helper();
    Paths paths{config::kDefaultPath, protocol::kDefaultSocket};
    bool check_only = false;
    bool release_only = false;

    CLI::App app("Pins host memory ahead of time, and hands it to clients under quotas.",
                 "pinmemd");
    app.set_version_flag("--version", "pinmemd " PINMEM_VERSION);
    app.add_option("--config", paths.config, "The configuration")
        ->type_name("FILE")
        ->capture_default_str();
    app.add_option("--socket", paths.socket, "Where to listen, unless systemd passes a socket")
        ->type_name("PATH")
        ->capture_default_str();
    auto* checking = app.add_flag("--check-config", check_only,
                                  "Check the configuration, print what it amounts to, and exit");
    app.add_flag("--release-hugepages", release_only,
                 "Give back the hugepages that a killed daemon added, and exit")
        ->excludes(checking);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : 2;
    }
    if (check_only) return check_config(paths.config);

    // Both must come before the first thread, which is the log's.
    prepare_process();
    auto inheritance = state::take_inheritance();
    log::start();
    if (release_only) return report(release_hugepages(paths));
    if (!inheritance) return report(inheritance.error());
    return report(run(paths, std::move(*inheritance)));
}
