// One batch of a ring: a slice, and what each field holds this time round.
//
// Presence and size are kept here, in ordinary memory, and reset for each round. So an absent
// field is a plain fact that the consumer reads, never a pointer left from an earlier batch.
#pragma once

#include <pinmem/ring.h>

#include <atomic>
#include <span>
#include <vector>

#include "libclient/src/alloc/fence/fence.hpp"
#include "libclient/src/alloc/slice_source.hpp"

struct pinmem_batch {
    enum class State : uint8_t {
        kFree,
        kFilling,
        kReady,
        kReading,
        kFenced,
        kLost,  // its fence failed, so it needs another slice
    };

    struct Field {
        size_t capacity = 0;
        void* data = nullptr;
        size_t size = 0;
        bool present = false;
    };

    // Takes a slice and lays the fields out in it, each within one registration.
    pinmem::Status acquire(pinmem::heap::SliceSource& source, size_t alignment,
                           const pinmem::client::Deadline& deadline);
    void start_round(uint64_t number);

    std::vector<Field> fields;
    pinmem::heap::SlicePtr slice;
    uint64_t rows = 0;
    uint64_t sequence = 0;

    // These change under the ring's lock.
    std::atomic<State> state{State::kFree};
    pinmem::heap::FenceRef fence;
};
