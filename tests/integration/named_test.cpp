// Named slices: creating, publishing, opening, access, persistence, listing and removal.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <list>

#include "tests/integration/clients.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test {
namespace {

constexpr size_t kSize = 4 * kMiB;
constexpr pinmem_open_options kRootsForReading{.flags = PINMEM_OTHER_OWNER, .owner = 0};
constexpr pinmem_open_options kRootsForWriting{.flags = PINMEM_OTHER_OWNER | PINMEM_WRITABLE};

class Named : public testing::Test {
protected:
    explicit Named(const std::string& config = pool_toml("32M")) : daemon_({.config = config}) {}

    // Full of 'a'.
    Slice published(const pinmem_acquire_options& options, size_t size = kSize) const {
        Slice slice = client_.acquire_filled(size, 'a', options);
        must(slice.publish());
        return slice;
    }
    void persist(const std::string& name, size_t size = kHugePage) const {
        published({.flags = PINMEM_PERSIST, .name = name.c_str()}, size).release();
    }
    // A child that has created "data" when it meets its parent, and never publishes it.
    Child::Body idle_creator() const {
        return [this](Link& parent) {
            const Slice slice = client_.acquire_filled(kSize, 'c', {.name = "data"});
            parent.meet_and_stay();
        };
    }
    std::vector<std::string> names() const {
        std::vector<std::string> all;
        for (const Name& entry : client_.list()) all.push_back(entry.name);
        return all;
    }
    int error_opening(const User& user, const char* name, const pinmem_open_options& options) {
        Child child(
            user, [&](Link& parent) { parent.send_number(error_of(client_.open(name, options))); });
        return static_cast<int>(child.receive_number());
    }

