#include "libclient/src/alloc/workspace/workspace.hpp"

#include "libclient/src/alloc/heap/size_classes.hpp"
#include "libclient/src/alloc/limits.hpp"

using namespace pinmem;
using namespace pinmem::heap;

namespace {

// What a slice must have, wherever it is mapped.
uint64_t with_padding(uint64_t bytes, uint64_t alignment) {
    return bytes + excess_over(alignment, kPage);
}

}  // namespace

Result<pinmem_workspace::Handle> pinmem_workspace::create(pinmem_client* client, const char* name,
                                                          const pinmem_workspace_options& options,
                                                          const pinmem_acquire_options& acquire) {
    auto made = std::make_unique<pinmem_workspace>(client, name, options, acquire);
    if (options.spill == PINMEM_SPILL_HEAP && options.heap == nullptr) {
        auto heap = pinmem_heap::create(client, {}, acquire);
        if (!heap) return heap.error();
        made->own_heap_ = std::move(*heap);
    }
    const client::Deadline deadline = made->source_.deadline();
    for (Buffer& each : made->buffers_) {
        const uint64_t size = options.initial_bytes;
        if (size == 0) break;
        const Status status = each.add_slice(made->source_.acquire_or_reclaim(size, deadline), size,
                                             options.max_bytes);
        if (!status) return status.error();
    }
    return made;
}

pinmem_workspace::pinmem_workspace(pinmem_client* client, const char* name,
                                   const pinmem_workspace_options& options,
                                   const pinmem_acquire_options& acquire)
    : name_(name != nullptr ? std::optional<std::string>(name) : std::nullopt),
      options_(options),
      source_(client, acquire),
      learner_(options_),
      buffers_(options.buffers) {}

pinmem_workspace::~pinmem_workspace() {
    if (!inherited()) {
        for (Buffer& each : buffers_) each.abandon(spill_heap(), each.await_fences(spill_heap()));
    }
}

std::string pinmem_workspace::label() const {
    return name_ ? concat("workspace \"", printable(*name_), '"') : "the unnamed workspace";
}

Status pinmem_workspace::enter() {
    if (scopes_.empty()) {
        if (Status status = begin_cycle(); !status) return status;
    }
    scopes_.push_back({buffer().position(), usage_});
    return {};
}

void pinmem_workspace::leave(pinmem_fence* fence) {
    if (fence != nullptr) buffer().guard_with(fence);
    buffer().rewind(scopes_.back().position);
    usage_ = scopes_.back().usage;
    scopes_.pop_back();
    if (!buffer().guarded()) buffer().await_fences(spill_heap());
    if (scopes_.empty()) end_cycle();
}

Status pinmem_workspace::begin_cycle() {
    if (buffer().guarded()) {
        if (Status status = buffer().poll_fences(source_.interrupts()); !status) return status;
    }
    if (pinmem_fence* failed = buffer().await_fences(spill_heap())) {
        Error failure = failed->failure();
        buffer().abandon(spill_heap(), failed);
        return failure;
    }
    if (!buffer().keep_if_sized(learner_.size())) return acquire_first_slice();
    buffer().register_if_active();
    return {};
}

void pinmem_workspace::end_cycle() {
    learner_.end_cycle(std::min(std::exchange(demand_, 0), kMaxBlockBytes));
    ++cycles_;
    if (!buffer().guarded()) buffer().keep_if_sized(learner_.size());
    turn_ = (turn_ + 1) % buffers_.size();
}

// If the learned size cannot be had, a smaller one must do: the loop has worked without it so far.
Status pinmem_workspace::acquire_first_slice() {
    const client::OneCall call;
    if (own_heap_) static_cast<void>(own_heap_->trim());
    const client::Deadline deadline = source_.deadline();
    while (learner_.size() != 0) {
        const uint64_t size = learner_.size();
        Status status = buffer().add_slice(source_.acquire_or_reclaim(size, deadline), size,
                                           options_.max_bytes);
        if (status) {
            last_acquired_size_ = size;
            break;
        }
        const bool for_room = is_shortage(status.code()) ||
                              (status.code() == ETIMEDOUT && !is_unanswered(status.error()));
        if (size == options_.initial_bytes || !for_room) return status;
        uint64_t smaller = options_.initial_bytes;
        for (const uint64_t worked : {peak_, last_acquired_size_}) {
            if (worked < size) smaller = std::max(smaller, worked);
        }
        learner_.fall_back_to(smaller);
    }
    return {};
}

