// The books, with short ways to ask them for memory. A process's uid is its pid.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/books_driver.hpp"

namespace pinmem::test {

using Sizes = std::vector<uint64_t>;

class Books : public testing::Test, protected BooksDriver {
protected:
    void fill(uint64_t bytes, int node = 0, uint64_t unit = 2 * kMiB) {
        add_pool(bytes, node, unit);
        run();
    }

    uint64_t ask(uint32_t pid, uint64_t bytes, int timeout_ms = 0, core::Placement placement = {}) {
        core::Request asked = request(owner(pid, pid), bytes);
        if (timeout_ms > 0) asked.deadline = now + core::Milliseconds(timeout_ms);
        asked.placement = placement;
        books.submit(std::move(asked));
        return last_request;
    }

    // Throws unless there is exactly one.
    static core::Outcome only(std::vector<core::Outcome> outcomes) {
        if (outcomes.size() != 1) throw std::runtime_error(concat(outcomes.size(), " outcomes"));
        return std::move(outcomes[0]);
    }

    static int code(const core::Outcome& outcome) {
        return outcome.refusal ? outcome.refusal->error.code : 0;
    }

    core::Outcome get(uint32_t pid, uint64_t bytes, core::Placement placement = {}) {
        ask(pid, bytes, 0, placement);
        return only(run());
    }

    Sizes by_pool(const core::Outcome& outcome) {
        Sizes sizes(pools.all().size());
        for (const auto& piece : books.leases().find(outcome.lease)->pieces) {
            sizes[piece.pool] += piece.bytes / kMiB;
        }
        return sizes;
    }

    void limit(config::AccountKind kind, const std::string& key, uint64_t bytes) {
        accounts.set_rule({kind, key, key, {bytes}});
    }

    const core::Pool& pool(core::PoolId id = 0) { return pools[id]; }
};

}  // namespace pinmem::test
