#include "libclient/src/alloc/ring/ring.hpp"

#include <algorithm>

#include "common/signals.hpp"
#include "libclient/src/session/deadline.hpp"

using namespace pinmem;
using namespace pinmem::heap;
using client::Deadline;

// For a call that drops the lock: keeps destroy and reset waiting until the result is gone.
auto pinmem_ring::visit(Lock& lock) {
    ++visitors_;
    return client::ScopeExit([this, &lock] {
        if (!lock) lock.lock();
        if (--visitors_ == 0 && closed_) changed_.notify_all();
    });
}

pinmem_ring::pinmem_ring(pinmem_client* client, std::span<const size_t> field_bytes,
                         const pinmem_ring_options& options, const pinmem_acquire_options& acquire)
    : source_(client, acquire), alignment_(options.alignment), batches_(options.depth) {
    order_.reserve(batches_.size());
    for (pinmem_batch& batch : batches_) {
        for (const size_t bytes : field_bytes) batch.fields.push_back({.capacity = bytes});
        batch.state = State::kLost;
    }
}

pinmem_ring::~pinmem_ring() {
    {
        Lock lock(mutex_);
        stop(lock);
    }
    for (const pinmem_batch& batch : batches_) {
        if (batch.fence) batch.fence->wait(PINMEM_WAIT_FOREVER);
    }
}

// The ring is new or closed, so no other thread looks at a batch that is lost.
Status pinmem_ring::acquire_batches() {
    const Deadline deadline = source_.deadline();
    for (pinmem_batch& batch : batches_) {
        if (batch.state != State::kLost) continue;
        if (Status status = batch.acquire(source_, alignment_, deadline); !status) return status;
        batch.state = State::kFree;
    }
    return {};
}

void pinmem_ring::release_inherited() {
    if (!mutex_.try_lock()) return;
    if (!resetting_) {
        for (pinmem_batch& batch : batches_) batch.slice.reset();
    }
    mutex_.unlock();
}

Status pinmem_ring::start(Produce produce) {
    const Lock lock(mutex_);
    if (producer_.joinable()) {
        return pinmem::fail(EBUSY, "the ring has a producer already (reset it for another epoch)");
    }
    if (!accepts_begins()) return refuse_ended();
    try {
        const SignalsBlocked blocked;
        producer_ = std::thread([this, produce = std::move(produce)] {
            pthread_setname_np(pthread_self(), "pinmem-ring");
            while (produce_one(produce)) {
            }
        });
    } catch (const std::system_error& error) {
        return kernel_error(error.code().value(), "cannot start a producer (check ulimit -u)");
    }
    producer_id_ = producer_.get_id();
    return {};
}

// However the callback ends, the consumer hears of it.
bool pinmem_ring::produce_one(const Produce& produce) {
    pinmem_batch* batch = nullptr;
    std::optional<Error> failure;
    // This also runs while pthread_exit unwinds the callback. Failing comes before giving the batch
    // back, or a later batch of another producer could slip into the gap.
    const client::ScopeExit unfinished([&] {
        if (!failure && batch == nullptr) return;
        client::quietly([&] {
            fail(failure.value_or(Error{ECANCELED, "its thread ended in the middle of a batch"}));
            return batch != nullptr ? cancel(batch) : Status();
        });
    });
    try {
        const auto begun = [this] {
            const client::NoCancel no_cancel;  // until the callback, where it fails the ring
            return begin(PINMEM_WAIT_FOREVER);
        }();
        if (!begun && begun.error().code == EPIPE) return false;
        if (begun) batch = *begun;
        const Result<bool> filled = begun ? produce(*batch) : begun.error();
        if (filled && *filled) return static_cast<bool>(commit(std::exchange(batch, nullptr)));
        if (filled) {
            finish();
            static_cast<void>(cancel(std::exchange(batch, nullptr)));
        } else {
            failure = filled.error();
        }
    } catch (const std::exception& error) {
        failure = {ECANCELED, error.what()};
    } catch (...) {
        if (!std::current_exception()) throw;  // pthread_exit
        failure = {ECANCELED, "its callback threw an exception"};
    }
    return false;
}

