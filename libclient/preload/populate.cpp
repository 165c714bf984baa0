#include "libclient/preload/populate.hpp"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <bitset>
#include <thread>

#include "common/page_sizes.hpp"
#include "common/signals.hpp"
#include "libclient/src/slice/mapping.hpp"

namespace pinmem::preload {
namespace {

// Memory bandwidth gives out before this many.
constexpr size_t kMostThreads = 32;
constexpr size_t kSamples = 32;

bool is_mostly_untouched(uintptr_t begin, size_t bytes, size_t page) {
    size_t resident = 0;
    for (size_t sample = 0; sample < kSamples; ++sample) {
        const uintptr_t address = round_down(begin + bytes / kSamples * sample, page);
        unsigned char state = 1;
        ::mincore(reinterpret_cast<void*>(address), page, &state);
        resident += state & 1U;
    }
    return resident < kSamples / 2;
}

size_t usable_cpus() {
    cpu_set_t cpus;
    if (::sched_getaffinity(0, sizeof(cpus), &cpus) < 0) return std::thread::hardware_concurrency();
    return CPU_COUNT(&cpus);
}

// Without helpers the pages would be on the caller's node, unless it has a policy, which they
// inherit.
void prefer_node(unsigned node) {
    std::bitset<1024> nodes;
    int policy = 0;
    if (node >= nodes.size() || ::syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) < 0 ||
        policy != MPOL_DEFAULT) {
        return;
    }
    ::syscall(SYS_set_mempolicy, MPOL_PREFERRED, &nodes.set(node), nodes.size() + 1);
}

}  // namespace

void populate_if_untouched(const Region& region) {
    if (!region.is_writable_anonymous || region.bytes < kLeastPopulated) return;
    const size_t page = client::system_page_size();
    const uintptr_t begin = round_down(region.begin, page);
    const uintptr_t end = round_up(region.begin + region.bytes, page);
    if (!is_mostly_untouched(begin, end - begin, page)) return;
    // All of it and not just the aligned part, which would split the mapping and so break mremap.
    ::madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);

    const size_t hugepage = transparent_hugepage_size();
    std::atomic<uintptr_t> cursor = round_down(begin, kChunk);
    const auto work = [&] {
        for (uintptr_t at = 0; (at = cursor.fetch_add(kChunk)) < end;) {
            const auto [from, bytes] = part_to_populate(at, begin, end, hugepage);
            if (bytes == 0) continue;
            if (::madvise(reinterpret_cast<void*>(from), bytes, MADV_POPULATE_WRITE) < 0) return;
        }
    };
    const size_t threads = std::min({usable_cpus(), region.bytes / kChunk / 2, kMostThreads});
    unsigned node = 0;
    ::getcpu(nullptr, &node);
    std::vector<std::jthread> helpers;
    try {
        const SignalsBlocked blocked;
        while (helpers.size() + 1 < threads) {
            helpers.emplace_back([&] {
                prefer_node(node);
                work();
            });
        }
    } catch (const std::system_error&) {
        // Fewer will do.
    }
    work();
}

}  // namespace pinmem::preload
