// The kit's steps for the preload library. Each runs a program without the library and then with
// it, on a warm pool, and compares the two.
//
// A program's last line is JSON: "results", which must not differ, "times_ms", and perhaps a
// "note". One that cannot run on this machine says why instead, and exits with 77.
#include <bit>
#include <filesystem>

#include "tests/gpu/kit/step.hpp"

namespace pinmem::kit {
namespace {

// For what a program pins beside its large block.
constexpr uint64_t kHeadroom = 128 * kMiB;
constexpr double kTorchTarget = 15;

using Words = std::vector<std::string>;

struct Subject {
    Words command;  // less its last argument, the large block's size
    uint64_t most_bytes;
    std::string other_preload;
};

Json printed_by(const test::Output& output, std::string_view which) {
    // The library's report follows the program's own last words.
    const std::string complaint =
        test::last_line(output.err.substr(0, output.err.find("pinmem: ")));
    expect(output.status == 0, which, " the library it ended with ", output.status, ": ",
           output.status == kCannotRun ? test::last_line(output.out) : complaint);
    return Json::parse(test::last_line(output.out));
}

// Equal results would show nothing if the library had left the large block to the driver.
void expect_served(const std::string& report) {
    for (const char* reason : {"not charged", "only charged: a device",
                               "only charged: not available", "only charged: the driver"}) {
        const size_t at = report.find(reason);
        if (at != std::string::npos) test::give_up(report.substr(at, report.find('\n', at) - at));
    }
    expect(test::contains(report, " from the pool\n") && !test::contains(report, " 0 calls from"),
           "nothing came from the pool");
}

Json compare(const Context& context, Subject subject) {
    context.need_gpu();
    if (!stand_in().empty()) subject.most_bytes = kRehearsed;
    // A power of two, or PyTorch would round it up.
    const uint64_t bytes = std::min(subject.most_bytes, std::bit_floor(context.machine.largest));
    context.need_memory(bytes, bytes + kHeadroom);
    const PoolDaemon daemon(context, bytes + kHeadroom);
    subject.command.push_back(concat(bytes));
    const auto run = [&](const std::string& library) {
        Words env = daemon.client_env();
        env.push_back(concat("LD_PRELOAD=", library, ':', subject.other_preload));
        env.emplace_back("PINMEM_REPORT=1");
        return run_to_end(context, subject.command, env);
    };

    const test::Output plain = run("");
    skip_if_it_cannot_run(plain);
    const Json without = printed_by(plain, "without");
    const test::Output preloaded =
        run(test::locate("PINMEM_TEST_PRELOAD", "libclient/libpinmem-preload.so"));
    if (test::contains(preloaded.err, "version `GLIBC")) {
        throw Skip("the kit was built for a newer system than this program's");
    }
    const Json with = printed_by(preloaded, "with");
    for (const auto& [name, result] : without.at("results").items()) {
        const Json& other = with.at("results").at(name);
        expect(other == result, name, ": ", result.dump(), " without the library, and ",
               other.dump(), " with it");
    }
    expect_served(preloaded.err);

    Json times;
    for (const auto& [name, ms] : without.at("times_ms").items()) {
        times[name] = {{"without", ms}, {"with", with.at("times_ms").at(name)}};
    }
    return {{"note", without.value("note", "")},
            {"bytes", bytes},
            {"preload_ms", times},
            {"report", preloaded.err}};
}

Json compare_runtime(const Context& context) {
    const std::string runtime = stand_in().empty() ? "libcudart.so.12" : stand_in();
    const auto program =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("runtime-program");
    return compare(context, {{program, runtime}, kGiB});
}

Json compare_torch(const Context& context) {
    Json figures =
        compare(context, {python_command("unmodified.py", "torch"), 8 * kGiB, stand_in()});
    const Json times = figures["preload_ms"].at("torch.empty(pin_memory=True)");
    figures["targets"] = {target(concat("times as fast with the preload library: torch.empty(",
                                        format_size(figures["bytes"]), ", pin_memory=True)"),
                                 times["without"].get<double>() / times["with"].get<double>(),
                                 kTorchTarget)};
    return figures;
}

// CuPy has its runtime inside, where no stand-in can take its place.
Json compare_cupy(const Context& context) {
    return compare(context, {python_command("unmodified.py", "cupy"), kGiB});
}

}  // namespace

std::vector<Step> preload_steps() {
    return {
        {"preload-runtime", "the preload library: CUDA's runtime API", compare_runtime, 2},
        {"preload-torch", "the preload library: PyTorch", compare_torch, 4},
        {"preload-cupy", "the preload library: CuPy", compare_cupy, 3},
    };
}

}  // namespace pinmem::kit