Result<void*> pinmem_workspace::allocate(size_t bytes, size_t alignment) {
    if (const Status status = check_size(bytes); !status) return status.error();
    if (buffer().guarded()) {
        const Status status = buffer().poll_fences(source_.interrupts());
        if (!status) return status.error();
        if (const pinmem_fence* failed = buffer().await_fences(spill_heap())) {
            return failed->failure();
        }
    }
    bytes = std::max<size_t>(bytes, 1);
    alignment = std::max<size_t>(alignment, options_.alignment);
    const uint64_t unit = std::min(alignment, kPage);
    const uint64_t used = ((usage_.used + unit - 1) & ~(unit - 1)) + with_padding(bytes, alignment);
    demand_ = std::max(demand_, used);

    void* block = buffer().bump(bytes, alignment);
    if (block == nullptr || !buffer().in_first_slice()) {
        Result<void*> spilled = block == nullptr ? spill(bytes, alignment) : block;
        if (!spilled) return spilled;
        block = *spilled;
        usage_.spilled += used - usage_.used;
        ++spills_;
    }
    usage_.used = used;
    peak_ = std::max(peak_, used);
    return block;
}

Result<void*> pinmem_workspace::spill(size_t bytes, size_t alignment) {
    if (options_.spill == PINMEM_SPILL_HEAP) {
        return buffer().allocate_from(*spill_heap(), bytes, alignment);
    }
    if (options_.spill == PINMEM_SPILL_GROW || learner_.in_first_loop()) {
        return grow(bytes, alignment);
    }
    return refuse_full(bytes, buffer().capacity(), "raise its size, or let it spill");
}

Result<void*> pinmem_workspace::grow(size_t bytes, size_t alignment) {
    const uint64_t least = with_padding(bytes, alignment);
    if (buffer().capacity_in_use() + least > options_.max_bytes) {
        return refuse_full(bytes, options_.max_bytes, "raise its max_bytes, or spill to a heap");
    }
    buffer().drop_unused_slices(true);
    const uint64_t held = buffer().capacity();
    const uint64_t room = options_.max_bytes - held;
    const uint64_t step = std::min(std::max(round_up(held / 4, 2 * kMiB), 2 * kMiB), room);

    Status status =
        step > least ? buffer().add_slice(source_.acquire(step, true), step, room) : Status();
    if (step <= least || is_shortage(status.code())) {
        status =
            buffer().add_slice(source_.acquire_or_reclaim(least, source_.deadline()), least, room);
    }
    if (!status) return status.error();
    if (void* block = buffer().bump(bytes, alignment)) return block;
    return refuse_across_seams(bytes);
}

Error pinmem_workspace::refuse_full(size_t bytes, uint64_t limit, const char* remedy) const {
    return fail(ENOMEM, Figures{.requested = bytes, .used = usage_.used, .limit = limit}, label(),
                " is full: it uses ", format_size(usage_.used), " of ", format_size(limit),
                " and has no room for ", format_size(bytes), " in one piece (", remedy, ")");
}

pinmem_workspace_stats pinmem_workspace::stats() const {
    const pinmem_heap_stats heap = own_heap_ ? own_heap_->stats() : pinmem_heap_stats{};
    const SliceSource::Totals& slices = source_.totals();
    return {
        .size_bytes = learner_.size(),
        .held_bytes = slices.held + heap.held_bytes,
        .used_bytes = usage_.used,
        .peak_bytes = peak_,
        .spilled_bytes = usage_.spilled,
        .registered_bytes = slices.registered() + heap.registered_bytes,
        .fallback_bytes = slices.fallback + heap.fallback_bytes,
        .spills = spills_,
        .cycles = cycles_,
        .daemon_calls = slices.calls + heap.daemon_calls,
        .depth = scopes_.size(),
    };
}
