#include "tests/gpu/kit/step.hpp"

#include <sys/mman.h>

#include <cstring>

#include "common/files.hpp"

namespace pinmem::kit {
namespace {

constexpr std::string_view kStatus = "CUDA registration of stock is ";

std::string path_of(const Fd& file) {
    return concat("/proc/self/fd/", file.get());
}

Json outcome_of(const Worker::Body& body, Link& parent) {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_DFL);
    try {
        return {{"result", body(parent)}};
    } catch (const Skip& skip) {
        return {{"skip", printable(skip.what())}};
    } catch (const std::exception& error) {
        return {{"error", printable(error.what())}};
    }
}

}  // namespace

void Context::need_gpu() const {
    if (!has_gpu()) throw Skip("there is no GPU");
}

void Context::need_memory(uint64_t slice_bytes, uint64_t pool_bytes) const {
    if (slice_bytes > machine.largest) {
        throw Skip(concat("the largest size to try is ", format_size(machine.largest)));
    }
    if (pool_bytes > machine.spare) {
        throw Skip(concat("only ", format_size(machine.spare), " of RAM can be spared"));
    }
}

void Context::wait_until(const std::function<bool()>& condition, std::string_view awaited) const {
    const bool met = test::wait_until([&] { return interrupted != 0 || condition(); },
                                      std::chrono::ceil<test::Duration>(deadline - Clock::now()));
    if (interrupted != 0) throw Skip("interrupted");
    expect(met, "timed out while waiting for ", awaited);
}

Json target(const std::string& name, double value, double least) {
    return {{"name", name}, {"value", value}, {"least", least}, {"met", value >= least}};
}

std::string stand_in() {
    const char* path = std::getenv("PINMEM_TEST_CUDA_RUNTIME");
    return path != nullptr ? path : "";
}

std::vector<std::string> python_command(const std::string& script, const std::string& argument) {
    const char* folder = std::getenv("PINMEM_KIT_SCRIPTS");
    if (folder == nullptr) throw Skip("the Python package is not part of this build");
    const char* python = std::getenv("PYTHON");
    return {python != nullptr ? python : "python3", "-B", concat(folder, '/', script), argument};
}

test::Output run_to_end(const Context& context, const std::vector<std::string>& command,
                        const std::vector<std::string>& env) {
    test::Program program(command, {.env = env});
    context.wait_until([&] { return !program.running(); }, command.front());
    return {program.wait(), program.out(), program.err()};
}

void skip_if_it_cannot_run(const test::Output& output) {
    if (output.status == 127) throw Skip("there is no python3 (set PYTHON)");
    if (output.status == kCannotRun) throw Skip(test::last_line(output.out));
}

Worker::Worker(const Context& context, const Body& body)
    : context_(context),
      outcome_(static_cast<int>(test::must_call(memfd_create("outcome", MFD_CLOEXEC), "memfd"))),
      child_([&](Link& parent) {
          // Ends a worker that hangs while the kit waits for its next word.
          alarm(std::chrono::ceil<std::chrono::seconds>(context.deadline - Clock::now()).count() +
                1);
          must(write_file(path_of(outcome_), outcome_of(body, parent).dump()));
      }) {}

Json Worker::finish() {
    context_.wait_until([this] { return !child_.running(); },
                        "a worker, which may hang in the driver");
    const int status = child_.wait();
    expect(status != 128 + SIGALRM, "timed out: a worker may hang in the driver");
    expect(status <= 128, "a worker died: ", strsignal(status - 128));
    expect(status == 0, "a worker ended with status ", status);
    const Json outcome = Json::parse(must(read_file(path_of(outcome_))));
    if (outcome.contains("skip")) throw Skip(outcome["skip"]);
    if (outcome.contains("error")) throw std::runtime_error(outcome["error"]);
    return outcome["result"];
}

void Worker::talk(const std::function<void(Link&)>& talk) {
    try {
        talk(child_);
    } catch (const std::runtime_error&) {
        finish();
        throw;
    }
}

Json in_worker(const Context& context, const std::function<Json()>& body) {
    return Worker(context, [&](Link&) { return body(); }).finish();
}

PoolDaemon::PoolDaemon(const Context& context, uint64_t bytes, const std::string& settings)
    : Daemon({.start = test::DaemonOptions::Start::kLater}),
      context_(context),
      bytes_(bytes),
      settings_(settings) {
    write_config(config_text("auto"));
    launch();
    context.wait_until(
        [this] { return !process().running() || test::RawClient::connect(socket()); },
        "pinmemd to start");
    const bool picky = test::contains(settings, "backing");
    if (!process().running()) {
        const bool refused = wait_for_exit() == 1;
        const std::string line = test::last_line(log());
        const std::string why = line.substr(line.find(": ") + 2);  // after the time and the level
        if (refused && picky) throw Skip(why);
        test::give_up("pinmemd does not start: ", line);
    }
    if (picky && test::contains(log(), "started short")) throw Skip("too few hugepages are free");
    // It serves without waiting for a driver that is slow to start.
    context.wait_until([this] { return test::contains(log(), kStatus); }, "the daemon's driver");
    wait_until_warm();
}

std::string PoolDaemon::config_text(std::string_view cuda) const {
    return concat("[daemon]\nlog_level = 'debug'\n[[pool]]\nsize = ", bytes_, "\nnodes = [",
                  context_.machine.node, "]\ncuda = '", cuda, "'\n", settings_, '\n');
}

Client PoolDaemon::client() const {
    const std::string path = socket();
    return Client({.socket_path = path.c_str()});
}

void PoolDaemon::set_cuda(std::string_view mode) {
    write_config(config_text(mode));
    process().signal(SIGHUP);
    context_.wait_until([&] { return registers_stock() == (mode != "off"); }, "pinmemd to reload");
}

bool PoolDaemon::registers_stock() const {
    const std::string text = log();
    const size_t last = text.rfind(kStatus);
    return last != std::string::npos && text.compare(last + kStatus.size(), 2, "on") == 0;
}

size_t PoolDaemon::registrations() const {
    const std::string line = concat(' ', format_size(bytes_), " of stock is registered");
    const std::string text = log();
    size_t count = 0;
    for (size_t at = text.find(line); at != std::string::npos; at = text.find(line, at + 1))
        ++count;
    return count;
}

void PoolDaemon::wait_until_warm(size_t earlier) const {
    context_.wait_until([this] { return stats().ready == bytes_; }, "the pool to fill");
    // A helper that the driver refuses leaves the pool usable, and says so.
    context_.wait_until(
        [&] {
            return !registers_stock() || registrations() > earlier ||
                   test::contains(log(), "stock stays unregistered");
        },
        "the daemon to register its stock");
}

}  // namespace pinmem::kit