bool pinmem_ring::on_own_thread() {
    const Lock lock(mutex_);
    return producer_id_ == std::this_thread::get_id();
}

Result<pinmem_batch*> pinmem_ring::begin(uint32_t timeout_ms) {
    const Deadline deadline(timeout_ms);
    client::Backoff backoff(deadline);
    Lock lock(mutex_);
    const auto visiting = visit(lock);
    // Nobody would hear of it on the ring's own thread, which a close ends.
    const bool own_thread = producer_id_ == std::this_thread::get_id();
    Interrupts interrupts = own_thread ? Interrupts() : source_.interrupts();
    for (bool waited = false;; waited = true) {
        if (accepts_begins() && find(State::kFree) == nullptr) poll_fences(lock);
        if (!accepts_begins()) return refuse_ended();
        if (pinmem_batch* found = find(State::kFree)) {
            found->start_round(next_sequence_++);
            order_.push_back(found);
            return found;
        }
        if (!waited) ++counts_.producer_waits;
        if (deadline.passed()) {
            return pinmem::fail(ETIMEDOUT, "all ", batches_.size(),
                                " batches of the ring were in use for ", timeout_ms, " ms");
        }
        const bool polling = find(State::kFenced) != nullptr;
        const auto wake = polling ? backoff.next_wake() : deadline.within(kLongSleep);
        const Status status = interrupts.wait(changed_, lock, wake, "a free batch");
        if (!status) return status.error();
    }
}

void pinmem_ring::poll_fences(Lock& lock) {
    for (pinmem_batch& batch : batches_) {
        if (batch.state != State::kFenced) continue;
        FenceRef fence = batch.fence;
        lock.unlock();
        const int outcome = fence->poll();
        lock.lock();
        if (outcome != -EAGAIN && batch.fence.get() == fence.get()) {
            if (outcome != 0) fail_locked(fence->failure());
            batch.fence = {};
            batch.state = outcome == 0 ? State::kFree : State::kLost;
            changed_.notify_all();
        }
        lock.unlock();
        fence = {};  // the last reference calls out
        lock.lock();
    }
}

Status pinmem_ring::commit(pinmem_batch* batch) {
    const Lock lock(mutex_);
    if (Status status = check(batch, State::kFilling, "begun, and not yet committed"); !status)
        return status;
    if (closed_ || failure_) {
        make_free(*batch);
        return refuse_ended();
    }
    batch->state = State::kReady;
    ++counts_.produced;
    changed_.notify_all();
    return {};
}

Status pinmem_ring::cancel(pinmem_batch* batch) {
    const Lock lock(mutex_);
    if (Status status = check(batch, State::kFilling, "begun, and not yet committed"); !status)
        return status;
    make_free(*batch);
    return {};
}

void pinmem_ring::finish() {
    const Lock lock(mutex_);
    finished_ = true;
    changed_.notify_all();
}

void pinmem_ring::fail(const Error& cause) {
    const Lock lock(mutex_);
    fail_locked(
        pinmem::fail(cause.code, cause.figures, "the ring's producer failed: ", cause.message));
}

// A batch that lies behind an unfinished one is dropped: the consumer must not see a gap.
void pinmem_ring::fail_locked(Error error) {
    if (failure_) return;
    failure_ = std::move(error);
    const auto gap = std::ranges::find_if(
        order_, [](const pinmem_batch* batch) { return batch->state != State::kReady; });
    for (auto it = gap; it != order_.end(); ++it) {
        if ((*it)->state == State::kReady) (*it)->state = State::kFree;
    }
    order_.erase(gap, order_.end());
    changed_.notify_all();
}

