#include "tests/bench/sections.hpp"

namespace pinmem::bench {
namespace {

test::DaemonOptions daemon_options(const PoolOptions& pool) {
    using Start = test::DaemonOptions::Start;
    const std::string pages =
        concat("backing = 'hugetlb'\npage_size = '", pool.page_size == kGiB ? "1G" : "2M", "'");
    return {.config =
                concat(test::pool_toml(concat(pool.bytes / kMiB, 'M'), pages),
                       "[daemon]\nlog_level = 'warning'\n",
                       pool.workers > 0 ? concat("workers = ", pool.workers, '\n') : "", pool.more),
            .start = pool.wait_until_filled ? Start::kFilled : Start::kServing};
}

}  // namespace

Service::Service(const PoolOptions& pool)
    : daemon(daemon_options(pool)), session(must(Session::open(daemon.socket()))) {}

}  // namespace pinmem::bench
