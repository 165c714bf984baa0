#include "tests/integration/allocators/fixture.hpp"

#include <optional>
#include <vector>

namespace pinmem::test {
namespace {

class DaemonEnvironment : public testing::Environment {
public:
    void SetUp() override {
        daemon.emplace(
            DaemonOptions{.config = concat(pool_toml(concat(kPool / kMiB, 'M')),
                                           "[quota.default]\nprocess = '", kQuota / kMiB, "M'\n")});
    }
    void TearDown() override { daemon.reset(); }

    std::optional<Daemon> daemon;
};

auto* const environment =
    static_cast<DaemonEnvironment*>(testing::AddGlobalTestEnvironment(new DaemonEnvironment));

}  // namespace

Daemon& shared_daemon() {
    return environment->daemon.value();
}

bool all_bytes_are(const void* block, size_t bytes, int value) {
    const auto* first = static_cast<const unsigned char*>(block);
    return bytes == 0 || (*first == static_cast<unsigned char>(value) &&
                          std::memcmp(first, first + 1, bytes - 1) == 0);
}

pinmem_error_info last_error_info() {
    pinmem_error_info info{.struct_size = sizeof info};
    must_succeed(pinmem_last_error_info(&info));
    return info;
}

pinmem_heap_stats stats_of(pinmem_heap* heap) {
    pinmem_heap_stats stats{.struct_size = sizeof stats};
    must_succeed(pinmem_heap_get_stats(heap, &stats));
    return stats;
}

ManualFence::ManualFence(bool completes_when_waited_for) {
    pinmem_fence_options options{.struct_size = sizeof options, .user = new Shared(state_)};
    options.query = [](void* user) {
        State& state = **static_cast<Shared*>(user);
        ++state.queries;
        return state.outcome.load();
    };
    if (completes_when_waited_for) {
        options.wait = [](void* user) {
            State& state = **static_cast<Shared*>(user);
            ++state.waits;
            return state.outcome = 0;
        };
    }
    options.destroy = [](void* user) {
        const std::unique_ptr<Shared> state(static_cast<Shared*>(user));
        ++(*state)->destructions;
    };
    must_succeed(pinmem_fence_create(&options, &fence_));
}

pinmem_connect_options LimitedPinner::options() {
    return {.pin =
                [](void* user, void*, size_t bytes, int, void**) {
                    auto& self = *static_cast<LimitedPinner*>(user);
                    if (bytes > self.largest) return -E2BIG;
                    self.pinned += bytes;
                    return 0;
                },
            .unpin =
                [](void* user, void*, size_t bytes, void*) {
                    static_cast<LimitedPinner*>(user)->pinned -= bytes;
                    return 0;
                },
            .user = this};
}

bool within_one_registration(const pinmem_slice* slice, const void* block, size_t bytes) {
    std::vector<pinmem_range> pieces(pinmem_slice_registrations(slice, nullptr, 0));
    pinmem_slice_registrations(slice, pieces.data(), pieces.size());
    const size_t offset = address_of(block) - address_of(pinmem_slice_data(slice));
    for (const pinmem_range& piece : pieces) {
        if (piece.offset <= offset && offset + bytes <= piece.offset + piece.size) return true;
    }
    return false;
}

AllocatorTest::~AllocatorTest() {
    EXPECT_OK(pinmem_workspace_destroy_all());
    EXPECT_EQ(charged(), 0U);
    pinmem_disconnect(client);
}

void AllocatorTest::reconnect(pinmem_connect_options options) {
    const std::string socket = shared_daemon().socket();
    options.struct_size = sizeof options;
    if (options.socket_path == nullptr) options.socket_path = socket.c_str();
    if (options.reconnect_ms == 0) options.reconnect_ms = kPatience.count();
    pinmem_disconnect(std::exchange(client, nullptr));
    must_succeed(pinmem_connect(&options, &client));
}

HeapPtr AllocatorTest::make_heap(pinmem_heap_options options) const {
    options.struct_size = sizeof options;
    pinmem_heap* heap = nullptr;
    must_succeed(pinmem_heap_create(client, &options, &heap));
    return {heap, pinmem_heap_destroy};
}

}  // namespace pinmem::test
