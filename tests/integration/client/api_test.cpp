// Arguments, struct sizes, errors, fallbacks, named slices and the C++ types.
#include <sys/resource.h>
#include <sys/socket.h>

#include <cstring>
#include <thread>

#include "protocol/transport.hpp"
#include "tests/integration/client/helpers.hpp"

namespace pinmem::test {
namespace {

using detail::sized;

TEST(Arguments, NullIsRefusedOrIgnored) {
    const Client client = pageable_client();
    pinmem_slice* slice = nullptr;
    auto info = sized<pinmem_slice_info>();
    for (const int code : {
             pinmem_connect(nullptr, nullptr),
             pinmem_acquire(nullptr, 1, nullptr, &slice),
             pinmem_acquire(client.get(), 1, nullptr, nullptr),
             pinmem_get_stats(nullptr, nullptr),
             pinmem_get_stats(client.get(), nullptr),
             pinmem_slice_get_info(nullptr, &info),
             pinmem_slice_register(nullptr),
             pinmem_publish(nullptr, nullptr, 0),
             pinmem_open(client.get(), nullptr, nullptr, &slice),
             pinmem_list(client.get(), nullptr, nullptr),
             pinmem_remove(client.get(), nullptr, nullptr),
             pinmem_remove_matching(client.get(), nullptr, nullptr, nullptr),
         }) {
        EXPECT_EQ(code, -EINVAL);
    }
    EXPECT_EQ(slice, nullptr);
    EXPECT_EQ(pinmem_release(nullptr), 0);
    pinmem_disconnect(nullptr);
    EXPECT_EQ(pinmem_slice_data(nullptr), nullptr);
    EXPECT_EQ(pinmem_slice_size(nullptr) + pinmem_slice_iovecs(nullptr, nullptr, 5), 0U);
}

TEST(Arguments, BadOptionsNameTheirFault) {
    const Client client = pageable_client();
    const std::pair<pinmem_acquire_options, const char*> cases[] = {
        {{.flags = 1U << 20U}, "flags"},
        {{.flags = PINMEM_WRITABLE}, "flags"},
        {{.flags = PINMEM_PERSIST}, "need a name"},
        {{.registration = 3}, "registration 3"},
        {{.placement = 4}, "placement 4"},
        {{.placement = PINMEM_PLACE_NODE, .target = -1}, "target is -1"},
        {{.target = 1}, "target is 1"},
        {{.page_size = 3 * kMiB}, "power of two"},
        {{.name = ""}, "empty"},
        {{.name = "a\nb"}, "control characters"},
        {{.mode = 644, .name = "a"}, "octal"},
        {{.name = "a", .ttl_ms = 5}, "PINMEM_PERSIST"},
    };
    for (const auto& bad : cases) EXPECT_FAILS(client.acquire(1, bad.first), EINVAL, bad.second);
    EXPECT_FAILS(client.open(std::string(256, 'x')), ENAMETOOLONG, "255");
    EXPECT_FAILS(client.open("a", {.owner = 5}), EINVAL, "PINMEM_OTHER_OWNER");
    EXPECT_FAILS(client.acquire(1).publish(), EINVAL, "named");
    EXPECT_EQ(errno_of([&] { return client.open(std::string("a\0b", 3)); }), EINVAL);

    EXPECT_FAILS(Client({.flags = 1}), EINVAL, "flags");
    EXPECT_FAILS(Client({.fallback = 3}), EINVAL, "fallback 3");
    EXPECT_FAILS(Client({.driver = PINMEM_DRIVER_HOOKS}), EINVAL, "hooks");
    EXPECT_FAILS(Client({.unpin = [](void*, void*, size_t, void*) { return 0; }}), EINVAL, "both");
    EXPECT_FAILS(client_of(std::string(200, 'x')), ENAMETOOLONG, "socket path");
}

TEST(StructSizes, OlderAndNewerCallersWork) {
    const Client client = pageable_client();
    pinmem_slice* raw = nullptr;
    // An older caller's struct ends before this bad value.
    pinmem_acquire_options older{.struct_size = offsetof(pinmem_acquire_options, registration),
                                 .registration = 99};
    ASSERT_EQ(pinmem_acquire(client.get(), 1, &older, &raw), 0);
    const Slice slice(raw);
    older.struct_size = 0;
    EXPECT_EQ(pinmem_acquire(client.get(), 1, &older, &raw), -EINVAL);

    struct {
        pinmem_acquire_options known;
        uint64_t later;
    } newer{{.struct_size = sizeof(newer)}, 1};
    EXPECT_EQ(pinmem_acquire(client.get(), 1, &newer.known, &raw), -E2BIG);
    EXPECT_EQ(raw, slice.get());
    newer.later = 0;
    ASSERT_EQ(pinmem_acquire(client.get(), 1, &newer.known, &raw), 0);
    pinmem_release(raw);

    struct {
        pinmem_slice_info known;
        uint64_t later;
    } info{{.struct_size = offsetof(pinmem_slice_info, page_size), .page_size = 7}, 7};
    ASSERT_EQ(pinmem_slice_get_info(slice.get(), &info.known), 0);
    EXPECT_EQ(info.known.requested_size, 1U);
    EXPECT_EQ(info.known.page_size, 7U);
    info.known.struct_size = sizeof(info);
    ASSERT_EQ(pinmem_slice_get_info(slice.get(), &info.known), 0);
    EXPECT_EQ(info.later, 0U);
    EXPECT_EQ(info.known.struct_size, sizeof(info));
}

TEST(Errors, NoDaemonIsOneClearError) {
    EXPECT_FAILS(Client(), ECONNREFUSED, "cannot reach pinmemd at /nonexistent/socket");

    const TempDir dir;
    const Fd stale(::socket(AF_UNIX, SOCK_SEQPACKET, 0));
    const sockaddr_un address = must(protocol::socket_address(dir / "socket"));
    ASSERT_EQ(::bind(stale.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
    EXPECT_FAILS(client_of(dir / "socket", {.reconnect_ms = 10}), ECONNREFUSED, "start pinmemd");
}

TEST(Errors, ARefusalCarriesItsFiguresOnItsOwnThread) {
    const Daemon daemon({.config = pool_toml("64M") + "[quota.default]\nprocess = '8M'\n"});
    const Client client = client_of(daemon, {.fallback = PINMEM_FALLBACK_PAGEABLE});
    const Slice held = client.acquire(6 * kMiB);
    try {
        static_cast<void>(client.acquire(4 * kMiB));
        ADD_FAILURE() << "a quota refusal fell back";
    } catch (const Exception& error) {
        EXPECT_EQ(error.code().value(), EDQUOT);
        EXPECT_EQ(std::tuple(error.requested(), error.used(), error.limit()),
                  std::tuple(4 * kMiB, 6 * kMiB, 8 * kMiB));
        std::thread([] { EXPECT_STREQ(pinmem_last_error(), ""); }).join();
        EXPECT_STREQ(error.what(), pinmem_last_error());
    }
    EXPECT_EQ(pinmem_slice_register(nullptr), -EINVAL);
    EXPECT_EQ(Exception(-EINVAL).limit(), 0U);
    EXPECT_EQ(client.stats().headroom_bytes, 2 * kMiB);
}

TEST(Slices, ZeroBytesNeedNoDaemon) {
    Daemon daemon;
    const Client client = client_of(daemon);
    daemon.stop();
    const Slice slice = client.acquire(0, {.registration = PINMEM_REGISTER_REQUIRE});
    EXPECT_NE(slice.data(), nullptr);
    EXPECT_TRUE(slice.bytes().empty() && slice.iovecs().empty() && slice.extents().empty());
    EXPECT_STREQ(pinmem_backing_name(slice.info().backing), "none");
}

TEST(Slices, OutliveTheirClientAndAreReleasedOnce) {
    static_assert(!std::is_copy_constructible_v<Slice> && !std::is_copy_constructible_v<Client>);
    static_assert(std::is_nothrow_move_assignable_v<Slice>);
    const Daemon daemon;
    const size_t fds = count_fds(::getpid());
    Slice slice = client_of(daemon).acquire(3 * kMiB);
    EXPECT_EQ(slice.size(), 4 * kMiB);
    EXPECT_EQ(slice.info().requested_size, 3 * kMiB);
    EXPECT_EQ(slice.info().node, 0);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(slice.data()) % kHugePage, 0U);
    slice.as<uint32_t>().back() = 1;

    slice = client_of(daemon).acquire(1);
    EXPECT_EQ(daemon.stats().leased, 2 * kMiB);
    slice.release();
    EXPECT_FALSE(slice);
    EXPECT_EQ(daemon.stats().leased, 0U);
    EXPECT_EQ(count_fds(::getpid()), fds);
}

TEST(Slices, PlacementReachesTheDaemon) {
    const Daemon daemon;
    const Client client = client_of(daemon);
    EXPECT_EQ(client.acquire(1, {.placement = PINMEM_PLACE_SPREAD}).info().node, 0);
    const pinmem_acquire_options far{
        .flags = PINMEM_STRICT, .placement = PINMEM_PLACE_NODE, .target = 63};
    EXPECT_FAILS(client.acquire(1, far), ENODEV, "63");
    EXPECT_EQ(errno_of([&] { return client.acquire(1, {.page_size = kGiB}); }), ENODEV);
}

TEST(Slices, StayOutOfCoreDumps) {
    const Daemon daemon({.config = pool_toml("16M", "backing = 'shmem'")});
    const Slice slice = client_of(daemon).acquire(1);
    const std::string smaps = must(read_file("/proc/self/smaps"));
    const size_t flags = smaps.find("VmFlags:", smaps.find("/memfd:"));
    EXPECT_CONTAINS(smaps.substr(flags, smaps.find('\n', flags) - flags), " dd");
}

TEST(Fallbacks, ReportWhatTheyAre) {
    const Slice pageable = pageable_client().acquire(5000);
    EXPECT_STREQ(pinmem_backing_name(pageable.info().backing), "pageable");
    EXPECT_FALSE(has_flag(pageable, PINMEM_SLICE_LOCKED));
    EXPECT_EQ(pageable.size(), round_up(5000, pageable.info().page_size));
    EXPECT_EQ(pageable.info().id, 0U);
    EXPECT_EQ(pageable_client().stats().capacity_bytes, 0U);

    const Slice local = client_of(kNoSocket, {.fallback = PINMEM_FALLBACK_LOCAL}).acquire(5000);
    EXPECT_STREQ(pinmem_backing_name(local.info().backing), "local");
    EXPECT_TRUE(has_flag(local, PINMEM_SLICE_LOCKED));
    EXPECT_EQ(read_kib_field("/proc/self/status", "VmLck"), kSanitized ? 0 : local.size());
}

TEST(Fallbacks, RefuseWhatTheyCannotDo) {
    const Client client = pageable_client();
    EXPECT_FAILS(client.acquire(SIZE_MAX), ENOMEM, "more than the machine");
    EXPECT_FAILS(client.acquire(1, {.name = "a"}), ECONNREFUSED, "no fallback");
    const pinmem_acquire_options far{
        .flags = PINMEM_STRICT, .placement = PINMEM_PLACE_NODE, .target = 1000};
    EXPECT_FAILS(client.acquire(1, far), ENODEV, "node 1000");
}

TEST(Fallbacks, LocalFailsIfItCannotLock) {
    SKIP_UNLESS(!kSanitized, "sanitizers make mlock do nothing");
    const auto body = [] {
        set_limit(RLIMIT_MEMLOCK, 0);
        const Client client = client_of(kNoSocket, {.fallback = PINMEM_FALLBACK_LOCAL});
        EXPECT_FAILS(client.acquire(kMiB), ENOMEM, "ulimit -l is 0 B");
    };
    EXPECT_EQ(in_child(body, unprivileged()), 0);
}

TEST(Fallbacks, LastOnlyWhileThereIsNoDaemon) {
    Daemon daemon({.start = DaemonOptions::Start::kLater});
    const Client client =
        client_of(daemon, {.fallback = PINMEM_FALLBACK_PAGEABLE, .reconnect_ms = 20});
    EXPECT_EQ(client.acquire(1).info().backing, PINMEM_BACKING_PAGEABLE);
    daemon.start();
    EXPECT_EVENTUALLY(client.acquire(1).info().id != 0);
    daemon.stop();
    EXPECT_EQ(client.acquire(1).info().backing, PINMEM_BACKING_PAGEABLE);
}

TEST(NamedSlices, ArePublishedOpenedAndListed) {
    const Daemon daemon;
    const Client client = client_of(daemon);
    const Slice made = client.acquire(100, {.mode = 0640, .name = "a/b ü"});
    EXPECT_TRUE(made.created());
    made.as<int>()[3] = 42;
    EXPECT_EQ(errno_of([&] { return client.open("a/b ü"); }), EAGAIN);
    EXPECT_FAILS(made.publish(std::string(4097, 'x')), EMSGSIZE, "4096");
    const std::string metadata("x\0y", 3);
    made.publish(metadata);
    EXPECT_EQ(made.metadata(), metadata);

    const Slice opened = client.open("a/b ü");
    EXPECT_EQ(opened.as<const int>()[3], 42);
    EXPECT_EQ(opened.metadata(), metadata);
    EXPECT_STREQ(opened.info().name, "a/b ü");
    EXPECT_FALSE(opened.created() || has_flag(opened, PINMEM_SLICE_WRITABLE));
    const Slice writable = client.open("a/b ü", {.flags = PINMEM_WRITABLE});
    writable.as<int>()[3] = 43;
    EXPECT_EQ(made.as<int>()[3], 43);

    const std::vector<NamedSlice> names = client.list();
    ASSERT_EQ(names.size(), 1U);
    EXPECT_EQ(names[0].name, "a/b ü");
    EXPECT_EQ(std::tuple(names[0].info.requested_size, names[0].info.mode, names[0].info.holders),
              std::tuple(100U, 0640U, 3U));
    EXPECT_EQ(pinmem_list(
                  client.get(), [](void*, const pinmem_name_info*) { return 7; }, nullptr),
              7);
}

TEST(NamedSlices, MayBeEmpty) {
    const Daemon daemon;
    const Client client = client_of(daemon);
    client.acquire(0, {.flags = PINMEM_PERSIST, .name = "empty"}).publish("shape 0");
    const Slice opened = client.open("empty");
    EXPECT_EQ(opened.info().requested_size, 0U);
    EXPECT_EQ(opened.metadata(), "shape 0");
}

TEST(NamedSlices, AreRemovedByPatternOverManyPagesOfNames) {
    const Daemon daemon({.config = pool_toml("160M")});
    const Client client = client_of(daemon);
    const std::string tail(240, '.');
    std::vector<std::string> names{"model[1]", "other"};
    for (int i = 0; i < 70; ++i) names.push_back(concat("model", i, tail));
    for (const std::string& name : names) {
        client.acquire(1, {.flags = PINMEM_PERSIST, .name = name.c_str()}).publish();
    }
    EXPECT_EQ(client.list().size(), 72U);
    EXPECT_EQ(client.remove_matching("model*", {"model[1]", "model6[0-9]*"}), 60U);
    EXPECT_EQ(client.list().size(), 12U);
    client.remove("model[1]");
    EXPECT_EQ(errno_of([&] { client.remove("model[1]"); }), ENOENT);
}

}  // namespace
}  // namespace pinmem::test
