// The prefetch ring for C++20. Include <pinmem/pinmem.hpp>; docs/heap.md is the reference.
//
// A Draft or a Batch that is dropped goes back to its ring, so neither side can leak one. What the
// ring's own producer throws is thrown again from the consumer's `next`.
#ifndef PINMEM_RING_HPP
#define PINMEM_RING_HPP

#include <pinmem/ring.h>

#include <exception>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <pinmem/fence.hpp>
#include <pinmem/slice.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

namespace pinmem {

// A batch as its producer sees it.
class BatchWriter {
public:
    explicit BatchWriter(pinmem_batch* batch) noexcept : batch_(batch) {}

    pinmem_batch* get() const noexcept { return batch_; }
    uint64_t sequence() const noexcept { return pinmem_batch_sequence(batch_); }

    // Makes the field present with `count` elements, which may be none.
    template <typename T = std::byte>
    std::span<T> set_field(size_t field, size_t count) const {
        static_assert(std::is_trivially_copyable_v<T>);
        const size_t bytes = count <= SIZE_MAX / sizeof(T) ? count * sizeof(T) : SIZE_MAX;
        void* data = detail::check_pointer(pinmem_batch_set_field(batch_, field, bytes));
        return {static_cast<T*>(data), count};
    }
    void clear_field(size_t field) const { detail::check(pinmem_batch_clear_field(batch_, field)); }
    void set_rows(uint64_t rows) const { detail::check(pinmem_batch_set_rows(batch_, rows)); }

protected:
    pinmem_batch* take() noexcept { return std::exchange(batch_, nullptr); }

private:
    pinmem_batch* batch_;
};

// A batch that has been begun. It is cancelled unless it is committed.
class Draft : public BatchWriter {
public:
    Draft(pinmem_ring* ring, pinmem_batch* batch) noexcept : BatchWriter(batch), ring_(ring) {}
    Draft(Draft&& other) noexcept : BatchWriter(other.take()), ring_(other.ring_) {}
    Draft& operator=(Draft&&) = delete;
    ~Draft() { pinmem_ring_cancel(ring_, take()); }

    // False if the ring takes no more.
    bool commit() {
        const int result = pinmem_ring_commit(ring_, take());
        if (result != -EPIPE) detail::check(result);
        return result == 0;
    }

private:
    pinmem_ring* ring_;
};

// A batch as its consumer sees it. Dropping it recycles it without a fence.
class Batch {
public:
    Batch(pinmem_ring* ring, pinmem_batch* batch) noexcept : batch_(batch, {ring}) {}

    pinmem_batch* get() const noexcept { return batch_.get(); }
    uint64_t sequence() const noexcept { return pinmem_batch_sequence(get()); }
    uint64_t rows() const noexcept { return pinmem_batch_rows(get()); }

    // Nothing if the field is absent.
    template <typename T = std::byte>
    std::optional<std::span<T>> field(size_t index) const noexcept {
        static_assert(std::is_trivially_copyable_v<T>);
        void* data = pinmem_batch_field_data(get(), index);
        if (data == nullptr) return std::nullopt;
        return std::span(static_cast<T*>(data), pinmem_batch_field_size(get(), index) / sizeof(T));
    }

    void recycle(const Fence& fence = {}) {
        pinmem_ring* ring = batch_.get_deleter().ring;
        detail::check(pinmem_ring_recycle(ring, batch_.release(), fence.get()));
    }

private:
    struct Recycler {
        pinmem_ring* ring;
        void operator()(pinmem_batch* batch) const noexcept {
            pinmem_ring_recycle(ring, batch, nullptr);
        }
    };

    std::unique_ptr<pinmem_batch, Recycler> batch_;
};

// It must outlive its drafts and batches.
class Ring {
public:
    // Fills a batch and returns true, or returns false, without one, at the end.
    using Produce = std::function<bool(const BatchWriter&)>;

