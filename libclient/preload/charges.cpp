#include "libclient/preload/charges.hpp"

#include <algorithm>

#include "common/size.hpp"

namespace pinmem::preload {
namespace {

constexpr uint64_t kFirstStep = 2 * kMiB;
constexpr size_t kChargesPerDoubling = 32;
constexpr size_t kMostDoublings = 20;
// Past this many, ranges of shared files count for each process, as private memory does.
constexpr size_t kMostShared = 1024;

// What a charge for that much counts. A size that would overflow is refused anyway.
uint64_t in_pages(uint64_t bytes) {
    return std::max(bytes, round_up(bytes, client::system_page_size()));
}

}  // namespace

uint64_t Charges::step_size() const {
    return kFirstStep << std::min((steps_.size() + own_count_) / kChargesPerDoubling,
                                  kMostDoublings);
}

// A first step's worth stays, or a loop that allocates and frees would ask the daemon each time.
void Charges::drop_idle_steps() {
    while (!steps_.empty()) {
        const uint64_t last = steps_.back().bytes;
        if (spare_ < last + kFirstStep && (used_ > 0 || spare_ <= kFirstStep)) return;
        spare_ -= last;
        steps_.pop_back();
    }
}

Claim::~Claim() {
    charges_.shared_count_ -= shared_.size();
    if (from_steps_ == 0 && !own_) return;
    const std::scoped_lock lock(charges_.mutex_);
    if (own_) --charges_.own_count_;
    charges_.used_ -= from_steps_;
    charges_.spare_ += from_steps_;
    charges_.drop_idle_steps();
}

bool Claim::add_from_steps(uint64_t bytes) {
    const std::scoped_lock lock(charges_.mutex_);
    if (bytes >= charges_.step_size() || bytes > charges_.spare_) return false;
    draw(bytes);
    return true;
}

Status Claim::add(uint64_t bytes) {
    const std::scoped_lock lock(charges_.mutex_);
    const uint64_t step = charges_.step_size();
    const bool alone = bytes >= step && !own_;
    const uint64_t lacking = in_pages(excess_over(bytes, charges_.spare_));
    uint64_t wanted = alone ? in_pages(bytes) : lacking == 0 ? 0 : std::max(step, lacking);
    while (wanted > 0) {
        auto charge = charges_.service_.charge(
            wanted, {.flags = wanted > lacking ? uint32_t{PINMEM_TENTATIVE} : 0});
        if (charge && alone) {
            own_ = std::move(*charge);
            ++charges_.own_count_;
            bytes = excess_over(bytes, wanted);
            break;
        }
        if (charge) {
            charges_.steps_.push_back({wanted, std::move(*charge)});
            charges_.spare_ += wanted;
            break;
        }
        // What we charge ahead must not cost the program a block that fits. So near a quota we ask
        // for what is lacking, or for a step of half the room, which leaves some to others.
        const Error& error = charge.error();
        if (error.code != EDQUOT || wanted == lacking) return error;
        const uint64_t room = excess_over(error.figures.limit, error.figures.used);
        wanted = alone ? lacking : std::max(lacking, in_pages(std::min(room, wanted) / 2));
    }
    draw(bytes);
    return {};
}

Status Claim::add_shared(uint64_t bytes, const pinmem_charge_options& range) {
    if (bytes < kFirstStep || charges_.shared_count_ >= kMostShared) return add(bytes);
    auto charge = charges_.service_.charge(bytes, range);
    if (!charge) return charge.error();
    shared_.push_back(std::move(*charge));
    ++charges_.shared_count_;
    return {};
}

void Claim::draw(uint64_t bytes) {
    charges_.spare_ -= bytes;
    charges_.used_ += bytes;
    from_steps_ += bytes;
}

}  // namespace pinmem::preload
