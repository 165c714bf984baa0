// A ring's own thread. However the callback ends, the consumer hears of it.
#include <pthread.h>

#include "libclient/src/checks.hpp"
#include "libclient/src/ring/ring.hpp"

namespace pinmem::ring {
namespace {

// Also unwinding, which is what pthread_exit in the callback does, gives the batch back.
class Round {
public:
    Round(pinmem_ring& ring, pinmem_batch* batch) : ring_(ring), batch_(batch) {}
    Round(const Round&) = delete;
    Round& operator=(const Round&) = delete;
    ~Round() {
        if (batch_ != nullptr) fail(-ECANCELED, "its thread ended in the middle of a batch");
    }

    bool commit() { return pinmem_ring_commit(&ring_, std::exchange(batch_, nullptr)) == 0; }

    void finish() {
        pinmem_ring_finish(&ring_);
        pinmem_ring_cancel(&ring_, std::exchange(batch_, nullptr));
    }

    // Failing comes first, or a later batch of another producer could slip into the gap.
    void fail(int code, const char* message) {
        pinmem_ring_fail(&ring_, code, message);
        pinmem_ring_cancel(&ring_, std::exchange(batch_, nullptr));
    }

private:
    pinmem_ring& ring_;
    pinmem_batch* batch_;
};

// A callback that passes on one of our errors passes on its words too.
const char* words_for(int code) {
    pinmem_error_info last{.struct_size = sizeof last};
    return pinmem_last_error_info(&last) == 0 && last.code == code ? pinmem_last_error() : nullptr;
}

bool produce_one(pinmem_ring& ring, pinmem_produce_fn produce, void* user) {
    pinmem_batch* batch = nullptr;
    if (const int code = pinmem_ring_begin(&ring, PINMEM_WAIT_FOREVER, &batch)) {
        if (code != -EPIPE) pinmem_ring_fail(&ring, code, pinmem_last_error());
        return false;
    }
    Round round(ring, batch);
    try {
        const int result = produce(user, batch);
        if (result == 0) return round.commit();
        if (result == PINMEM_RING_END) {
            round.finish();
        } else if (result < 0) {
            round.fail(result, words_for(result));
        } else {
            round.fail(-EINVAL, "its callback returned neither 0, PINMEM_RING_END nor an error");
        }
    } catch (const std::exception& error) {
        round.fail(-ECANCELED, error.what());
    } catch (...) {
        if (!std::current_exception()) throw;  // pthread_exit
        round.fail(-ECANCELED, "its callback threw an exception");
    }
    return false;
}

}  // namespace

void run_producer(pinmem_ring& ring, pinmem_produce_fn produce, void* user) {
    pthread_setname_np(pthread_self(), "pinmem-ring");
    while (produce_one(ring, produce, user)) {
    }
}

}  // namespace pinmem::ring
