// The race's own checks, and `pinmemctl bench`. Nothing here judges a speed.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "tests/integration/injector.hpp"
#include "tests/support/drivers/control.hpp"
#include "tests/support/testing.hpp"
#include "tools/pinmemctl/bench/contenders.hpp"

namespace pinmem::test {
namespace {

using bench::Memory;
using bench::OwnMapping;
using Json = nlohmann::json;

constexpr bench::Plan kThreeRounds = {.seconds = 0, .min_rounds = 3, .pause_us = 0};

// Hands out one mapping again and again. If `lazy`, it drops the pages in between.
class Recycler : public bench::Contender {
public:
    Recycler(bool promises_zeros, bool lazy) : Contender("recycler", promises_zeros), lazy_(lazy) {}
    ~Recycler() override { must(source_.put(memory_)); }

    Result<Memory> get(uint64_t /*bytes*/) override { return memory_; }
    Status put(Memory memory) override {
        if (lazy_) must_call(madvise(memory.data(), memory.size(), MADV_DONTNEED), "madvise");
        return {};
    }

private:
    OwnMapping source_{OwnMapping::Kind::kUnlocked};
    Memory memory_ = must(source_.get(2 * kMiB));
    bool lazy_;
};

TEST(Samples, SummaryHasTheMedianQuartilesAndP99) {
    std::vector<double> samples(201);
    std::iota(samples.rbegin(), samples.rend(), 0);
    const bench::Summary summary = bench::summarize(samples);
    EXPECT_EQ(summary.count, 201U);
    EXPECT_EQ(summary.median, 100);
    EXPECT_EQ(summary.p99, 198);
    EXPECT_EQ(summary.spread(), 1);
    EXPECT_EQ(bench::summarize({4, 1, 9, 2}).median, 3);
    EXPECT_EQ(bench::summarize({4, 1, 9, 2}).p99, 9);
    EXPECT_EQ(bench::summarize({}).count, 0U);
}

TEST(Samples, TimesShowThreeDigits) {
    EXPECT_EQ(bench::format_time(76.14), "76.1 us");
    EXPECT_EQ(bench::format_time(483'210), "483 ms");
    EXPECT_EQ(bench::format_time(3.9e6), "3.90 s");
    EXPECT_EQ(bench::format_number(0), "0");
}

TEST(Race, MemoryThatStillFaultsFailsIt) {
    Recycler lazy(true, true);
    const auto timings = bench::race({&lazy}, 2 * kMiB, kThreeRounds, nullptr);
    ASSERT_FALSE(timings);
    EXPECT_CONTAINS(timings.error().message, "not resident");
}

TEST(Race, OldBytesFailOnlyAContenderThatPromisesZeros) {
    Recycler liar(true, false);
    const auto failed = bench::race({&liar}, 2 * kMiB, kThreeRounds, nullptr);
    ASSERT_FALSE(failed);
    EXPECT_CONTAINS(failed.error().message, "not zero");

    Recycler honest(false, false);
    OwnMapping fresh(OwnMapping::Kind::kUnlocked);
    const auto timings = must(bench::race({&honest, &fresh}, 2 * kMiB, kThreeRounds, nullptr));
    EXPECT_TRUE(timings.at(0).dirty);
    EXPECT_FALSE(timings.at(1).dirty);
    EXPECT_EQ(timings.at(1).resident.count, 3U);
}

class PinmemctlBench : public testing::Test {
protected:
    Output bench(std::vector<std::string> words, ProgramOptions options = {}) const {
        words.insert(words.begin(), {pinmemctl_path(), "bench", "--time", "0"});
        for (const std::string& variable : daemon.client_env()) options.env.push_back(variable);
        return run(words, options);
    }

    Json bench_json(std::vector<std::string> words, const ProgramOptions& options = {}) const {
        words.emplace_back("--json");
        const Output output = bench(words, options);
        if (output.status != 0) give_up("pinmemctl bench failed: ", output.err);
        return Json::parse(output.out);
    }

    static Json entries(const Json& list, const std::string& method) {
        Json found = Json::array();
        for (const Json& entry : list) {
            if (entry.at("method") == method) found.push_back(entry);
        }
        return found;
    }

    Daemon daemon{{.config = pool_toml("64M") + "[quota.default]\nprocess = '24M'\n"}};
};

TEST_F(PinmemctlBench, DefaultSizesStayWithinHalfTheQuota) {
    const Json ours = entries(bench_json({}).at("timings"), "pinmem");
    ASSERT_EQ(ours.size(), 2U);
    EXPECT_EQ(ours[0].at("bytes"), 2 * kMiB);
    EXPECT_EQ(ours[1].at("bytes"), 12 * kMiB);
    EXPECT_EQ(ours[1].at("resident").at("runs"), 3);
    EXPECT_GT(ours[1].at("resident").at("median_us"), 0);
    daemon.wait_until_idle();
}

TEST_F(PinmemctlBench, PrintsATableWithChurnOnRequest) {
    const Output output = bench({"--size", "23M", "--churn"});
    EXPECT_EQ(output.status, 0) << output.err;
    for (const char* part : {"RESIDENT", "\npinmem ", "\npinmem-churn ", "\nmlock ", "24 MiB"}) {
        EXPECT_CONTAINS(output.out, part);
    }
}

TEST_F(PinmemctlBench, AMethodThatFailsLateIsSkippedAndTheRestStand) {
    SKIP_UNLESS(Injector::is_available(), "needs seccomp's user notification");
    Injector injector;
    injector.arm({.error = ENOMEM,
                  .applies =
                      [](const SystemCall& call) {
                          return call.is_one_of({SYS_mlock, SYS_mlock2});
                      },
                  .skip = 2});
    const Json timings =
        bench_json({"--size", "2M"}, {.before_exec = injector.hook()}).at("timings");
    EXPECT_EQ(injector.fired().count, 1U);
    EXPECT_CONTAINS(entries(timings, "mlock").at(0).at("skipped").get<std::string>(), "ulimit -l");
    EXPECT_EQ(entries(timings, "unlocked").at(0).at("resident").at("runs"), 3);
}

TEST_F(PinmemctlBench, CountsTheTurnsOnAPoolThatIsNotReady) {
    SKIP_UNLESS(Injector::is_available(), "needs seccomp's user notification");
    Injector injector;
    const Daemon lacking(
        {.config = pool_toml("64M", "backing = 'shmem'"), .before_exec = injector.hook()});
    bench::HandOut hand_out("pinmem", must(bench::Session::open(lacking.socket())), true);
    const Memory first = must(hand_out.get(2 * kMiB));
    lacking.wait_until_filled();
    EXPECT_EQ(hand_out.busy_turns(), 0U);
    injector.arm(at_every_fallocate(ENOSPC));
    must(hand_out.put(first));
    const Memory second = must(hand_out.get(32 * kMiB));
    EXPECT_EQ(hand_out.busy_turns(), 1U);
    injector.disarm();
    must(hand_out.put(second));
}

TEST_F(PinmemctlBench, AnUnprivilegedUserGetsWhatTheLimitsAllow) {
    SKIP_UNLESS_ROOT();
    const Json results = bench_json(
        {"--size", "4M"}, {.user = kNobody, .before_exec = [] { set_limit(RLIMIT_MEMLOCK, 0); }});
    const Json& timings = results.at("timings");
    EXPECT_EQ(entries(timings, "pinmem").at(0).at("resident").at("runs"), 3);
    EXPECT_EQ(entries(timings, "unlocked").at(0).at("resident").at("runs"), 3);
    const Json locked = entries(timings, "mlock").at(0);
    EXPECT_TRUE(locked.at("resident").is_null());
    EXPECT_CONTAINS(locked.at("skipped").get<std::string>(), "ulimit -l");
}

TEST_F(PinmemctlBench, AGpuIsThePinAndItsCopiesAreTimed) {
    const RemoteGpu gpu;
    const Json results = bench_json({"--size", "4M"}, {.env = gpu.env()});
    EXPECT_CONTAINS(results.at("pin").get<std::string>(), "CUDA");
    for (const char* method : {"pinmem", "cudaHostAlloc"}) {
        EXPECT_EQ(entries(results.at("timings"), method).at(0).at("pinned").at("runs"), 3);
        EXPECT_GT(entries(results.at("copies"), method).at(0).at("gib_per_second"), 0);
    }
    EXPECT_GT(gpu.board().staged_copies, 0);
    EXPECT_EQ(gpu.board().registered_bytes, 0);
    EXPECT_EQ(gpu.board().unregistered_after_unmap, 0);
    EXPECT_EQ(gpu.board().active_devices, 0);
}

TEST_F(PinmemctlBench, AnExclusiveGpuIsLeftAlone) {
    const RemoteGpu gpu;
    const Json results = bench_json({"--size", "2M"}, {.env = gpu.env("exclusive")});
    EXPECT_EQ(results.at("gpu_skipped"), "no CUDA device is free to share");
    EXPECT_TRUE(results.at("copies").empty());
}

TEST_F(PinmemctlBench, FailuresNameTheirCause) {
    const Output refused = bench({"--size", "32M"});
    EXPECT_EQ(refused.status, 1);
    EXPECT_CONTAINS(refused.err, "quota");
    EXPECT_EQ(bench({"--size", "0"}).status, 2);
    daemon.stop();
    EXPECT_EQ(bench({}).status, 3);
}

}  // namespace
}  // namespace pinmem::test
