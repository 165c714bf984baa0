#include "tests/support/daemon.hpp"

#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>

#include "common/files.hpp"

namespace pinmem::test {
namespace {

protocol::Stats checked_stats(RawClient& client) {
    const protocol::Stats stats = client.stats();
    if (const std::string fault = capacity_fault(stats); !fault.empty()) {
        give_up("the capacity equation does not hold: ", fault);
    }
    return stats;
}

bool has_sanitizer_report(std::string_view log) {
    return contains(log, "Sanitizer:") || contains(log, "runtime error:");
}

// Skips a whole program, by meson's status for that, if this machine cannot run its event loop.
[[gnu::constructor]] void skip_without_the_event_loop() {
    const char* loop = std::getenv("PINMEM_TEST_EVENT_LOOP");
    if (loop == nullptr || std::string_view(loop) != "io_uring" || has_io_uring()) return;
    std::puts("io_uring is forbidden");
    std::fflush(stdout);
    ::_exit(77);
}

}  // namespace

std::string pool_toml(std::string_view size, std::string_view more) {
    return concat("[[pool]]\nsize = '", size, "'\nnodes = [0]\n",
                  contains(more, "cuda") ? "" : "cuda = 'off'\n", more, '\n');
}

Daemon::Daemon(DaemonOptions options) : options_(std::move(options)) {
    if (const auto& user = options_.user) {
        must_call(::chown(dir_.path().c_str(), user->uid, user->gid), "chown");
    }
    write_config(options_.config);
    const char* loop = std::getenv("PINMEM_TEST_EVENT_LOOP");
    if (loop != nullptr && !contains(options_.config, "event_loop")) {
        const std::string folder = dir_ / "pinmem.d";
        must_call(::mkdir(folder.c_str(), 0755), "mkdir");
        must_call(::chmod(folder.c_str(), 0755), "chmod");
        put_file(folder + "/00-event-loop.toml", concat("[daemon]\nevent_loop = '", loop, "'\n"));
    }
    if (options_.start == DaemonOptions::Start::kLater) return;
    try {
        start();
        if (options_.start == DaemonOptions::Start::kFilled) wait_until_filled();
    } catch (...) {
        process_.reset();
        release_hugepages();
        throw;
    }
}

Daemon::~Daemon() {
    try {
        tear_down();
    } catch (const std::exception& error) {
        report_failure(error.what());
    }
}

void Daemon::tear_down() {
    const int status = [this] {
        if (!process_) return 0;
        process_->signal(SIGTERM);
        process_->signal(SIGCONT);
        return wait_until([this] { return !process_->running(); }) ? process_->wait() : kKilled;
    }();
    process_.reset();
    if (exists(socket() + ".hugepages")) {
        if (const Output released = release_hugepages(); released.status != 0) {
            report_failure("pinmemd --release-hugepages failed: " + released.err);
        }
    }
    const std::string text = log();
    if (status != 0) give_up("pinmemd crashed or hung, with status ", status, ":\n", text);
    if (has_sanitizer_report(text)) give_up("a sanitizer found a fault in pinmemd:\n", text);
    if (reporter().count() > 0) std::fprintf(stderr, "pinmemd's log:\n%s", text.c_str());
}

std::vector<std::string> Daemon::client_env() const {
    const std::string bus =
        options_.bus != nullptr ? options_.bus->address() : "unix:path=" + dir_ / "no-bus";
    return {"PINMEM_SOCKET=" + socket(), "DBUS_SYSTEM_BUS_ADDRESS=" + bus};
}

void Daemon::write_config(const std::string& toml) const {
    put_file(config_path(), toml);
}

void Daemon::launch() {
    if (process_) give_up("pinmemd has been launched already");
    // A test that runs under systemd must not pass its own service's channels on.
    std::vector<std::string> env = {"NOTIFY_SOCKET",  "LISTEN_FDS", "WATCHDOG_USEC",
                                    "JOURNAL_STREAM", "FDSTORE",    "INVOCATION_ID"};
    for (const auto& more : {client_env(), options_.env}) {
        env.insert(env.end(), more.begin(), more.end());
    }
    process_ = std::make_unique<Program>(
        std::vector<std::string>{pinmemd_path(), "--config", config_path(), "--socket", socket()},
        ProgramOptions{.env = env,
                       .user = options_.user,
                       .log_path = dir_ / "log",
                       .before_exec = options_.before_exec,
                       .orphan_signal = SIGTERM});
}

void Daemon::start() {
    launch();
    const auto serving = [this] {
        if (!process_->running()) give_up("pinmemd ended with ", process_->wait(), ":\n", log());
        return static_cast<bool>(RawClient::connect(socket()));
    };
    if (!wait_until(serving)) give_up("pinmemd does not serve:\n", log());
    if (options_.bus != nullptr) options_.bus->wait_for_service();
}

void Daemon::stop() {
    process().signal(SIGTERM);
    if (const int status = wait_for_exit(); status != 0) {
        report_failure(concat("pinmemd stopped with status ", status, ":\n", log()));
    }
}

void Daemon::kill() {
    process().signal(SIGKILL);
    if (const int status = wait_for_exit(); status != kKilled) {
        report_failure(concat("pinmemd had ended already, with status ", status, ":\n", log()));
    }
}

void Daemon::restart() {
    if (process_) stop();
    start();
}

int Daemon::wait_for_exit() {
    const int status = process().wait();
    process_.reset();
    return status;
}

Output Daemon::release_hugepages() const {
    return run({pinmemd_path(), "--release-hugepages", "--socket", socket()},
               {.env = client_env(), .user = options_.user});
}

Program& Daemon::process() const {
    if (!process_) give_up("pinmemd is not running");
    return *process_;
}

std::string Daemon::log() const {
    const Result<std::string> text = read_file(dir_ / "log");
    return text ? *text : "";
}

bool Daemon::wait_for_log(std::string_view part) const {
    return wait_until([&] { return contains(log(), part); });
}

protocol::Stats Daemon::stats() const {
    RawClient client = connect();
    return checked_stats(client);
}

void Daemon::wait_for(const std::function<bool(const protocol::Stats&)>& condition) const {
    RawClient client = connect();
    if (!wait_until([&] { return condition(checked_stats(client)); })) {
        give_up("pinmemd is stuck at ", describe(client.stats()), ":\n", log());
    }
}

void Daemon::wait_for_leased(uint64_t bytes) const {
    wait_for([&](const protocol::Stats& now) { return now.leased == bytes; });
}

void Daemon::wait_until_filled() const {
    wait_for([](const protocol::Stats& now) { return now.ready + now.leased == now.capacity; });
}

void Daemon::wait_until_idle() const {
    wait_for([](const protocol::Stats& now) { return now.ready == now.capacity; });
}

}  // namespace pinmem::test