    Daemon daemon_;
    Client client_{daemon_};
};

TEST_F(Named, EightProcessesRaceToCreateOneAndShareIt) {
    constexpr int kRacers = 8;
    std::list<Child> racers;
    for (int index = 0; index < kRacers; ++index) {
        racers.emplace_back([&](Link& parent) {
            const Client client(daemon_);
            parent.meet();
            parent.receive();
            const Slice slice = client.acquire(kSize, {.name = "data"});
            slice.bytes()[index] = 'r';
            if (slice.has(PINMEM_SLICE_CREATED)) must(slice.publish());
            parent.send_number(slice.has(PINMEM_SLICE_CREATED) ? 1 : 0);
            parent.receive();
            EXPECT_TRUE(is_all(slice.bytes().first(kRacers), 'r'));
        });
    }
    for (Child& racer : racers) racer.meet();
    for (Child& racer : racers) racer.send();
    std::vector<Child*> creators;
    std::vector<Child*> others;
    for (Child& racer : racers) (racer.receive_number() == 1 ? creators : others).push_back(&racer);
    ASSERT_EQ(creators.size(), 1U);
    EXPECT_EQ(daemon_.stats().user_used, kSize);
    EXPECT_EQ(client_.list().at(0).info.holders, kRacers);

    creators[0]->kill();
    EXPECT_EVENTUALLY(client_.list().at(0).info.holders == kRacers - 1);
    use_the_rest(daemon_, 32 * kMiB - kSize);
    EXPECT_EQ(daemon_.stats().user_used, kSize);
    for (Child* other : others) {
        other->send();
        EXPECT_EQ(other->wait(), 0);
    }
    daemon_.wait_until_idle();
    EXPECT_TRUE(names().empty());
}

TEST_F(Named, RacersShareOneSliceAlsoWhenItsCreatorHadToWaitForRoom) {
    Slice all = client_.acquire(32 * kMiB);
    const protocol::Acquire request{.bytes = kSize, .timeout_ms = kLongWaitMs, .name = "data"};
    RawClient first = daemon_.connect();
    RawClient second = daemon_.connect();
    start_waiting(first, request);
    start_waiting(second, request);
    all.release();
    const RawSlice created = must(first.receive_slice());
    const RawSlice opened = must(second.receive_slice());
    EXPECT_EQ(created.grant.lease, opened.grant.lease);
    EXPECT_NE(created.grant.flags & protocol::kIsCreator, 0U);
    EXPECT_EQ(opened.grant.flags & protocol::kIsCreator, 0U);
    EXPECT_EQ(daemon_.stats().leased, kSize);
}

TEST_F(Named, CreateOrOpenChecksTheSizeAndExclusiveCreation) {
    const Slice slice = client_.acquire(1000, {.name = "data"});
    EXPECT_EQ(error_of(client_.try_acquire(1001, {.name = "data"})), EEXIST);
    EXPECT_EQ(error_of(client_.try_acquire(1000, {.flags = PINMEM_EXCLUSIVE, .name = "data"})),
              EEXIST);
    const Slice again = client_.acquire(1000, {.name = "data"});
    EXPECT_EQ(again.info().id, slice.info().id);
    EXPECT_EQ(again.info().requested_size, 1000U);
}

TEST_F(Named, IsChargedToTheUserAndNotToTheProcess) {
    const Slice slice = published({.name = "data"});
    const Slice opened = must(client_.open("data"));
    EXPECT_EQ(client_.stats().user_bytes, kSize);
    EXPECT_EQ(client_.stats().process_bytes, 0U);
}

TEST_F(Named, OpensOnlyOncePublishedAndBringsItsMetadata) {
    EXPECT_EQ(error_of(client_.open("data")), ENOENT);
    const Slice slice = client_.acquire_filled(kSize, 'a', {.name = "data"});
    EXPECT_EQ(error_of(client_.open("data")), EAGAIN);
    EXPECT_EQ(error_of(client_.open("data", {.timeout_ms = 20})), ETIMEDOUT);

    std::string metadata(PINMEM_MAX_METADATA, '\xff');
    metadata[1] = '\0';
    EXPECT_NE(error_of(slice.publish(metadata + "x")), 0);
    must(slice.publish(metadata));
    const Slice opened = must(client_.open("data"));
    const pinmem_slice_info info = opened.info();
    EXPECT_EQ(std::string(static_cast<const char*>(info.metadata), info.metadata_size), metadata);
    EXPECT_TRUE(opened.has(PINMEM_SLICE_PUBLISHED));
    EXPECT_FALSE(opened.has(PINMEM_SLICE_WRITABLE));
    EXPECT_TRUE(is_all(opened.bytes(), 'a'));
}

TEST_F(Named, DaemonRefusesOversizedMetadata) {
    RawClient raw = daemon_.connect();
    const RawSlice slice = must(raw.acquire({.bytes = 1, .name = "data"}));
    const std::string metadata(protocol::kMaxMetadataBytes + 1, 'm');
    EXPECT_NE(error_of(raw.call<protocol::Done>(protocol::Publish{slice.grant.lease, metadata})),
              0);
    EXPECT_EQ(error_of(client_.open("data")), EAGAIN);
}

TEST_F(Named, OpenCanWaitForANameThatDoesNotExistYet) {
    RawClient waiting = daemon_.connect();
    start_waiting(waiting, protocol::Open{.name = "data", .timeout_ms = kLongWaitMs});
    const Slice slice = client_.acquire(kSize, {.name = "data"});
    waiting.stats();
    must(slice.publish("shape"));
    EXPECT_EQ(must(waiting.receive_slice()).grant.metadata, "shape");
}

TEST_F(Named, CreatorThatDiesUnpublishedWakesTheWaiters) {
    Child creator(idle_creator());
    creator.meet();
    std::array<RawClient, 2> waiters = {daemon_.connect(), daemon_.connect()};
    for (RawClient& waiter : waiters) {
        start_waiting(waiter, protocol::Open{.name = "data", .timeout_ms = protocol::kWaitForever});
    }
    creator.kill();
    for (RawClient& waiter : waiters) EXPECT_EQ(error_of(waiter.receive_slice()), EOWNERDEAD);
    daemon_.wait_until_idle();
    EXPECT_EQ(error_of(client_.open("data")), ENOENT);
}

TEST_F(Named, UnpublishedNameGoesWithItsCreatorEvenIfOthersMapIt) {
    Child creator(idle_creator());
    creator.meet();
    const Slice early = client_.acquire(kSize, {.name = "data"});
    EXPECT_EQ(error_of(early.publish()), EPERM);
    creator.kill();
    EXPECT_EVENTUALLY(error_of(client_.open("data")) == ENOENT);
    EXPECT_TRUE(is_all(early.bytes(), 'c'));
}

TEST_F(Named, OneWaiterTakesTheDeadCreatorsPlaceAndTheOtherWaitsForIt) {
    Child creator(idle_creator());
    creator.meet();
    protocol::Acquire request{.bytes = kSize, .flags = protocol::kWaitPublished, .name = "data"};
    RawClient first = daemon_.connect();
    RawClient second = daemon_.connect();
    EXPECT_EQ(error_of(first.acquire(request)), EAGAIN);
    request.timeout_ms = kLongWaitMs;
    start_waiting(first, request);
    start_waiting(second, request);
    creator.kill();

    const RawSlice created = must(first.receive_slice());
    EXPECT_NE(created.grant.flags & protocol::kIsCreator, 0U);
    EXPECT_TRUE(is_all(Mapping(created).bytes(), 0));
    second.stats();
    must(first.call<protocol::Done>(protocol::Publish{created.grant.lease}));
    EXPECT_EQ(must(second.receive_slice()).grant.lease, created.grant.lease);
}

TEST_F(Named, WritableOpenSharesItsWrites) {
    const Slice slice = published({.name = "data"});
    fill(must(client_.open("data", {.flags = PINMEM_WRITABLE})).bytes(), 'w');
    EXPECT_TRUE(is_all(slice.bytes(), 'w'));
}

// The kernel says so, where a store would end the process.
bool takes_a_write(const Slice& slice) {
    const Fd zeros(::open("/dev/zero", O_RDONLY | O_CLOEXEC));
    return ::read(zeros.get(), &slice.bytes().back(), 1) == 1;
}

TEST_F(Named, ReadOnlyFlagLetsOnlyTheCreatorWriteAndOnlyUntilItPublishes) {
    constexpr pinmem_acquire_options kReadOnly{.flags = PINMEM_READ_ONLY, .name = "data"};
    const Slice creator = client_.acquire(kSize, kReadOnly);
    EXPECT_TRUE(creator.has(PINMEM_SLICE_DRAFT) && creator.has(PINMEM_SLICE_WRITABLE));
    EXPECT_TRUE(takes_a_write(creator));
    fill(creator.bytes(), 'a');
    const Slice early = client_.acquire(kSize, kReadOnly);
    EXPECT_EQ(error_of(creator.publish(std::string(5000, 'm'))), EMSGSIZE);
    EXPECT_TRUE(creator.has(PINMEM_SLICE_DRAFT)) << "a failed publication changes nothing";
    must(creator.publish());

    const Slice late = client_.acquire(kSize, kReadOnly);
    for (const Slice* slice : {&creator, &early, &late}) {
        EXPECT_FALSE(slice->has(PINMEM_SLICE_DRAFT | PINMEM_SLICE_WRITABLE));
        EXPECT_FALSE(takes_a_write(*slice));
        EXPECT_TRUE(is_all(slice->bytes(), 'a'));
    }
    EXPECT_TRUE(takes_a_write(client_.acquire(kSize, {.name = "data"})));
    EXPECT_EQ(error_of(client_.try_acquire(kSize, {.flags = PINMEM_READ_ONLY})), EINVAL);
}

TEST_F(Named, ReadOnlyHolderCannotGetWriteAccess) {
    SKIP_UNLESS_ROOT();
    const Slice slice = published({.flags = PINMEM_DONTFORK, .mode = 0644, .name = "data"});
    const auto reader = [&] {
        RawClient raw = daemon_.connect();
        raw.send(protocol::Open{.name = "data", .owner = 0});
        const RawSlice opened = must(raw.receive_slice());
        for (const Fd& extent : opened.fds) {
            const int fd = extent.get();
            const std::string path = concat("/proc/self/fd/", fd);
            const Mapping mapping(fd, kHugePage, PROT_READ);
            EXPECT_TRUE(is_all(mapping.bytes(), 'a'));
            EXPECT_EQ(::mprotect(mapping.bytes().data(), kHugePage, PROT_READ | PROT_WRITE), -1);
            EXPECT_EQ(::mmap(nullptr, kHugePage, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
            EXPECT_EQ(::madvise(mapping.bytes().data(), kHugePage, MADV_REMOVE), -1);
            EXPECT_EQ(::fchmod(fd, 0666), -1);
            EXPECT_EQ(::open(path.c_str(), O_RDWR | O_CLOEXEC), -1);
            EXPECT_EQ(::truncate(path.c_str(), 0), -1);
            EXPECT_EQ(::ftruncate(fd, 0), -1);
            EXPECT_EQ(::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kSize), -1);
            EXPECT_EQ(::pwrite(fd, "w", 1, 0), -1);
        }
    };
    EXPECT_EQ(in_child(reader, kNobody), 0);
    EXPECT_TRUE(is_all(slice.bytes(), 'a'));
}

TEST_F(Named, ReadOnlyHolderCannotShutOutLaterOpeners) {
    persist("data");
    RawClient raw = daemon_.connect();
    raw.send(protocol::Open{.name = "data"});
    const RawSlice held = must(raw.receive_slice());
    const struct flock exclusive = {.l_type = F_WRLCK};
    EXPECT_EQ(::fcntl(held.fds[0].get(), F_OFD_SETLK, &exclusive), -1);
    EXPECT_EQ(::flock(held.fds[0].get(), LOCK_EX | LOCK_NB), 0);
    EXPECT_EQ(error_of(client_.open("data")), 0);
}

TEST_F(Named, ModeDecidesWhatTheGroupAndOthersMayDo) {
    SKIP_UNLESS_ROOT();
    const User member{.uid = kGames.uid, .gid = kGames.gid, .groups = {::getgid()}};
    struct Case {
        uint32_t mode;
        int member_reads, member_writes, other_reads, other_writes;
    };
    for (const Case& expected : {Case{0, EACCES, EACCES, EACCES, EACCES},
                                 Case{0640, 0, EACCES, EACCES, EACCES}, Case{0664, 0, 0, 0, EACCES},
                                 Case{0666, 0, 0, 0, 0}, Case{0604, EACCES, EACCES, 0, EACCES}}) {
        SCOPED_TRACE(testing::Message() << "mode " << std::oct << expected.mode);
        const Slice slice = published({.mode = expected.mode, .name = "data"});
        EXPECT_EQ(error_opening(member, "data", kRootsForReading), expected.member_reads);
        EXPECT_EQ(error_opening(member, "data", kRootsForWriting), expected.member_writes);
        EXPECT_EQ(error_opening(kNobody, "data", kRootsForReading), expected.other_reads);
        EXPECT_EQ(error_opening(kNobody, "data", kRootsForWriting), expected.other_writes);
        must(client_.remove("data"));
    }
}

TEST_F(Named, EachUserHasItsOwnNamesAndSeesOnlyWhatItMayRead) {
    SKIP_UNLESS_ADMIN();
    const Slice secret = published({.name = "data"});
    const Slice shared = published({.mode = 0666, .name = "shared"});
    const auto other_user = [&] {
        EXPECT_EQ(names(), std::vector<std::string>{"shared"});
        EXPECT_EQ(error_of(client_.open("data")), ENOENT);
        EXPECT_EQ(error_of(client_.remove("shared", {.flags = PINMEM_OTHER_OWNER})), EPERM);
        const Slice opened = must(client_.open("shared", kRootsForReading));
        EXPECT_EQ(client_.stats().user_bytes, 0U);
        const Slice own = client_.acquire(kSize, {.flags = PINMEM_PERSIST, .name = "data"});
        EXPECT_TRUE(is_all(own.bytes(), 0));
        must(own.publish());
    };
    EXPECT_EQ(in_child(other_user, kNobody), 0);
    must(client_.remove("data", {.flags = PINMEM_OTHER_OWNER, .owner = kNobody.uid}));
    daemon_.wait_for_leased(2 * kSize);
    EXPECT_EQ(error_of(client_.open("data")), 0);
}

TEST_F(Named, GoesWithItsLastHolderUnlessPersistent) {
    published({.name = "passing"}).release();
    EXPECT_EQ(error_of(client_.open("passing")), ENOENT);
    client_.acquire(kSize, {.flags = PINMEM_PERSIST, .name = "unpublished"}).release();
    EXPECT_EQ(client_.stats().user_bytes, 0U);

    EXPECT_EQ(in_child([&] { persist("kept", kSize); }), 0);
    use_the_rest(daemon_, 32 * kMiB - kSize);
    EXPECT_TRUE(is_all(must(client_.open("kept")).bytes(), 'a'));
    EXPECT_EQ(client_.stats().user_bytes, kSize);
    must(client_.remove("kept"));
    EXPECT_EQ(client_.stats().user_bytes, 0U);
}

TEST_F(Named, TimeToLiveEndsTheNameButTakesNothingFromAHolder) {
    published({.flags = PINMEM_PERSIST, .name = "idle", .ttl_ms = 50}).release();
    published({.flags = PINMEM_PERSIST, .name = "ages", .ttl_ms = UINT64_MAX}).release();
    Slice held = published({.flags = PINMEM_PERSIST, .name = "held", .ttl_ms = 50});
    EXPECT_EVENTUALLY(names() == std::vector<std::string>{"ages"});
    daemon_.wait_for_leased(2 * kSize);
    EXPECT_TRUE(is_all(held.bytes(), 'a'));
    held.release();
    EXPECT_EQ(client_.stats().user_bytes, kSize);
}

TEST_F(Named, RemoveOnlyUnlinksTheName) {
    Slice old = published({.flags = PINMEM_PERSIST, .name = "data"});
    must(client_.remove("data"));
    EXPECT_EQ(error_of(client_.remove("data")), ENOENT);
    const Slice fresh = client_.acquire(2 * kSize, {.name = "data"});
    EXPECT_TRUE(is_all(fresh.bytes(), 0));
    EXPECT_TRUE(is_all(old.bytes(), 'a'));
    old.release();
    EXPECT_EQ(client_.stats().user_bytes, 2 * kSize);
    EXPECT_EQ(names(), std::vector<std::string>{"data"});
    must(client_.remove("data"));
    EXPECT_EQ(error_of(fresh.publish()), ENOENT);
}

TEST_F(Named, ListGivesSizeOwnerHoldersAndAge) {
    const Slice slice = published(
        {.flags = PINMEM_PERSIST, .mode = 0640, .name = "data", .ttl_ms = 3'600'000}, kSize - 5);
    Slice second = must(client_.open("data"));
    const pinmem_name_info info = client_.list().at(0).info;
    EXPECT_EQ(info.id, slice.info().id);
    EXPECT_EQ(info.size, kSize);
    EXPECT_EQ(info.requested_size, kSize - 5);
    EXPECT_EQ(info.owner, ::getuid());
    EXPECT_EQ(info.group, ::getgid());
    EXPECT_EQ(info.mode, 0640U);
    EXPECT_EQ(info.flags, uint32_t{PINMEM_SLICE_PUBLISHED | PINMEM_SLICE_PERSISTENT});
    EXPECT_EQ(info.holders, 2U);
    EXPECT_GT(info.ttl_left_ms, 3'000'000U);
    EXPECT_LE(info.ttl_left_ms, 3'600'000U);
    second.release();
    EXPECT_EQ(client_.list().at(0).info.holders, 1U);
    EXPECT_EVENTUALLY(client_.list().at(0).info.age_ms > info.age_ms);
}

TEST_F(Named, RemoveByPatternSparesTheKeepList) {
    for (const char* name : {"run/1", "run/2", "run/best", "run/base-a", "other"}) persist(name);
    const std::array<const char*, 3> keep = {"run/best", "*/base-?", nullptr};
    const pinmem_remove_options options{.struct_size = sizeof(options), .keep = keep.data()};
    size_t removed = 0;
    ASSERT_EQ(pinmem_remove_matching(client_.get(), "run/*", &options, &removed), 0);
    EXPECT_EQ(removed, 2U);
    EXPECT_EQ(names(), (std::vector<std::string>{"run/best", "run/base-a", "other"}));
    EXPECT_EQ(client_.stats().user_bytes, 3 * kHugePage);
}

TEST_F(Named, OddNamesAreRefusedClearlyOrKeptAsText) {
    for (const char* name : {"", "line\nbreak", "\x1b[2J", "\xff\xfe"}) {
        const Result<Slice> refused = client_.try_acquire(1, {.name = name});
        EXPECT_EQ(error_of(refused), EINVAL) << printable(name);
        EXPECT_CONTAINS(message_of(refused), "name");
        EXPECT_EQ(printable(message_of(refused)), message_of(refused));
        EXPECT_EQ(error_of(daemon_.connect().call<protocol::Grant>(protocol::Open{name})), EINVAL);
    }
    const std::string longest(PINMEM_MAX_NAME, 'n');
    EXPECT_EQ(error_of(client_.try_acquire(1, {.name = (longest + "n").c_str()})), ENAMETOOLONG);

    const std::vector<std::string> odd = {longest, "/", "../socket", "a//b/", "a/b",
                                          " ",     "*", "%s%n{}",    "模型"};
    for (const std::string& name : odd) persist(name);
    EXPECT_EQ(names(), odd);
    for (const std::string& name : odd) EXPECT_EQ(error_of(client_.remove(name)), 0) << name;
    daemon_.wait_until_idle();
}

class ManyNamed : public Named {
protected:
    ManyNamed() : Named(pool_toml("160M")) {}
};

TEST_F(ManyNamed, ListSpansSeveralMessages) {
    std::vector<std::string> all;
    while (all.size() * PINMEM_MAX_NAME < protocol::kMaxMessageBytes + 1000) {
        all.push_back(concat(1000 + all.size(), std::string(PINMEM_MAX_NAME - 4, 'n')));
        persist(all.back());
    }
    EXPECT_EQ(names(), all);
}

class CappedNamed : public Named {
protected:
    CappedNamed() : Named(pool_toml("32M") + "[limits]\npersistent = '6M'\n") {}
};

TEST_F(CappedNamed, PersistentBytesHaveTheirOwnCap) {
    persist("first", kSize);
    const pinmem_acquire_options second{.flags = PINMEM_PERSIST, .name = "second"};
    const Result<Slice> refused = client_.try_acquire(kSize, second);
    EXPECT_EQ(error_of(refused), EDQUOT);
    EXPECT_CONTAINS(message_of(refused), "persistent");
    EXPECT_EQ(client_.stats().user_bytes, kSize);
    EXPECT_EQ(error_of(client_.try_acquire(kSize, {.name = "passing"})), 0);
    must(client_.remove("first"));
    EXPECT_EQ(error_of(client_.try_acquire(kSize, second)), 0);
}

}  // namespace
}  // namespace pinmem::test
