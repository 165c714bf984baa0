#include "libclient/src/workspace/workspace.hpp"

#include "libclient/src/checks.hpp"
#include "libclient/src/heap/size_classes.hpp"

using namespace pinmem;
using namespace pinmem::heap;

namespace {

constexpr uint32_t kMaxBuffers = 64;
constexpr uint32_t kMaxOverallocation = 1000;

int complete_options(pinmem_workspace_options& options) {
    if (options.alignment == 0) options.alignment = 64;
    if (options.learning_cycles == 0) options.learning_cycles = 100;
    if (options.buffers == 0) options.buffers = 1;
    if (options.max_bytes == 0 || options.max_bytes > kMaxBlockBytes) {
        options.max_bytes = kMaxBlockBytes;
    }

    const uint32_t flags = options.flags | options.reserved;
    if (const int code = check_no_flags("pinmem_workspace_options", flags)) return code;
    if (const int code = check_alignment(options.alignment)) return code;
    if (const int code = check_size(options.initial_bytes)) return code;
    if (options.initial_bytes > options.max_bytes) {
        return refuse(EINVAL, "a workspace's initial size, ", format_size(options.initial_bytes),
                      ", is over its maximum, ", format_size(options.max_bytes));
    }
    if (options.learning > PINMEM_LEARN_NONE) {
        return refuse(EINVAL, "unknown learning policy ", options.learning);
    }
    if (options.spill > PINMEM_SPILL_HEAP) {
        return refuse(EINVAL, "unknown spill policy ", options.spill);
    }
    if (options.overallocation_percent > kMaxOverallocation) {
        return refuse(EINVAL, "an over-allocation of ", options.overallocation_percent,
                      "% is more than the limit of ", kMaxOverallocation, "%");
    }
    if (options.buffers > kMaxBuffers) {
        return refuse(EINVAL, "a workspace has at most ", kMaxBuffers, " buffers, not ",
                      options.buffers);
    }
    return 0;
}

// What a slice must have, wherever it is mapped.
uint64_t with_padding(uint64_t bytes, uint64_t alignment) {
    return bytes + excess_over(alignment, kPage);
}

}  // namespace

int pinmem_workspace::create(pinmem_client* client, const char* name,
                             const pinmem_workspace_options* options,
                             std::unique_ptr<pinmem_workspace>& workspace) {
    pinmem_workspace_options settings{};
    pinmem_acquire_options acquire{};
    if (const int code = read_into(options, settings)) return code;
    if (const int code = complete_options(settings)) return code;
    if (const int code = SliceSource::read(settings.acquire, acquire)) return code;

    auto made = std::make_unique<pinmem_workspace>(client, name, settings, acquire);
    if (settings.spill == PINMEM_SPILL_HEAP && settings.heap == nullptr) {
        const pinmem_heap_options for_heap{.struct_size = sizeof for_heap, .acquire = &acquire};
        if (const int code = pinmem_heap_create(client, &for_heap, &made->own_heap_)) return code;
    }
    for (Buffer& each : made->buffers_) {
        if (settings.initial_bytes == 0) break;
        const int code =
            each.add_slice(made->source_, settings.initial_bytes, settings.max_bytes, true);
        if (code != 0) return code;
    }
    workspace = std::move(made);
    return 0;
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
        for (Buffer& each : buffers_) each.abandon(spill_heap(), each.settle(spill_heap()));
    }
    pinmem_heap_destroy(own_heap_);
}

std::string pinmem_workspace::label() const {
    return name_ ? concat("workspace \"", printable(*name_), '"') : "the unnamed workspace";
}

int pinmem_workspace::enter() {
    if (scopes_.empty()) {
        if (const int code = begin_cycle()) return code;
    }
    scopes_.push_back({buffer().position(), usage_});
    return 0;
}

void pinmem_workspace::leave(pinmem_fence* fence) {
    if (fence != nullptr) buffer().guard_with(fence);
    buffer().rewind(scopes_.back().position);
    usage_ = scopes_.back().usage;
    scopes_.pop_back();
    if (!buffer().guarded()) buffer().settle(spill_heap());
    if (scopes_.empty()) end_cycle();
}

int pinmem_workspace::begin_cycle() {
    if (pinmem_fence* failed = buffer().settle(spill_heap())) {
        const Error failure = failed->failure();
        buffer().abandon(spill_heap(), failed);
        return client::set_error(failure);
    }
    if (!buffer().keep_if_sized(learner_.size())) return acquire_first_slice();
    buffer().register_if_active();
    return 0;
}

