// Keeps fork away from the library's unfinished work.
//
// A child that inherited a received fd or half a mapping would keep a lease alive with no handle
// to end it, and one that inherited a locked mutex would hang. So short steps hold the gate, which
// fork waits for. What must exist across a long wait is a ParentOnly, which the child drops.
#pragma once

#include <cstdint>

namespace pinmem::client {

// Done once, at the latest when the library is loaded. The handler that is installed first is the
// last to run before a fork, so the gate closes after the locks of any later code that calls the
// library while it holds them.
void install_fork_handlers();

// Rises in the child at every fork. One relaxed load.
uint64_t fork_generation() noexcept;

// Not recursive. Never call the user's code or wait for long while holding it.
class ForkGate {
public:
    // Holders share the gate, unless one asks to be `alone`.
    explicit ForkGate(bool alone = false);
    ForkGate(const ForkGate&) = delete;
    ForkGate& operator=(const ForkGate&) = delete;
    ~ForkGate();
};

// A parameter of type ForkGate is the proof that the caller holds the gate.
class ParentOnly {
public:
    ParentOnly(const ParentOnly&) = delete;
    ParentOnly& operator=(const ParentOnly&) = delete;

    static void drop_all_in_child() noexcept;

protected:
    ParentOnly() = default;
    virtual ~ParentOnly() = default;

    void enlist(const ForkGate& gate);
    // Does nothing unless it is enlisted.
    void delist(const ForkGate& gate);

private:
    // Runs in the child, inside fork.
    virtual void drop_in_child() noexcept = 0;

    ParentOnly* next_ = nullptr;
    ParentOnly** link_ = nullptr;  // the pointer that points here
};

}  // namespace pinmem::client
