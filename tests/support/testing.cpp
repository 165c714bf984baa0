// Sends the harness's failures to GoogleTest. It is linked whole, for its initializer.
#include "tests/support/testing.hpp"

#include <cstdlib>

namespace pinmem::test {
namespace {

int count_failures() {
    const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info();
    if (test == nullptr) return 0;
    int count = 0;
    for (int i = 0; i < test->result()->total_part_count(); ++i) {
        count += test->result()->GetTestPartResult(i).failed() ? 1 : 0;
    }
    return count;
}

[[gnu::constructor]] void install_reporter() {
    reporter() = {.report = [](const std::string& message) { ADD_FAILURE() << message; },
                  .count = count_failures};
}

// No test may reach the machine's own service or bus by forgetting to name its own.
[[gnu::constructor]] void hide_the_machines_service() {
    ::setenv("PINMEM_SOCKET", "/nonexistent/socket", 1);
    ::setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/nonexistent/bus", 1);
}

}  // namespace
}  // namespace pinmem::test
