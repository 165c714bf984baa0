// The kernel's behaviour that the design rests on, without a daemon. A failure here means that this
// kernel breaks an assumption, and explains failures elsewhere.
#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/files.hpp"
#include "protocol/transport.hpp"
#include "tests/integration/clients.hpp"
#include "tests/integration/kernel_pages.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::test {
namespace {

constexpr size_t kSize = 2 * kHugePage;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

Fd reopen(const Fd& file, int access) {
    return Fd(::open(concat("/proc/self/fd/", file.get()).c_str(), access | O_CLOEXEC));
}

// A file like an extent: on hugetlb, or else on shmem.
class Kernel : public testing::TestWithParam<bool> {
protected:
    void SetUp() override {
        if (GetParam()) {
            SKIP_UNLESS_HUGEPAGES();
            pages_.emplace(kSize / kHugePage);
        }
        file_.reset(::memfd_create("fact", MFD_CLOEXEC | MFD_ALLOW_SEALING |
                                               (GetParam() ? MFD_HUGETLB | MFD_HUGE_2MB : 0)));
        ASSERT_EQ(::fallocate(file_.get(), 0, 0, kSize), 0);
    }

    Fd locked_description(int access) const {
        Fd description = reopen(file_, access);
        const struct flock shared = {.l_type = F_RDLCK, .l_len = 1};
        must_call(::fcntl(description.get(), F_OFD_SETLK, &shared), "F_OFD_SETLK");
        return description;
    }
    bool is_locked() const {
        struct flock probe = {.l_type = F_WRLCK};
        must_call(::fcntl(file_.get(), F_OFD_GETLK, &probe), "F_OFD_GETLK");
        return probe.l_type != F_UNLCK;
    }

    HugepageLock lock_{HugepageLock::Mode::kExclusive};
    std::optional<AddedPages> pages_;
    Fd file_;
};

INSTANTIATE_TEST_SUITE_P(On, Kernel, testing::Bool(),
                         [](const auto& huge) { return huge.param ? "Hugetlb" : "Shmem"; });

TEST_P(Kernel, LockLastsExactlyAsLongAsTheMappingsOfItsDescription) {
    for (const int access : {O_RDWR, O_RDONLY}) {
        Mapping mapping(locked_description(access).get(), kSize, PROT_READ);
        EXPECT_TRUE(is_locked()) << "after the close";
        Child child([](Link& parent) { parent.meet_and_stay(); });
        child.meet();
        mapping.unmap();
        EXPECT_TRUE(is_locked()) << "while a child maps it";
        child.kill();
        EXPECT_FALSE(is_locked());
    }
}

TEST_P(Kernel, LockLastsWhileItsFdIsUnreadInASocket) {
    Child child([](Link& parent) { parent.meet_and_stay(); });
    child.meet();
    child.send_fd(locked_description(O_RDWR).get());
    EXPECT_TRUE(is_locked());
    child.kill();
    EXPECT_EVENTUALLY(!is_locked());
}

TEST_P(Kernel, LockShowsInProcLocksAfterEveryFdIsClosed) {
    struct stat file {};
    ASSERT_EQ(::fstat(file_.get(), &file), 0);
    const std::string inode = concat(':', file.st_ino, ' ');
    Mapping mapping(locked_description(O_RDWR).get(), kSize, PROT_READ);
    file_.reset();
    EXPECT_CONTAINS(must(read_file("/proc/locks")), inode);
    mapping.unmap();
    EXPECT_FALSE(contains(must(read_file("/proc/locks")), inode));
}

TEST_P(Kernel, InotifyReportsTheLastUnmap) {
    const Fd events(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    const std::string path = concat("/proc/self/fd/", file_.get());
    ASSERT_GE(::inotify_add_watch(events.get(), path.c_str(), IN_CLOSE), 0);
    Mapping mapping(reopen(file_, O_RDWR).get(), kSize, PROT_READ);
    std::array<char, sizeof(inotify_event)> event{};
    EXPECT_EQ(::read(events.get(), &event, sizeof(event)), -1);
    mapping.unmap();
    EXPECT_EVENTUALLY(::read(events.get(), &event, sizeof(event)) > 0);
}

TEST_P(Kernel, TrimKeepsTheHeadAndTakesTheTailFromMappings) {
    const Mapping mapping(file_.get(), kSize, kReadWrite);
    fill(mapping.bytes(), 'a');
    ASSERT_EQ(::ftruncate(file_.get(), kHugePage), 0);
    EXPECT_TRUE(is_all(mapping.bytes().first(kHugePage), 'a'));
    EXPECT_TRUE(raises_sigbus(&mapping.bytes()[kHugePage]));
    ASSERT_EQ(::ftruncate(file_.get(), 0), 0);
    EXPECT_TRUE(raises_sigbus(mapping.bytes().data()));
}

TEST_P(Kernel, SealsStopGrowingAndFurtherSealsButNotShrinking) {
    ASSERT_EQ(::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL), 0);
    EXPECT_EQ(::ftruncate(file_.get(), 2 * kSize), -1);
    EXPECT_EQ(::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK), -1);
    EXPECT_EQ(::ftruncate(file_.get(), 0), 0);
}

