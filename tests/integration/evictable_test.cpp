// Evictable slices in a real daemon, which has to learn from the kernel that one is idle.
#include "tests/integration/clients.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test::evictable_tests {
namespace {

constexpr size_t kPool = 16 * kMiB;
constexpr size_t kModel = 6 * kMiB;

class EvictableSlice : public testing::Test {
protected:
    Slice load(const char* name) const {
        Slice slice =
            client_.acquire_filled(kModel, *name, {.flags = PINMEM_EVICTABLE, .name = name});
        must(slice.publish());
        return slice;
    }

    Bus bus_;
    Daemon daemon_{{.config = pool_toml("16M"), .bus = &bus_}};
    Client client_{daemon_};
};

TEST_F(EvictableSlice, StaysUntilItsMemoryIsNeededAndThenShowsNobodyItsBytes) {
    load("a").release();
    load("b").release();
    EXPECT_EQ(client_.stats().evictable_bytes, 2 * kModel);
    EXPECT_EQ(client_.stats().user_bytes, 0U);
    EXPECT_NE(client_.list().at(0).info.flags & PINMEM_SLICE_EVICTABLE, 0U);
    EXPECT_TRUE(must(client_.open("a")).has(PINMEM_SLICE_EVICTABLE));

    use_the_rest(daemon_, kPool - kModel);
    EXPECT_EQ(error_of(client_.open("b")), ENOENT);
    EXPECT_TRUE(is_all(must(client_.open("a")).bytes(), 'a'));
    use_the_rest(daemon_, kPool);
    EXPECT_TRUE(client_.list().empty());
    EXPECT_TRUE(daemon_.wait_for_log("evicting \"a\""));
}

TEST_F(EvictableSlice, NeverGoesWhileAChildThatInheritedItLives) {
    Slice slice = load("a");
    Child heir([&](Link& parent) {
        parent.meet();
        parent.receive();
        EXPECT_TRUE(is_all(slice.bytes(), 'a'));
    });
    heir.meet();
    slice.release();
    EXPECT_EQ(error_of(client_.try_acquire(kPool)), ENOSPC);
    EXPECT_EQ(client_.stats().user_bytes, kModel);
    heir.send();
    EXPECT_EQ(heir.wait(), 0);
    EXPECT_EQ(error_of(client_.try_acquire(kPool, {.timeout_ms = kLongWaitMs})), 0);
}

TEST_F(EvictableSlice, KilledHoldersCopyIsKeptAndCausesNoRefusal) {
    Child holder([&](Link& parent) {
        const Slice slice = load("a");
        parent.meet_and_stay();
    });
    holder.meet();
    holder.kill();
    EXPECT_EVENTUALLY(client_.stats().evictable_bytes == kModel);
    EXPECT_EQ(error_of(client_.try_acquire(kPool)), 0);
}

TEST_F(EvictableSlice, OutlastsTheRevokeThatEndsAJobButNotAPlainOne) {
    load("a").release();
    must(bus_.call("RevokeUnshared", {"user", concat(::geteuid())}));
    EXPECT_EQ(client_.list().size(), 1U);
    must(bus_.call("Revoke", {"user", concat(::geteuid())}));
    EXPECT_EQ(client_.stats().evictable_bytes + client_.list().size(), 0U);
}

TEST_F(EvictableSlice, NeedsAName) {
    EXPECT_CONTAINS(message_of(client_.try_acquire(kModel, {.flags = PINMEM_EVICTABLE})),
                    "need a name");
}

}  // namespace
}  // namespace pinmem::test::evictable_tests