void pinmem_workspace::end_cycle() {
    learner_.end_cycle(std::min(std::exchange(demand_, 0), kMaxBlockBytes));
    ++cycles_;
    if (!buffer().guarded()) buffer().keep_if_sized(learner_.size());
    turn_ = (turn_ + 1) % buffers_.size();
}

// A learned size is a wish. Going without it must not stop a loop that has worked so far.
int pinmem_workspace::acquire_first_slice() {
    if (own_heap_ != nullptr) pinmem_heap_trim(own_heap_);
    while (learner_.size() != 0) {
        const uint64_t size = learner_.size();
        const int code = buffer().add_slice(source_, size, options_.max_bytes, true);
        if (code == 0) {
            last_acquired_size_ = size;
            break;
        }
        if (size == options_.initial_bytes || !(is_shortage(code) || code == -ETIMEDOUT)) {
            return code;
        }
        uint64_t smaller = options_.initial_bytes;
        for (const uint64_t worked : {peak_, last_acquired_size_}) {
            if (worked < size) smaller = std::max(smaller, worked);
        }
        learner_.settle_for(smaller);
    }
    return 0;
}

int pinmem_workspace::allocate(size_t bytes, size_t alignment, void*& block) {
    if (const int code = check_size(bytes)) return code;
    if (buffer().guarded()) {
        if (const pinmem_fence* failed = buffer().settle(spill_heap())) {
            return client::set_error(failed->failure());
        }
    }
    bytes = std::max<size_t>(bytes, 1);
    alignment = std::max<size_t>(alignment, options_.alignment);
    const uint64_t unit = std::min(alignment, kPage);
    const uint64_t used = ((usage_.used + unit - 1) & ~(unit - 1)) + with_padding(bytes, alignment);
    demand_ = std::max(demand_, used);

    block = buffer().bump(bytes, alignment);
    if (block == nullptr || !buffer().in_first_slice()) {
        if (const int code = block == nullptr ? spill(bytes, alignment, block) : 0) return code;
        usage_.spilled += used - usage_.used;
        ++spills_;
    }
    usage_.used = used;
    peak_ = std::max(peak_, used);
    return 0;
}

int pinmem_workspace::spill(size_t bytes, size_t alignment, void*& block) {
    if (options_.spill == PINMEM_SPILL_HEAP) {
        return buffer().allocate_from(spill_heap(), bytes, alignment, block);
    }
    if (options_.spill == PINMEM_SPILL_GROW || learner_.in_first_loop()) {
        return grow(bytes, alignment, block);
    }
    return refuse_full(bytes, buffer().capacity(), "raise its size, or let it spill");
}

int pinmem_workspace::grow(size_t bytes, size_t alignment, void*& block) {
    const uint64_t least = with_padding(bytes, alignment);
    if (buffer().capacity_in_use() + least > options_.max_bytes) {
        return refuse_full(bytes, options_.max_bytes, "raise its max_bytes, or spill to a heap");
    }
    buffer().drop_unused_slices(true);
    const uint64_t held = buffer().capacity();
    const uint64_t room = options_.max_bytes - held;
    const uint64_t step = std::min(std::max(round_up(held / 4, 2 * kMiB), 2 * kMiB), room);

    int code = step > least ? buffer().add_slice(source_, step, room, false) : -ENOMEM;
    if (is_shortage(code)) code = buffer().add_slice(source_, least, room, true);
    if (code != 0) return code;
    block = buffer().bump(bytes, alignment);
    return block != nullptr ? 0 : refuse_across_seams(bytes);
}

int pinmem_workspace::refuse_full(size_t bytes, uint64_t limit, const char* remedy) const {
    return refuse_over_limit({.requested = bytes, .used = usage_.used, .limit = limit}, label(),
                             " is full: it uses ", format_size(usage_.used), " of ",
                             format_size(limit), " and has no room for ", format_size(bytes),
                             " in one piece (", remedy, ")");
}

pinmem_workspace_stats pinmem_workspace::stats() const {
    pinmem_heap_stats heap{.struct_size = sizeof heap};
    if (own_heap_ != nullptr) pinmem_heap_get_stats(own_heap_, &heap);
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
