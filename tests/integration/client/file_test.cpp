// pinmem_read_files, on real files in and out of the page cache.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstring>
#include <pinmem/file.hpp>
#include <random>

#include "tests/integration/client/gpu_fixture.hpp"

namespace pinmem::test::file_tests {
namespace {

constexpr size_t kFileBytes = 8 * kMiB + 123;

std::string random_bytes(size_t size, unsigned seed) {
    std::string bytes(round_up(size, sizeof(uint64_t)), '\0');
    uint64_t word = seed;
    for (char *at = bytes.data(), *end = at + bytes.size(); at < end; at += sizeof(word)) {
        word = word * 6364136223846793005U + 1442695040888963407U;
        std::memcpy(at, &word, sizeof(word));
    }
    bytes.resize(size);
    return bytes;
}

// On a disk, which /tmp need not be.
struct File {
    explicit File(unsigned seed = 1) : bytes(random_bytes(kFileBytes, seed)) {
        must_call(::fchmod(fd.get(), 0644), "fchmod");
        must_call(::write(fd.get(), bytes.data(), bytes.size()), "write");
        must_call(::fsync(fd.get()), "fsync");
    }
    void evict(off_t from = 0) const { ::posix_fadvise(fd.get(), from, 0, POSIX_FADV_DONTNEED); }
    size_t cached_bytes() const {
        const size_t page = ::getpagesize();
        std::vector<unsigned char> pages(round_up(bytes.size(), page) / page);
        void* mapping = ::mmap(nullptr, bytes.size(), PROT_NONE, MAP_SHARED, fd.get(), 0);
        must_call(::mincore(mapping, bytes.size(), pages.data()), "mincore");
        ::munmap(mapping, bytes.size());
        return page * std::count(pages.begin(), pages.end(), 1);
    }
    bool is_in(const Slice& slice, size_t at = 0) const {
        return std::memcmp(slice.data() + at, bytes.data(), bytes.size()) == 0;
    }

    std::string bytes;
    Fd fd{static_cast<int>(must_call(::open("/var/tmp", O_TMPFILE | O_RDWR, 0600), "open"))};
};

uint64_t bytes_from_disk() {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_inblock * 512;
}

class ReadFiles : public testing::Test {
protected:
    void read(size_t at = 0, const pinmem_read_options& options = {}) const {
        read_into(slice.bytes().subspan(at, kFileBytes), file.fd.get(), 0, options);
    }

