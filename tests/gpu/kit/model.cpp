// The kit's step that times a model's way from a file to the device. check.py does the work.
#include "tests/gpu/kit/step.hpp"

namespace pinmem::kit {
namespace {

Json time_model(const Context& context) {
    context.need_gpu();
    const uint64_t bytes =
        std::min(stand_in().empty() ? 4 * kGiB : kRehearsed, context.machine.largest);
    const uint64_t pool = round_up(bytes, 2 * kMiB) + 64 * kMiB;
    context.need_memory(bytes, pool);
    std::vector<std::string> command = python_command("check.py", "model");
    command.push_back(concat(bytes));
    const PoolDaemon daemon(context, pool);
    std::vector<std::string> env = daemon.client_env();
    env.push_back(concat("LD_PRELOAD=", stand_in()));
    const test::Output output = run_to_end(context, command, env);
    skip_if_it_cannot_run(output);
    expect(output.status == 0, "Python ended with ", output.status, ": ",
           test::last_line(output.err));
    return Json::parse(test::last_line(output.out));
}

}  // namespace

Step model_step() {
    return {"model", "a model's way from its file to the device", time_model, 4};
}

}  // namespace pinmem::kit
