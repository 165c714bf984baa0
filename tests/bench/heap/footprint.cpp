#include "tests/bench/heap/footprint.hpp"

#include <array>
#include <cmath>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

#include "common/size.hpp"

namespace pinmem::bench {

// The live blocks of one run.
class Buffers {
public:
    Buffers(const Allocator& allocator, unsigned seed, unsigned scale)
        : allocator_(allocator), random_(seed), scale_(scale) {}
    Buffers(const Buffers&) = delete;
    Buffers& operator=(const Buffers&) = delete;
    ~Buffers() {
        while (!blocks_.empty()) free(0);
    }

    void add(size_t bytes) {
        constexpr size_t kPage = 4096;
        void* block = allocator_.allocate(allocator_.state, bytes);
        if (block == nullptr) throw std::runtime_error("the pool or a quota is too small");
        for (size_t at = 0; at < bytes; at += kPage) static_cast<volatile char*>(block)[at] = 1;
        blocks_.push_back({block, bytes});
        live_ += bytes;
    }

    // The last block takes its index.
    void free(size_t index) {
        const Block block = std::exchange(blocks_[index], blocks_.back());
        blocks_.pop_back();
        allocator_.free(allocator_.state, block.address);
        live_ -= block.bytes;
    }
    void free_any() { free(random_() % blocks_.size()); }
    void free_four_fifths() {
        for (const size_t kept = count() / 5; count() > kept;) free_any();
    }

    double unit() { return std::uniform_real_distribution<double>()(random_); }
    size_t scaled(size_t count) const { return count / scale_; }
    size_t count() const { return blocks_.size(); }
    uint64_t live() const { return live_; }

private:
    struct Block {
        void* address;
        size_t bytes;
    };

    const Allocator allocator_;
    std::mt19937 random_;
    const unsigned scale_;
    std::vector<Block> blocks_;
    uint64_t live_ = 0;
};

namespace {

// Log-uniform from 64 KiB to 32 MiB, so that 200 of them are about 1 GiB.
size_t mixed_size(Buffers& buffers) {
    return static_cast<size_t>(std::exp2(16 + (9 * buffers.unit())));
}

void growing(Buffers& buffers) {
    for (size_t n = 25; n <= 100; ++n) {
        buffers.add(buffers.scaled(n * kMiB));
        buffers.add(64 * kKiB);
        buffers.free(buffers.count() - 2);
    }
}

void mixed(Buffers& buffers) {
    while (buffers.count() < buffers.scaled(200)) buffers.add(mixed_size(buffers));
}

void mixed_and_thinned(Buffers& buffers) {
    mixed(buffers);
    buffers.free_four_fifths();
}

void uniform_and_thinned(Buffers& buffers) {
    while (buffers.count() < buffers.scaled(200)) {
        buffers.add(1 + static_cast<size_t>(buffers.unit() * 10 * kMiB));
    }
    buffers.free_four_fifths();
}

void replaced(Buffers& buffers) {
    while (buffers.count() < 50) buffers.add(mixed_size(buffers));
    for (size_t step = 0; step < buffers.scaled(1000); ++step) {
        buffers.free_any();
        buffers.add(mixed_size(buffers));
    }
}

void small_and_thinned(Buffers& buffers) {
    while (buffers.count() < buffers.scaled(4000)) buffers.add(64 * kKiB);
    buffers.free_four_fifths();
}

}  // namespace

std::span<const Pattern> footprint_patterns() {
    static constexpr std::array<Pattern, 6> kPatterns{{
        {"64 KiB kept between growing buffers", growing, true},
        {"mixed buffers", mixed, true},
        {"mixed buffers, 80% freed", mixed_and_thinned, true},
        {"buffers up to 10 MiB, 80% freed", uniform_and_thinned, true},
        {"mixed buffers, replaced at random", replaced, true},
        {"64 KiB blocks, 80% freed", small_and_thinned, false},
    }};
    return kPatterns;
}

double held_over_live(const Pattern& pattern, const Allocator& allocator, unsigned seed,
                      unsigned scale, const std::function<uint64_t()>& held) {
    Buffers buffers(allocator, seed, scale);
    pattern.run(buffers);
    return static_cast<double>(held()) / static_cast<double>(buffers.live());
}

}  // namespace pinmem::bench
