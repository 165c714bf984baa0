#include "libclient/src/session/fork_gate.hpp"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <utility>

namespace pinmem::client {
namespace {

// By default readers go first, and busy threads would keep a fork waiting for ever.
pthread_rwlock_t gate_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
std::mutex list_mutex;  // taken only inside the gate, so a child finds it unlocked
ParentOnly* first_parent_only = nullptr;
std::atomic<uint64_t> generation = 0;

void before_fork() {
    pthread_rwlock_wrlock(&gate_lock);
}

void after_fork_in_parent() {
    pthread_rwlock_unlock(&gate_lock);
}

void after_fork_in_child() {
    // The unlock is for ThreadSanitizer. The lock still names the parent's threads, so start anew.
    pthread_rwlock_unlock(&gate_lock);
    gate_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    generation.fetch_add(1, std::memory_order_relaxed);
    ParentOnly::drop_all_in_child();
}

[[gnu::constructor(101)]] void install_at_load() {
    install_fork_handlers();
}

}  // namespace

void install_fork_handlers() {
    static constinit std::atomic<bool> installed = false;
    if (installed.exchange(true)) return;
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

ForkGate::ForkGate(bool alone) {
    if (alone) {
        pthread_rwlock_wrlock(&gate_lock);
    } else {
        pthread_rwlock_rdlock(&gate_lock);
    }
}

ForkGate::~ForkGate() {
    pthread_rwlock_unlock(&gate_lock);
}

void ParentOnly::enlist(const ForkGate& /*gate*/) {
    const std::scoped_lock lock(list_mutex);
    next_ = std::exchange(first_parent_only, this);
    link_ = &first_parent_only;
    if (next_ != nullptr) next_->link_ = &next_;
}

void ParentOnly::delist(const ForkGate& /*gate*/) {
    const std::scoped_lock lock(list_mutex);
    if (link_ == nullptr) return;
    *link_ = next_;
    if (next_ != nullptr) next_->link_ = link_;
    link_ = nullptr;
}

void ParentOnly::drop_all_in_child() noexcept {
    for (ParentOnly* item = std::exchange(first_parent_only, nullptr); item != nullptr;
         item = item->next_) {
        item->link_ = nullptr;
        item->drop_in_child();
    }
}

uint64_t fork_generation() noexcept {
    return generation.load(std::memory_order_relaxed);
}

}  // namespace pinmem::client
