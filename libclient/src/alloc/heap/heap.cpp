#include "libclient/src/alloc/heap/heap.hpp"

#include <array>
#include <charconv>
#include <cstring>

#include "libclient/src/alloc/limits.hpp"

using namespace pinmem;
using namespace pinmem::heap;

namespace {

constexpr size_t kDefaultThreadCache = 16 * kMiB;
constexpr uint32_t kDefaultFenceWaitMs = 1000;

std::string hex(uintptr_t address) {
    std::array<char, 16> digits{};
    const char* end = std::to_chars(digits.begin(), digits.end(), address, 16).ptr;
    return concat("0x", std::string_view(digits.data(), end));
}

}  // namespace

Error pinmem::heap::refuse_inherited_heap() {
    return fail(EPERM,
                "this heap was inherited through fork, and its pages are still the parent's "
                "(create another heap in the child)");
}

pinmem_heap::pinmem_heap(pinmem_client* client, const pinmem_heap_options& options,
                         const pinmem_acquire_options& acquire)
    : alignment_(std::max<size_t>(options.alignment, kMinAlignment)),
      small_mask_(alignment_ <= kPage ? alignment_ - 1 : SIZE_MAX),
      caches_(pages_,
              options.thread_cache_bytes != 0 ? options.thread_cache_bytes : kDefaultThreadCache),
      supply_(pages_, client, options, acquire),
      deferred_(pages_),
      fence_wait_ms_(options.fence_wait_ms != 0 ? options.fence_wait_ms : kDefaultFenceWaitMs),
      on_bad_free_(options.on_bad_free),
      user_(options.user) {}

pinmem_heap::~pinmem_heap() {
    deferred_.drop_all();  // a fence's destructor may still free a block
    presence_.withdraw();
}

Result<pinmem_heap::Handle> pinmem_heap::create(pinmem_client* client,
                                                const pinmem_heap_options& options,
                                                const pinmem_acquire_options& acquire) {
    auto heap = std::make_unique<pinmem_heap>(client, options, acquire);
    if (options.initial_bytes != 0) {
        const Status status = heap->supply_.acquire_initial(options.initial_bytes);
        if (!status) return status.error();
    }
    heap->presence_.announce(*heap);
    return Handle(heap.release());
}

void pinmem_heap::Destroy::operator()(pinmem_heap* heap) const {
    if (heap->inherited()) return heap->supply_.release_inherited();
    delete heap;
}

ThreadCache& pinmem_heap::my_cache() {
    ThreadCache* cache = caches_.mine();
    return cache != nullptr ? *cache : presence_.my_cache();
}

void pinmem_heap::detach(ThreadCache& cache) {
    caches_.detach(cache);
    supply_.release_surplus();
}

void pinmem_heap::give_back_cache() {
    caches_.drain_all();
    supply_.release(Supply::Release::kCache);
}

Span* pinmem_heap::live_span(uintptr_t address) const {
    Span* span = pages_.find(address);
    return span != nullptr && span->is_live(address) ? span : nullptr;
}

Result<void*> pinmem_heap::reallocate(uintptr_t address, size_t bytes) {
    if (inherited()) return refuse_inherited_heap();
    Span* span = live_span(address);
    if (span == nullptr) return report_bad_free(address);
    if (const Status status = check_size(bytes); !status) return status.error();

    void* const block = reinterpret_cast<void*>(address);
    const size_t usable = span->usable();
    const size_t last_byte = (std::max<size_t>(bytes, 1) - 1) | (std::min(alignment_, kPage) - 1);
    const size_t paged = round_up(last_byte + 1, kPage);
    if (span->large()) {
        // A block that has shrunk to a sliver moves, rather than keep its own slice alive.
        const bool sliver =
            last_byte < kMaxSmall || (paged < usable && paged < span->run->region->least_block);
        if (paged == usable || (!sliver && pages_.resize(*span, paged))) return block;
    } else if (last_byte < kMaxSmall && class_of_last_byte(last_byte).bytes == usable) {
        return block;
    }

    void* const cached = try_allocate(bytes);
    Result<void*> moved =
        cached != nullptr ? cached
                          : allocate({.bytes = bytes, .alignment = 1, .growing = bytes > usable});
    if (!moved) {
        if (bytes > usable) return moved;
        if (span->large()) pages_.resize(*span, paged);
        return block;
    }
    std::memcpy(*moved, block, std::min(bytes, usable));
    if (!try_free(address)) static_cast<void>(free(address, nullptr));
    return moved;
}

Status pinmem_heap::free(uintptr_t address, pinmem_fence* fence) {
    if (inherited()) return {};
    Span* span = pages_.find(address);
    std::atomic<bool>* flag = span != nullptr ? span->claim_any(address) : nullptr;
    if (flag == nullptr) return report_bad_free(address);

    const Block block{address, flag};
    if (fence == nullptr || fence->outcome() == 0) {
        free_claimed(*span, block);
        return {};
    }
    try {
        deferred_.add(block, span->usable(), fence);
    } catch (...) {
        block.hand_out();
        throw;
    }
    deferred_.collect_oldest();
    supply_.release_surplus();
    return {};
}

void pinmem_heap::free_claimed(Span& span, Block block) noexcept {
    const int saved_errno = errno;
    ThreadCache* cache = nullptr;
    try {
        if (!span.large()) cache = &my_cache();
    } catch (const std::bad_alloc&) {
        // A free must work without a cache too.
    }
    if (cache == nullptr) {
        give_back_block(pages_, block);
    } else if (const SizeClass size{span.size_class, span.block_bytes}; !cache->push(size, block)) {
        cache->free(size, block);
    }
    supply_.release_surplus();
    errno = saved_errno;
}

Error pinmem_heap::report_bad_free(uintptr_t address) {
    ++bad_frees_;
    Error error = fail(EINVAL, "double or foreign free: no live block of this heap starts at ",
                       hex(address), " (nothing was freed)");
    if (on_bad_free_ != nullptr) {
        on_bad_free_(user_, reinterpret_cast<const void*>(address), error.message.c_str());
    }
    return error;
}

Status pinmem_heap::trim() {
    if (inherited()) return refuse_inherited_heap();
    deferred_.collect_all();
    caches_.drain_all();
    supply_.release(Supply::Release::kAll);
    return {};
}

Status pinmem_heap::register_slices(bool require) {
    return inherited() ? refuse_inherited_heap() : supply_.register_all(require);
}

pinmem_heap_stats pinmem_heap::stats() {
    const CacheSet::Totals caches = caches_.totals();
    const SliceSource::Totals& slices = supply_.source().totals();
    const size_t deferred = deferred_.bytes();
    return {
        .live_bytes =
            excess_over(caches.out_bytes + pages_.large_bytes(), caches.cached_bytes + deferred),
        .held_bytes = slices.held,
        .peak_bytes = slices.peak,
        .cached_bytes = pages_.idle_bytes(),
        .thread_cache_bytes = caches.cached_bytes,
        .deferred_bytes = deferred,
        .registered_bytes = slices.registered(),
        .fallback_bytes = slices.fallback,
        .slices = slices.slices,
        .daemon_calls = slices.calls,
        .lock_waits =
            caches.lock_waits + pages_.lock_waits() + supply_.lock_waits() + deferred_.lock_waits(),
        .bad_frees = bad_frees_,
    };
}
