#include "daemon/base/lane.hpp"

#include <pthread.h>

#include <system_error>
#include <utility>

namespace pinmem {
namespace {

constexpr std::chrono::milliseconds kStalledAfter{10};
constexpr size_t kMostThreads = 1024;

}  // namespace

Lane::Lane(Reactor& reactor, std::string name, unsigned max_threads, std::function<void()> prepare)
    : reactor_(reactor),
      name_(std::move(name)),
      max_threads_(max_threads),
      prepare_(std::move(prepare)),
      check_(reactor, [this] { check_progress(); }) {
    // The first thread starts now, so that a later failure to start one loses no job.
    threads_.emplace_back([this] { serve(); });
}

void Lane::submit(std::function<void()> job, Party party) {
    {
        const std::lock_guard lock(mutex_);
        if (stopped_) return;
        Share& share = shares_[party];
        if (share.admitted == max_threads_) return share.behind.push_back(std::move(job));
        ++share.admitted;
        jobs_.emplace_back(party, std::move(job));
        if (lacks_threads() && threads_.size() < max_threads_) add_thread();
        if (lacks_threads() && !check_.running()) check_.start(kStalledAfter);
    }
    wake_.notify_one();
}

void Lane::add_thread() {
    try {
        threads_.emplace_back([this] { serve(); });
    } catch (const std::system_error&) {
        return;  // the next check tries again
    }
}

void Lane::check_progress() {
    const std::lock_guard lock(mutex_);
    if (stopped_ || !lacks_threads()) return;
    if (!std::exchange(progressed_, false)) {
        const size_t wanted = std::min(busy_ + jobs_.size(), kMostThreads);
        for (size_t count = threads_.size(); count < wanted; ++count) add_thread();
    }
    check_.start(kStalledAfter);
}

void Lane::stop() {
    {
        const std::lock_guard lock(mutex_);
        stopped_ = true;
    }
    wake_.notify_all();
    for (std::thread& thread : threads_) thread.join();
    threads_.clear();
    jobs_.clear();
    shares_.clear();
}

void Lane::serve() {
    pthread_setname_np(pthread_self(), name_.substr(0, 15).c_str());
    if (prepare_) prepare_();
    std::unique_lock lock(mutex_);
    for (;;) {
        wake_.wait(lock, [this] { return stopped_ || !jobs_.empty(); });
        if (stopped_) return;
        auto [party, job] = std::move(jobs_.front());
        jobs_.pop_front();
        ++busy_;
        lock.unlock();
        job();
        job = nullptr;  // what it holds may be slow to destroy
        lock.lock();
        --busy_;
        progressed_ = true;
        Share& share = shares_.at(party);
        if (!share.behind.empty()) {
            jobs_.emplace_back(party, std::move(share.behind.front()));
            share.behind.pop_front();
        } else if (--share.admitted == 0) {
            shares_.erase(party);
        }
    }
}

}  // namespace pinmem
