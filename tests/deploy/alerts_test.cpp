// The alert rules fire when they should, and ask only for metrics that pinmemctl writes.
#include <sstream>

#include "tests/support/testing.hpp"

namespace pinmem::test {
namespace {

std::string source_path(std::string_view path) {
    return concat(locate("SOURCE_DIR", "."), '/', path);
}

TEST(Alerts, PromtoolPassesTheirTests) {
    SKIP_UNLESS(run({"sh", "-c", "command -v promtool"}).status == 0, "needs promtool");
    const Output output =
        run({"promtool", "test", "rules", source_path("tests/deploy/alerts_test.yml")});
    EXPECT_EQ(output.status, 0) << output.out << output.err;
}

TEST(Alerts, EveryMetricThatTheyNameIsWritten) {
    const Bus bus;
    const Daemon daemon(
        {.config = pool_toml("16M") + "[quota.default]\nuser = '8M'\n", .bus = &bus});
    RawClient client = daemon.connect();
    const RawSlice slice = must(client.acquire({.bytes = 2 * kMiB}));
    const Output metrics = run({pinmemctl_path(), "metrics"}, {.env = daemon.client_env()});

    const Output names =
        run({"grep", "-oE", "pinmem_[a-z_]+", source_path("tools/prometheus/alerts.yml")});
    ASSERT_EQ(names.status, 0);
    std::istringstream lines(names.out);
    for (std::string name; lines >> name;) {
        EXPECT_TRUE(contains(metrics.out, concat('\n', name, ' ')) ||
                    contains(metrics.out, concat('\n', name, '{')))
            << name;
    }
}

}  // namespace
}  // namespace pinmem::test