    File file;
    Slice slice = pageable_client().acquire(12 * kMiB);
};

TEST_F(ReadFiles, AnyRangesOfSeveralFilesArriveAndNothingElseIsWritten) {
    const File other(2);
    std::mt19937 random(15);
    const auto below = [&](size_t limit) {
        const size_t value = random() % limit;
        return random() % 2 == 0 ? value : round_down(value, ::getpagesize());
    };
    for (int round = 0; round < 12; ++round) {
        std::string expected(slice.size(), '.');
        std::memset(slice.data(), '.', slice.size());
        std::vector<pinmem_file_range> ranges;
        for (size_t at = 0; at < 6 * kMiB;) {
            const File& from = random() % 2 == 0 ? file : other;
            const size_t offset = below(kFileBytes);
            const size_t size =
                std::min(kFileBytes - offset, below(random() % 4 == 0 ? 5 * kMiB : 9000));
            ranges.push_back({from.fd.get(), 0, offset, size, slice.data() + at});
            expected.replace(at, size, from.bytes, offset, size);
            at = round_up(at + size, random() % 2 == 0 ? 1 : ::getpagesize());
        }
        file.evict(static_cast<off_t>(below(kFileBytes)));
        if (round % 2 == 1) other.evict();
        read_files(ranges, {.threads = round % 3U});
        ASSERT_EQ(std::memcmp(slice.data(), expected.data(), expected.size()), 0) << round;
    }
    EXPECT_EQ(::lseek(file.fd.get(), 0, SEEK_CUR), kFileBytes);
}

TEST_F(ReadFiles, NeighbouringRangesArriveInAnyOrder) {
    std::vector<pinmem_file_range> ranges;
    for (size_t end = kFileBytes, size = 1; end > 0; end -= size, size = std::min(3 * size, end)) {
        ranges.push_back({file.fd.get(), 0, end - size, size, slice.data() + 7 + end - size});
    }
    file.evict();
    read_files(ranges);
    EXPECT_TRUE(file.is_in(slice, 7));
}

TEST_F(ReadFiles, WhatIsNotCachedBypassesTheCacheAlsoWhenUnaligned) {
    file.evict();
    SKIP_UNLESS(file.cached_bytes() == 0, "/var/tmp is not on a disk");
    for (const size_t at : {0, 8285}) {
        read(at);
        EXPECT_TRUE(file.is_in(slice, at));
        EXPECT_EQ(file.cached_bytes(), 0);
    }
    read(1, {.flags = PINMEM_READ_BUFFERED});
    EXPECT_TRUE(file.is_in(slice, 1));
    EXPECT_GE(file.cached_bytes(), kFileBytes);
}

TEST_F(ReadFiles, OnlyTheUncachedPartComesFromTheDisk) {
    file.evict(4 * kMiB);
    SKIP_UNLESS(file.cached_bytes() == 4 * kMiB, "/var/tmp is not on a disk");
    const uint64_t before = bytes_from_disk();
    read();
    EXPECT_LT(bytes_from_disk() - before, 6 * kMiB);
    EXPECT_TRUE(file.is_in(slice));
    EXPECT_EQ(file.cached_bytes(), 4 * kMiB);
}

TEST_F(ReadFiles, AnotherUsersFileIsProbedToo) {
    SKIP_UNLESS(is_root(), "needs root");
    file.evict();
    SKIP_UNLESS(file.cached_bytes() == 0, "/var/tmp is not on a disk");
    const auto bypasses_the_cache = [&] {
        file.evict();
        EXPECT_EQ(in_child([&] { read(); }, kNobody), 0);
        return file.cached_bytes() < 2 * kMiB;
    };
    // A probe is fooled by its own read if that is over before the kernel looks again.
    EXPECT_EVENTUALLY(bypasses_the_cache());
    EXPECT_TRUE(file.is_in(slice));
}

TEST_F(ReadFiles, AFileThatCannotBeOpenedDirectlyIsReadAllTheSame) {
    must_call(::fchmod(file.fd.get(), 0), "fchmod");
    file.evict();
    EXPECT_EQ(in_child([&] { read(); }, unprivileged()), 0);
    EXPECT_TRUE(file.is_in(slice));

    // Its holes count as uncached, and shmem has no O_DIRECT before Linux 6.6.
    const Fd sparse(::memfd_create("sparse", MFD_CLOEXEC));
    must_call(::pwrite(sparse.get(), "end", 3, 5 * kMiB), "pwrite");
    read_into(slice.bytes().first(5 * kMiB + 3), sparse.get());
    EXPECT_TRUE(std::string_view(slice.as<char>().data(), 5 * kMiB + 3) ==
                std::string(5 * kMiB, '\0') + "end");
}

TEST_F(ReadFiles, AShortFileIsAnError) {
    for (const bool cached : {true, false}) {
        if (!cached) file.evict();
        EXPECT_FAILS(read_into(slice.bytes().first(kFileBytes + 1), file.fd.get()), ENODATA,
                     concat("ends before byte ", kFileBytes + 1));
        EXPECT_FAILS(read_into(slice.bytes().first(1), file.fd.get(), kTiB), ENODATA, "/var/tmp/");
    }
}

TEST_F(ReadFiles, MemoryThatIsRevokedIsAnErrorAndNoSignal) {
    // Revoking is truncating.
    const Fd extent(::memfd_create("extent", MFD_CLOEXEC));
    void* gone = ::mmap(nullptr, slice.size(), PROT_WRITE, MAP_SHARED, extent.get(), 0);
    for (const bool cached : {true, false}) {
        for (const size_t at : {0, 1}) {
            if (!cached) file.evict();
            EXPECT_FAILS(read_into({static_cast<std::byte*>(gone) + at, kFileBytes}, file.fd.get()),
                         EFAULT, "revoked");
        }
    }
    ::munmap(gone, slice.size());
}

TEST_F(ReadFiles, ProgressRunsFromNothingToAllAndCanStopIt) {
    std::vector<uint64_t> seen;
    const auto note = [](void* user, uint64_t done, uint64_t total) {
        EXPECT_EQ(total, kFileBytes);
        static_cast<std::vector<uint64_t>*>(user)->push_back(done);
        return 0;
    };
    read(0, {.progress = note, .user = &seen});
    ASSERT_GE(seen.size(), 2);
    EXPECT_EQ(seen.front(), 0);
    EXPECT_EQ(seen.back(), kFileBytes);
    EXPECT_TRUE(std::ranges::is_sorted(seen));

    EXPECT_FAILS(read(1, {.progress = [](void*, uint64_t, uint64_t) { return 1; }}), EINTR,
                 "after 0 B");
    EXPECT_TRUE(file.is_in(slice));
}

TEST_F(ReadFiles, ALongReadCanBeStoppedHalfway) {
    const Fd zeros(::open("/dev/zero", O_RDONLY | O_CLOEXEC));
    std::vector<pinmem_file_range> ranges;
    for (uint64_t offset = 0; offset < 50 * kGiB; offset += 2 * kMiB) {
        ranges.push_back({zeros.get(), 0, offset, 2 * kMiB, slice.data()});
    }
    uint64_t left = 0;
    const auto stop = [](void* user, uint64_t done, uint64_t total) {
        *static_cast<uint64_t*>(user) = total - done;
        return done > 0 ? 1 : 0;
    };
    EXPECT_FAILS(read_files(ranges, {.threads = 1, .progress = stop, .user = &left}), EINTR,
                 "interrupted");
    EXPECT_GT(left, 0);
}

TEST_F(ReadFiles, BadRangesAreRefusedBeforeAnythingIsRead) {
    const Daemon daemon;
    const Client client = client_of(daemon);
    const Slice named = client.acquire(1, {.name = "read-only"});
    named.publish();
    const Slice read_only = client.open("read-only");
    const Fd write_only(::open("/dev/null", O_WRONLY | O_CLOEXEC));
    const int fd = file.fd.get();
    const std::pair<pinmem_file_range, const char*> cases[] = {
        {{-1, 0, 0, 1, slice.data()}, "range 1: fd -1 is not open for reading"},
        {{write_only.get(), 0, 0, 1, slice.data()}, "not open for reading"},
        {{fd, 1, 0, 1, slice.data()}, "reserved"},
        {{fd, 0, UINT64_MAX, 2, slice.data()}, "no file has"},
        {{fd, 0, 0, 1, nullptr}, "NULL"},
        {{fd, 0, 0, 1, read_only.data()}, "read-only"},
        {{fd, 0, 0, 11, slice.data() + slice.size() - 10}, "its slice ends after 10"},
    };
    for (const auto& [range, cause] : cases) {
        const pinmem_file_range both[] = {{fd, 0, 0, 8, slice.data()}, range};
        EXPECT_FAILS(read_files(both), EINVAL, cause);
    }
    EXPECT_FAILS(read(0, {.flags = 2}), EINVAL, "flags");
    EXPECT_EQ(pinmem_read_files(nullptr, 1, nullptr), -EINVAL);
    EXPECT_EQ(pinmem_read_files(nullptr, 0, nullptr), 0);
    if (::fcntl(fd, F_SETFL, O_DIRECT) == 0) {
        EXPECT_FAILS(read(), EINVAL, "O_DIRECT");
    }
    EXPECT_EQ(slice.as<uint64_t>().front(), 0);

    const Fd folder(::open("/", O_RDONLY | O_CLOEXEC));
    EXPECT_FAILS(read_into(slice.bytes().first(1), folder.get()), EIO, "Is a directory");
}

TEST_F(ReadFiles, ItDoesNotWaitForARegistrationInTheBackground) {
    with_gpu([&](const TestGpu& gpu, GpuBoard& board) {
        gpu.start();
        board.fail("cuMemHostRegister", GpuBoard::kHang);
        slice = pageable_client().acquire(kFileBytes, {.flags = PINMEM_BACKGROUND});
        file.evict();
        read();
        EXPECT_TRUE(has_flag(slice, PINMEM_SLICE_REGISTERING));
        board.stop_failing();
        EXPECT_TRUE(slice.wait_registered());
        EXPECT_TRUE(file.is_in(slice));
        slice.release();
    });
}

}  // namespace
}  // namespace pinmem::test::file_tests