Result<pinmem_batch*> pinmem_ring::next(uint32_t timeout_ms) {
    const Deadline deadline(timeout_ms);
    Lock lock(mutex_);
    const auto visiting = visit(lock);
    Interrupts interrupts = source_.interrupts();
    for (bool waited = false;; waited = true) {
        if (closed_) return refuse_ended();
        if (order_.empty() && failure_) return *failure_;
        if (order_.empty() && finished_) return nullptr;
        if (!order_.empty() && order_.front()->state == State::kReady) break;
        if (!waited) ++counts_.consumer_waits;
        if (deadline.passed()) {
            return pinmem::fail(ETIMEDOUT, "no batch of the ring was ready within ", timeout_ms,
                                " ms");
        }
        const auto wake = deadline.within(kLongSleep);
        const Status status = interrupts.wait(changed_, lock, wake, "the next batch");
        if (!status) return status.error();
    }
    pinmem_batch* batch = order_.front();
    batch->state = State::kReading;
    order_.erase(order_.begin());
    ++counts_.consumed;
    if (order_.empty() && (finished_ || failure_)) changed_.notify_all();

    // The consumer is the thread with a context, and may have got it after the ring was made.
    lock.unlock();
    batch->slice->register_if_wanted();
    return batch;
}

Status pinmem_ring::recycle(pinmem_batch* batch, pinmem_fence* fence) {
    const Lock lock(mutex_);
    if (Status status = check(batch, State::kReading, "taken, and not yet recycled"); !status)
        return status;
    batch->fence = FenceRef(fence);
    batch->state = fence != nullptr ? State::kFenced : State::kFree;
    changed_.notify_all();
    return {};
}

void pinmem_ring::close() {
    const Lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
}

void pinmem_ring::stop(Lock& lock) {
    closed_ = true;
    changed_.notify_all();
    if (std::thread producer = std::move(producer_); producer.joinable()) {
        lock.unlock();
        producer.join();
        lock.lock();
        producer_id_ = {};
    }
    changed_.wait(lock, [this] { return visitors_ == 0; });
}

Status pinmem_ring::reset() {
    if (on_own_thread()) return pinmem::fail(EDEADLK, "a ring's own producer cannot reset it");
    Lock lock(mutex_);
    if (std::exchange(resetting_, true))
        return pinmem::fail(EBUSY, "another thread resets the ring");
    stop(lock);
    const client::ScopeExit reset_over([&] {
        if (!lock) lock.lock();
        resetting_ = false;
    });
    if (find(State::kFilling) != nullptr || find(State::kReading) != nullptr) {
        return pinmem::fail(EBUSY,
                            "the ring cannot be reset while a batch is out (commit, cancel or "
                            "recycle it first)");
    }
    lock.unlock();
    if (Status status = acquire_batches(); !status) return status;
    lock.lock();

    while (!order_.empty()) make_free(*order_.back());
    finished_ = closed_ = false;
    failure_.reset();
    next_sequence_ = 0;
    return {};
}

pinmem_ring_stats pinmem_ring::stats() {
    const Lock lock(mutex_);
    pinmem_ring_stats stats = counts_;
    stats.held_bytes = source_.totals().held;
    stats.registered_bytes = source_.totals().registered();
    stats.fallback_bytes = source_.totals().fallback;
    for (const pinmem_batch* batch : order_) stats.ready += batch->state == State::kReady ? 1 : 0;
    return stats;
}

// By address first: a batch of another ring is not ours to look at.
Status pinmem_ring::check(const pinmem_batch* batch, State expected, const char* wanted) const {
    for (const pinmem_batch& ours : batches_) {
        if (&ours == batch && ours.state == expected) return {};
    }
    return pinmem::fail(EINVAL, "this call needs a batch of this ring that is ", wanted);
}

Error pinmem_ring::refuse_ended() const {
    if (closed_) return pinmem::fail(EPIPE, "the ring is closed");
    if (failure_) return pinmem::fail(EPIPE, "the ring has failed: ", failure_->message);
    return pinmem::fail(EPIPE, "the ring has finished (reset it for another epoch)");
}

pinmem_batch* pinmem_ring::find(State state) {
    const auto found = std::ranges::find_if(
        batches_, [state](const pinmem_batch& batch) { return batch.state == state; });
    return found != batches_.end() ? &*found : nullptr;
}

void pinmem_ring::make_free(pinmem_batch& batch) {
    std::erase(order_, &batch);
    batch.state = State::kFree;
    changed_.notify_all();
}
