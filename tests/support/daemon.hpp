// A real pinmemd in a temporary folder, with its own socket and never the machine's bus.
//
//     Daemon daemon({.config = pool_toml("64M") + "[quota.default]\nprocess = '16M'\n"});
//
// $PINMEM_TEST_EVENT_LOOP chooses the event loop, unless the configuration does. The destructor
// stops the daemon, gives back its hugepages, and reports a crash or a sanitizer's finding.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/bus.hpp"
#include "tests/support/machine.hpp"
#include "tests/support/process.hpp"
#include "tests/support/raw_client.hpp"

namespace pinmem::test {

// A [[pool]] table on node 0 with CUDA off. `more` is further lines for it.
std::string pool_toml(std::string_view size, std::string_view more = {});

struct DaemonOptions {
    enum class Start : uint8_t { kFilled, kServing, kLater };

    std::string config = pool_toml("64M");
    std::vector<std::string> env;  // "NAME=value"
    std::optional<User> user;
    const Bus* bus = nullptr;  // must outlive the daemon; without one it finds no bus
    Start start = Start::kFilled;
    std::function<void()> before_exec;
};

class Daemon {
public:
    explicit Daemon(DaemonOptions options = {});
    Daemon(const Daemon&) = delete;
    Daemon& operator=(const Daemon&) = delete;
    ~Daemon();

    // Changes count from the next launch.
    DaemonOptions& options() { return options_; }
    const TempDir& dir() const { return dir_; }
    std::string socket() const { return dir_ / "socket"; }
    std::string ledger() const { return dir_.path() + ".state/socket.ledger"; }
    std::string tenant_socket(std::string_view name) const {
        return concat(dir_.path(), ".state/socket.tenants/", name, "/socket");
    }
    std::string config_path() const { return dir_ / "pinmem.toml"; }
    // Points a program at this daemon's socket and bus.
    std::vector<std::string> client_env() const;
    void write_config(const std::string& toml) const;

    void launch();
    // Launches it, and waits until it serves clients and, if it has one, the bus.
    void start();
    // Sends SIGTERM, and reports an exit status other than 0.
    void stop();
    void kill();
    void restart();
    // For an exit that the test expects. Returns the status.
    int wait_for_exit();
    // Runs `pinmemd --release-hugepages`.
    Output release_hugepages() const;

    Program& process() const;
    pid_t pid() const { return process().pid(); }
    size_t fd_count() const { return count_fds(pid()); }
    // Of every launch so far.
    std::string log() const;
    [[nodiscard]] bool wait_for_log(std::string_view part) const;

    RawClient connect() const { return must(RawClient::connect(socket())); }
    // As this process sees them. Throws if the capacity equation does not hold.
    protocol::Stats stats() const;
    // These throw, with the figures, when patience runs out.
    void wait_for(const std::function<bool(const protocol::Stats&)>& condition) const;
    void wait_for_leased(uint64_t bytes) const;
    // Every byte is ready or leased.
    void wait_until_filled() const;
    // Every byte is ready.
    void wait_until_idle() const;

private:
    void tear_down();

    HugepageLock lock_{HugepageLock::Mode::kShared};
    DaemonOptions options_;
    TempDir dir_;
    std::unique_ptr<Program> process_;
};

}  // namespace pinmem::test