    Ring(const Client& client, std::span<const size_t> field_bytes,
         const pinmem_ring_options& options = {}) {
        auto given = detail::sized(options);
        const auto acquire = detail::sized_copy(options.acquire);
        given.acquire = &acquire;
        detail::check(pinmem_ring_create(client.get(), field_bytes.data(), field_bytes.size(),
                                         &given, &state_->ring));
    }
    Ring(const Client& client, std::initializer_list<size_t> field_bytes,
         const pinmem_ring_options& options = {})
        : Ring(client, std::span(field_bytes.begin(), field_bytes.size()), options) {}

    pinmem_ring* get() const noexcept { return state_ ? state_->ring : nullptr; }

    // Runs `produce` on the ring's own thread.
    void start(Produce produce) {
        auto producer = std::make_unique<Producer>(Producer{state_.get(), std::move(produce)});
        detail::check(pinmem_ring_start(get(), &Ring::run, producer.get()));
        state_->producer = std::move(producer);
    }

    // Nothing once the ring takes no more.
    [[nodiscard]] std::optional<Draft> begin(uint32_t timeout_ms = PINMEM_WAIT_FOREVER) const {
        pinmem_batch* batch = nullptr;
        const int result = pinmem_ring_begin(get(), timeout_ms, &batch);
        if (result == -EPIPE) return std::nullopt;
        detail::check(result);
        return Draft(get(), batch);
    }
    void finish() const { detail::check(pinmem_ring_finish(get())); }
    // The consumer's `next` throws `error`, or an earlier one.
    void fail(const std::exception_ptr& error) const { state_->fail(error); }

    // Nothing at the end.
    [[nodiscard]] std::optional<Batch> next(uint32_t timeout_ms = PINMEM_WAIT_FOREVER) const {
        pinmem_batch* batch = nullptr;
        const int result = pinmem_ring_next(get(), timeout_ms, &batch);
        if (result == PINMEM_RING_END) return std::nullopt;
        if (result == -ECANCELED) {
            const std::lock_guard lock(state_->mutex);
            if (state_->thrown) std::rethrow_exception(state_->thrown);
        }
        detail::check(result);
        return Batch(get(), batch);
    }

    void close() const { detail::check(pinmem_ring_close(get())); }
    void reset() {
        detail::check(pinmem_ring_reset(get()));
        state_->producer.reset();
        const std::lock_guard lock(state_->mutex);
        state_->thrown = nullptr;
    }

    pinmem_ring_stats stats() const {
        auto result = detail::sized<pinmem_ring_stats>();
        detail::check(pinmem_ring_get_stats(get(), &result));
        return result;
    }

private:
    struct State;
    struct Producer {
        State* state;
        Produce produce;
    };

    struct State {
        ~State() { pinmem_ring_destroy(ring); }

        void fail(const std::exception_ptr& error) {
            std::string text = "it threw an exception";
            try {
                if (error) std::rethrow_exception(error);
            } catch (const std::exception& known) {
                text = known.what();
            } catch (...) {
            }
            const std::lock_guard lock(mutex);
            if (!thrown) thrown = error;
            pinmem_ring_fail(ring, -ECANCELED, text.c_str());
        }

        pinmem_ring* ring = nullptr;  // plain, as its thread reads this until it has been joined
        std::mutex mutex;
        std::exception_ptr thrown;
        std::unique_ptr<Producer> producer;
    };

    static int run(void* user, pinmem_batch* batch) {
        const Producer& producer = *static_cast<Producer*>(user);
        try {
            return producer.produce(BatchWriter(batch)) ? 0 : PINMEM_RING_END;
        } catch (...) {
            // The unwinding of pthread_exit is no C++ exception, and must go on.
            if (!std::current_exception()) throw;
            producer.state->fail(std::current_exception());
            return -ECANCELED;
        }
    }

    std::unique_ptr<State> state_ = std::make_unique<State>();
};

}  // namespace pinmem

#endif
