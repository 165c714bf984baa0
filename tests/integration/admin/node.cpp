#include "tests/integration/admin/node.hpp"

#include "common/files.hpp"

namespace pinmem::test {
namespace {

DaemonOptions completed(DaemonOptions options, const std::string& config, const Bus& bus) {
    options.config = config;
    options.bus = &bus;
    return options;
}

}  // namespace

std::string small_pool(std::string_view size) {
    return pool_toml(size, "backing = 'shmem'");
}

Node::Node(const std::string& config, DaemonOptions options, Bus::Policy policy)
    : bus(policy), daemon(completed(std::move(options), config, bus)) {}

Output Node::ctl(std::vector<std::string> arguments, ProgramOptions options) const {
    arguments.insert(arguments.begin(), pinmemctl_path());
    const std::vector<std::string> env = daemon.client_env();
    options.env.insert(options.env.begin(), env.begin(), env.end());
    return run(arguments, options);
}

std::string Node::ok(const std::vector<std::string>& arguments) const {
    const Output output = ctl(arguments);
    if (output.status != 0) {
        give_up("pinmemctl ", arguments.at(0), " gave ", output.status, ": ", output.out,
                output.err);
    }
    return output.out;
}

BusValue Node::entry(const std::string& method, const std::string& name,
                     const std::string& kind) const {
    for (const BusValue& item : bus.list(method)) {
        if (item["Name"].text == name && (kind.empty() || item["Kind"].text == kind)) return item;
    }
    give_up(method, " has no ", kind, " ", name);
}

std::string jq(const std::string& filter, const std::string& json) {
    const Output output = run({"jq", "--compact-output", "--raw-output", filter}, {.input = json});
    if (output.status != 0 || output.out.empty()) give_up("jq failed: ", output.err, " on ", json);
    return output.out.substr(0, output.out.size() - 1);
}

bool has_program(const std::string& name) {
    return run({"sh", "-c", "command -v " + name}).status == 0;
}

std::string error_of(const Result<BusValue>& reply) {
    return reply ? "" : reply.error().message;
}

std::string own_cgroup() {
    const std::string lines = "\n" + must(read_file("/proc/self/cgroup"));
    const size_t start = lines.find("\n0::");
    if (start == std::string::npos) return "";
    return lines.substr(start + 4, lines.find('\n', start + 1) - start - 4);
}

}  // namespace pinmem::test
