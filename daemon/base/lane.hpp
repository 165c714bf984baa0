// Workers, for whatever can take long. A lane is one queue, so work in different lanes never waits
// for each other. It starts a thread only when all that it has are busy, up to its limit.
//
// Some jobs block for as long as a client likes. Those name whose they are. No party runs more jobs
// than the limit, and when one has stalled all threads, the lane starts more for the others.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include "daemon/base/reactor.hpp"

namespace pinmem {

class Lane {
public:
    using Party = uint64_t;

    // `prepare` runs first on each thread. With one thread, jobs run in order.
    Lane(Reactor& reactor, std::string name, unsigned max_threads,
         std::function<void()> prepare = {});
    Lane(const Lane&) = delete;
    Lane& operator=(const Lane&) = delete;
    ~Lane() { stop(); }

    void submit(std::function<void()> job, Party party = 0);

    // Runs `work` here, and then `done` with its result on the loop's thread.
    template <typename Work, typename Done>
    void run(Work work, Done done, Party party = 0) {
        submit(
            [this, work = std::move(work), done = std::move(done)]() mutable {
                auto result = std::make_shared<std::invoke_result_t<Work&>>(work());
                reactor_.post([done = std::move(done), result = std::move(result)]() mutable {
                    done(std::move(*result));
                });
            },
            party);
    }

    // Waits for the jobs that are running, and drops the rest.
    void stop();

private:
    struct Share {
        unsigned admitted = 0;  // jobs that run or are in `jobs_`
        std::deque<std::function<void()>> behind;
    };

    void serve();
    // These two are called with the mutex.
    bool lacks_threads() const { return busy_ + jobs_.size() > threads_.size(); }
    void add_thread();
    void check_progress();

    Reactor& reactor_;
    std::string name_;
    unsigned max_threads_;
    std::function<void()> prepare_;

    std::mutex mutex_;
    std::condition_variable wake_;
    std::deque<std::pair<Party, std::function<void()>>> jobs_;
    std::map<Party, Share> shares_;
    std::vector<std::thread> threads_;
    size_t busy_ = 0;
    bool progressed_ = false;  // since the last check
    Timer check_;
    bool stopped_ = false;
};

}  // namespace pinmem
