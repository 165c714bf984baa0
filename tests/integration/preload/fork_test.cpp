// A child that is forked during a walk of the loader's list inherits the loader's lock, and hangs
// in its next dlopen. This program replaces dl_iterate_phdr, to fork at just that moment.
#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <list>
#include <thread>

#include "common/files.hpp"
#include "tests/integration/preload/fixture.hpp"

namespace pinmem::test {
namespace {

// A thread that forks. It has been made once the fork is done, or waits for a lock.
class Forker {
public:
    Forker() {
        EXPECT_EVENTUALLY(forked_ || waits_for_lock());
        had_to_wait = !forked_;
    }

    bool had_to_wait = false;

private:
    void fork() {
        id_ = ::gettid();
        const pid_t child = ::fork();
        if (child == 0) ::_exit(0);
        forked_ = true;
        ::waitpid(child, nullptr, 0);
    }

    bool waits_for_lock() const {
        const auto call = read_file(concat("/proc/self/task/", id_.load(), "/syscall"));
        return call && call->starts_with(concat(SYS_futex, ' '));
    }

    std::atomic<pid_t> id_ = 0;
    std::atomic<bool> forked_ = false;
    std::jthread thread_{[this] { fork(); }};
};

// If set, each walk of this thread adds one.
constinit thread_local std::list<Forker>* forkers = nullptr;

TEST_F(Preload, AForkWaitsWhileTheLibraryWalksTheLoadersList) {
    with_cuda([&](const Cuda& cuda) {
        std::list<Forker> tried;
        forkers = &tried;
        EXPECT_EQ(cuda.free(cuda.allocate(4 * kMiB)), 0);
        forkers = nullptr;
        EXPECT_FALSE(tried.empty());
        for (const Forker& forker : tried) EXPECT_TRUE(forker.had_to_wait);
    });
}

}  // namespace
}  // namespace pinmem::test

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int dl_iterate_phdr(int (*visit)(dl_phdr_info*, size_t, void*), void* argument) {
    if (pinmem::test::forkers != nullptr) pinmem::test::forkers->emplace_back();
    return reinterpret_cast<decltype(&dl_iterate_phdr)>(::dlsym(RTLD_NEXT, "dl_iterate_phdr"))(
        visit, argument);
}
