// The C entry points of <pinmem/ring.h>, but for those of a batch.
#include "libclient/src/checks.hpp"
#include "libclient/src/heap/size_classes.hpp"
#include "libclient/src/ring/ring.hpp"

using namespace pinmem;
using namespace pinmem::heap;

namespace {

constexpr uint32_t kMaxDepth = 4096;
constexpr size_t kMaxFields = 65536;
constexpr int kMaxErrno = 4095;

int complete_options(pinmem_ring_options& options) {
    if (options.depth == 0) options.depth = 2;
    if (options.alignment == 0) options.alignment = kPage;
    if (const int code = check_no_flags("pinmem_ring_options", options.flags | options.reserved)) {
        return code;
    }
    if (options.depth > kMaxDepth) {
        return refuse(EINVAL, "a ring has at most ", kMaxDepth, " batches, not ", options.depth);
    }
    return check_alignment(options.alignment, kPage);
}

template <typename Use>
int with_ring(const char* function, pinmem_ring* ring, bool has_arguments, Use use) {
    return guarded([&] {
        if (ring == nullptr || !has_arguments) return refuse_null(function);
        if (ring->inherited()) {
            return refuse(EPERM,
                          "this ring was inherited through fork, and its pages are still the "
                          "parent's (create another ring in the child)");
        }
        return use();
    });
}

}  // namespace

int pinmem_ring_create(pinmem_client* client, const size_t* field_bytes, size_t field_count,
                       const pinmem_ring_options* options, pinmem_ring** ring) {
    return guarded([&] {
        if (field_count == 0 || field_count > kMaxFields) {
            return refuse(EINVAL, "a ring has 1 to ", kMaxFields, " fields, not ", field_count);
        }
        if (client == nullptr || field_bytes == nullptr || ring == nullptr) {
            return refuse_null("pinmem_ring_create");
        }
        pinmem_ring_options settings{};
        pinmem_acquire_options acquire{};
        if (const int code = read_into(options, settings)) return code;
        if (const int code = complete_options(settings)) return code;
        if (const int code = SliceSource::read(settings.acquire, acquire)) return code;
        auto made = std::make_unique<pinmem_ring>(client, std::span(field_bytes, field_count),
                                                  settings, acquire);
        if (const int code = made->acquire_batches()) return code;
        *ring = made.release();
        return 0;
    });
}

void pinmem_ring_destroy(pinmem_ring* ring) {
    if (ring == nullptr) return;
    guarded([&] {
        if (ring->inherited()) {
            ring->release_inherited();
        } else if (ring->on_own_thread()) {
            return refuse(EDEADLK, "a ring's own producer cannot destroy it");
        } else {
            delete ring;
        }
        return 0;
    });
}

int pinmem_ring_start(pinmem_ring* ring, pinmem_produce_fn produce, void* user) {
    return with_ring(__func__, ring, produce != nullptr,
                     [&] { return ring->start(produce, user); });
}

int pinmem_ring_begin(pinmem_ring* ring, uint32_t timeout_ms, pinmem_batch** batch) {
    return with_ring(__func__, ring, batch != nullptr,
                     [&] { return ring->begin(timeout_ms, *batch); });
}

int pinmem_ring_commit(pinmem_ring* ring, pinmem_batch* batch) {
    return with_ring(__func__, ring, batch != nullptr, [&] { return ring->commit(batch); });
}

int pinmem_ring_cancel(pinmem_ring* ring, pinmem_batch* batch) {
    if (batch == nullptr) return 0;
    return with_ring(__func__, ring, true, [&] { return ring->cancel(batch); });
}

int pinmem_ring_finish(pinmem_ring* ring) {
    return with_ring(__func__, ring, true, [&] {
        ring->finish();
        return 0;
    });
}

// Even a wrong code fails the ring, since the consumer would otherwise wait for ever.
int pinmem_ring_fail(pinmem_ring* ring, int error, const char* message) {
    return with_ring(__func__, ring, true, [&] {
        const bool valid = error < 0 && error >= -kMaxErrno;
        const int code = valid ? -error : EINVAL;
        ring->fail(fail(code, "the ring's producer failed: ",
                        message != nullptr ? std::string(message) : errno_text(code)));
        return valid ? 0 : refuse(EINVAL, "pinmem_ring_fail takes a negative errno, not ", error);
    });
}

int pinmem_ring_next(pinmem_ring* ring, uint32_t timeout_ms, pinmem_batch** batch) {
    return with_ring(__func__, ring, batch != nullptr,
                     [&] { return ring->next(timeout_ms, *batch); });
}

int pinmem_ring_recycle(pinmem_ring* ring, pinmem_batch* batch, pinmem_fence* fence) {
    if (batch == nullptr) return 0;
    return with_ring(__func__, ring, true, [&] { return ring->recycle(batch, fence); });
}

int pinmem_ring_close(pinmem_ring* ring) {
    return with_ring(__func__, ring, true, [&] {
        ring->close();
        return 0;
    });
}

int pinmem_ring_reset(pinmem_ring* ring) {
    return with_ring(__func__, ring, true, [&] { return ring->reset(); });
}

int pinmem_ring_get_stats(pinmem_ring* ring, pinmem_ring_stats* stats) {
    return with_ring(__func__, ring, stats != nullptr,
                     [&] { return write_out(stats, ring->stats()); });
}
