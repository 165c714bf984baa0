// The benchmarks that are programs of their own. outside.hpp says how they report.
#include "tests/bench/outside.hpp"
#include "tests/bench/sections.hpp"

namespace pinmem::bench {
namespace {

// The path of a program in the build folder.
std::string built(const std::string& relative, const std::string& if_absent) {
    std::string path = concat(PINMEM_BUILD_ROOT, '/', relative);
    if (!test::exists(path)) throw Skip(if_absent);
    return path;
}

void run_program(const Run& run, const std::vector<std::string>& command,
                 const std::vector<std::string>& env = {}) {
    test::Program program(command, {.env = env});
    const int status = program.wait(std::chrono::minutes(10));
    if (status == kSkipped) throw Skip(test::last_line(program.err() + program.out()));
    run.results.add_output(program.out());
    if (status != 0) test::give_up(command[0], " ended with ", status, ":\n", program.err());
}

std::vector<std::string> with_mode(const Run& run, std::vector<std::string> command) {
    if (run.setup.quick) command.emplace_back("--quick");
    return command;
}

void run_client(const Run& run, const std::vector<std::string>& command, uint64_t pool_bytes) {
    const Service service({.bytes = pool_bytes});
    run_program(run, with_mode(run, command), service.daemon.client_env());
}

void run_script(const Run& run, const std::string& name, uint64_t pool_bytes) {
    const std::string script = PINMEM_SOURCE_ROOT "/tests/bench/" + name;
    run_client(run, {PINMEM_SOURCE_ROOT "/scripts/python", script}, pool_bytes);
}

}  // namespace

uint64_t outside_pool(const Setup& setup) {
    return setup.pick(6 * kGiB, kGiB);
}

void run_peer(const Run& run, const std::string& name) {
    const test::TempDir scratch;
    std::vector<std::string> command = {
        built("tests/bench/peers/pinmem-peer-" + name, "it is not installed"), scratch.path(),
        run.setup.pick<const char*>("full", "quick"), run.setup.cpus};
    for (const uint64_t bytes : run.setup.sizes) command.push_back(concat(bytes));
    run_program(run, command);
}

void run_simulation(const Run& run) {
    run_program(run, with_mode(run, {built("tests/bench/simulation", "it is not built")}));
}

void run_heap(const Run& run) {
    run_client(run, {built("tests/bench/heap/heap-bench", "it is not built")},
               outside_pool(run.setup));
}

uint64_t preload_pool() {
    return 2 * kGiB;
}

void run_preload(const Run& run) {
    const std::string program = built("tests/bench/preload-bench", "it is not built");
    const Service service({.bytes = preload_pool(), .more = "[quota.default]\nuser = '4G'\n"});
    run_program(run, with_mode(run, {program}), service.daemon.client_env());
}

void run_python(const Run& run) {
    run_script(run, "reopen.py", outside_pool(run.setup));
}

uint64_t models_pool(const Setup& setup) {
    return setup.pick(4 * kGiB, kGiB) + 64 * kMiB;
}

void run_models(const Run& run) {
    run_script(run, "models.py", models_pool(run.setup));
}

uint64_t loader_pool() {
    return kGiB;
}

void run_loader(const Run& run) {
    run_script(run, "loader.py", loader_pool());
}

void run_gpu(const Run& run) {
    run_program(run, {built("tests/gpu/check", "it is not built"), "--bench", "race-*", "--largest",
                      run.setup.pick<const char*>("32G", "64M")});
}

}  // namespace pinmem::bench
