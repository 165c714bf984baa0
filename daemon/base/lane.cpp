#include "daemon/base/lane.hpp"

#include <pthread.h>

#include <system_error>

namespace pinmem {

Lane::Lane(Reactor& reactor, std::string name, unsigned max_threads, std::function<void()> prepare)
    : reactor_(reactor),
      name_(std::move(name)),
      threads_for_each_(max_threads),
      prepare_(std::move(prepare)) {
    // The first thread starts now, so that a later failure to start one loses no job.
    threads_.emplace_back([this] { serve(); });
}

void Lane::submit(std::function<void()> job, Party party) {
    {
        const std::lock_guard lock(mutex_);
        if (stopped_) return;
        Share& share = shares_[party];
        if (share.admitted == threads_for_each_) return share.behind.push_back(std::move(job));
        ++share.admitted;
        jobs_.emplace_back(party, std::move(job));
        if (busy_ + jobs_.size() > threads_.size() && threads_.size() < max_threads_) {
            try {
                threads_.emplace_back([this] { serve(); });
            } catch (const std::system_error&) {
                max_threads_ = threads_.size();
            }
        }
    }
    wake_.notify_one();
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
