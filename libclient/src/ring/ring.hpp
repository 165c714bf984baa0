// The prefetch ring: a fixed set of batches, and the order in which they were begun.
//
// One lock and one condition guard everything, as batches are few and large. Every way of ending
// is a state that all waiters check, so none can be left waiting. Fences are polled with the lock
// dropped and never blocked on, so that a close also wakes a producer that waits for a copy.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "libclient/src/ring/batch.hpp"

struct pinmem_ring {
public:
    pinmem_ring(pinmem_client* client, std::span<const size_t> field_bytes,
                const pinmem_ring_options& options, const pinmem_acquire_options& acquire);
    pinmem_ring(const pinmem_ring&) = delete;
    pinmem_ring& operator=(const pinmem_ring&) = delete;
    ~pinmem_ring();

    int acquire_batches();
    int start(pinmem_produce_fn produce, void* user);

    int begin(uint32_t timeout_ms, pinmem_batch*& batch);
    int commit(pinmem_batch* batch);
    int cancel(pinmem_batch* batch);
    void finish();
    void fail(pinmem::Error error);

    int next(uint32_t timeout_ms, pinmem_batch*& batch);
    int recycle(pinmem_batch* batch, pinmem_fence* fence);
    void close();
    int reset();
    pinmem_ring_stats stats();

    bool on_own_thread();
    bool inherited() const { return source_.inherited(); }
    // In a forked child, where its lock, its condition and its thread cannot be used.
    void release_inherited();

private:
    using Lock = std::unique_lock<std::mutex>;
    using State = pinmem_batch::State;
    class Visit;

    int check(const pinmem_batch* batch, State expected, const char* wanted) const;
    int refuse_ended() const;
    bool accepts_begins() const { return !finished_ && !closed_ && !failure_; }
    pinmem_batch* find(State state);
    void poll_fences(Lock& lock);
    void fail_locked(pinmem::Error error);
    void make_free(pinmem_batch& batch);
    void stop(Lock& lock);

    pinmem::heap::SliceSource source_;
    const size_t alignment_;
    std::vector<pinmem_batch> batches_;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<pinmem_batch*> order_;  // filling or ready, oldest first
    bool finished_ = false;
    bool closed_ = false;
    std::optional<pinmem::Error> failure_;
    unsigned visitors_ = 0;  // threads inside a call that drops the lock
    bool resetting_ = false;
    std::thread producer_;
    std::thread::id producer_id_;  // outlasts `producer_`, which is moved out to be joined
    uint64_t next_sequence_ = 0;
    pinmem_ring_stats counts_{};
};

namespace pinmem::ring {

// The body of a ring's own thread.
void run_producer(pinmem_ring& ring, pinmem_produce_fn produce, void* user);

}  // namespace pinmem::ring