TEST_P(Kernel, OnlyTheModeStopsAReaderFromReopeningForWriting) {
    SKIP_UNLESS_ROOT();
    const Fd read_only = reopen(file_, O_RDONLY);
    EXPECT_EQ(in_child([&] { EXPECT_TRUE(reopen(read_only, O_RDWR)); }, kNobody), 0);
    ASSERT_EQ(::fchmod(file_.get(), 0600), 0);
    EXPECT_EQ(in_child([&] { EXPECT_FALSE(reopen(read_only, O_RDWR)); }, kNobody), 0);
}

TEST_P(Kernel, PinnedPageOutlivesItsFileAndIsNotReused) {
    SKIP_UNLESS_IO_URING();
    Mapping mapping(file_.get(), kSize, kReadWrite);
    fill(mapping.bytes(), 'a');
    std::optional<Pin> pin(mapping.bytes().first(kHugePage));
    mapping.unmap();
    const int64_t free_before = GetParam() ? hugepage_count("free_hugepages") : 0;
    ASSERT_EQ(::ftruncate(file_.get(), 0), 0);
    if (GetParam()) {
        EXPECT_EQ(hugepage_count("free_hugepages"), free_before + 1);
    }
    ASSERT_EQ(::fallocate(file_.get(), 0, 0, kHugePage), 0);
    const Mapping successor(file_.get(), kHugePage, kReadWrite);
    EXPECT_TRUE(is_all(successor.bytes(), 0));
    fill(successor.bytes(), 'b');
    EXPECT_TRUE(is_all(pin->read(), 'a'));
}

TEST(KernelHugetlb, PagesInUseSurviveAShrinkOfThePoolAndThenLeaveIt) {
    SKIP_UNLESS_HUGEPAGES();
    const HugepageLock lock(HugepageLock::Mode::kExclusive);
    const SparePages spare;
    const int64_t first = hugepage_count();
    std::optional<AddedPages> pages(1);
    Mapping mapping(-1, kHugePage, kReadWrite, kAnonymousHugePages);
    fill(mapping.bytes(), 'a');
    pages.reset();
    EXPECT_EQ(hugepage_count(), first + 1);
    EXPECT_TRUE(is_all(mapping.bytes(), 'a'));
    mapping.unmap();
    EXPECT_EVENTUALLY(hugepage_count() == first);
}

TEST(KernelSocket, UnreadFdsCountAgainstTheSendersLimit) {
    SKIP_UNLESS_ROOT();
    const auto sender = [] {
        set_limit(RLIMIT_NOFILE, 64);
        std::array<int, 2> ends{};
        ASSERT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
        const std::vector<int> fds(32, STDERR_FILENO);
        int error = 0;
        for (int sent = 0; sent < 4 && error == 0; ++sent) {
            error = protocol::send_packet(ends[0], ".", fds);
        }
        EXPECT_EQ(error, ETOOMANYREFS);
    };
    EXPECT_EQ(in_child(sender, kGames), 0);
}

}  // namespace
}  // namespace pinmem::test
