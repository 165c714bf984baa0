#include "tools/pinmemctl/bench/race.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <random>

#include "common/size.hpp"

namespace pinmem::bench {
namespace {

// Close enough to notice a single missing hugepage, and sparse enough to leave the caches alone.
constexpr uint64_t kProbeStride = 256 * kKiB;
// Past the list links that an allocator may keep at the start of a free block.
constexpr uint64_t kProbeOffset = 2 * kKiB;

constexpr size_t kTurnsToCheck = 3;

uint64_t page_faults() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return static_cast<uint64_t>(usage.ru_minflt + usage.ru_majflt);
}

struct Probe {
    uint64_t faults = 0;
    bool dirty = false;
};

// A sanitizer's shadow memory would add faults of its own.
__attribute__((no_sanitize("address", "thread"))) Probe probe(Memory memory) {
    const volatile std::byte* data = memory.data();
    const uint64_t before = page_faults();
    bool dirty = false;
    for (size_t at = kProbeOffset; at < memory.size(); at += kProbeStride) {
        dirty = data[at] != std::byte{0} || dirty;
    }
    return {page_faults() - before, dirty};
}

void make_dirty(Memory memory) {
    volatile std::byte* data = memory.data();
    for (size_t at = kProbeOffset; at < memory.size(); at += kProbeStride) data[at] = std::byte{1};
}

// One contender's turns.
class Lane {
public:
    Lane(Contender& contender, uint64_t bytes, Pin* pin)
        : contender_(&contender), pin_(pin), timing_{contender.name(), bytes} {}

    Status turn(double pause_us, bool counts) {
        if (out_) return {};
        if (auto ready = contender_->prepare(timing_.bytes); !ready) return refused(ready, counts);
        sleep_us(pause_us);
        const Stopwatch watch;
        auto memory = contender_->get(timing_.bytes);
        const double get_us = watch.us();
        if (!memory) return refused(memory.error(), counts);

        Status used = check(*memory, counts);
        if (used) used = pin(*memory, get_us, counts);
        if (used && counts) resident_.push_back(get_us);
        const Status returned = contender_->put(*memory);
        return used ? returned : used;
    }

    Timing finish() {
        timing_.resident = summarize(resident_);
        timing_.pinned = summarize(pinned_);
        timing_.pieces = static_cast<size_t>(summarize(pieces_).median);
        return timing_;
    }

private:
    Status refused(const Status& status, bool counts) {
        if (counts) return status;
        out_ = true;
        timing_.skipped = status.error().message;
        return {};
    }

    Status check(Memory memory, bool counts) {
        if (memory.size() < timing_.bytes) return fail(EIO, "gave only ", memory.size(), " bytes");
        const Probe found = probe(memory);
        timing_.dirty = timing_.dirty || found.dirty;
        if (found.dirty && contender_->zeroes()) return fail(EIO, "gave memory that is not zero");
        // The first round also faults this code in. Later the kernel may be moving a page or
        // sampling its node, so only a fault in most turns is the contender's.
        if (counts) faults_.push_back(static_cast<double>(found.faults));
        if (faults_.size() == kTurnsToCheck && summarize(std::exchange(faults_, {})).median > 0) {
            return fail(EIO, "gave memory that is not resident");
        }
        return {};
    }

    Status pin(Memory memory, double get_us, bool counts) {
        const std::vector<iovec> pieces = contender_->pieces(memory);
        pieces_.push_back(static_cast<double>(pieces.size()));
        const bool ours = pin_ != nullptr && !contender_->comes_pinned();
        const Stopwatch watch;
        Status pinned = ours ? pin_->pin(memory, pieces) : Status{};
        const double pin_us = ours ? watch.us() : 0;
        make_dirty(memory);
        if (!pinned) {
            if (counts) return pinned;
            timing_.skipped = pinned.error().message;
            pin_ = nullptr;
            return {};
        }
        if (counts && pin_ != nullptr) pinned_.push_back(get_us + pin_us);
        return ours ? pin_->unpin(memory) : Status{};
    }

    Contender* contender_;
    Pin* pin_;
    Timing timing_;
    bool out_ = false;
    std::vector<double> resident_;
    std::vector<double> pinned_;
    std::vector<double> pieces_;
    std::vector<double> faults_;
};

std::string right(const std::string& text, size_t width) {
    return std::string(excess_over(width, text.size()), ' ') + text;
}

std::string lead(const std::string& name, const std::string& size) {
    return name + right(size, excess_over(28, name.size()));
}

std::string columns(const Summary& summary) {
    return concat(right(format_time(summary.median), 11), right(format_time(summary.p99), 10),
                  right(concat(static_cast<int>(summary.spread() * 100), '%'), 7));
}

}  // namespace

std::vector<iovec> split(Memory memory, uint64_t piece_bytes) {
    std::vector<iovec> pieces;
    for (size_t at = 0; at < memory.size(); at += piece_bytes) {
        pieces.push_back({&memory[at], std::min(piece_bytes, memory.size() - at)});
    }
    return pieces;
}

std::vector<iovec> Contender::pieces(Memory memory) const {
    return split(memory, kGiB);
}

Result<std::vector<Timing>> race(const std::vector<Contender*>& contenders, uint64_t bytes,
                                 const Plan& plan, Pin* pin) {
    std::vector<Lane> lanes;
    std::vector<size_t> order;
    for (Contender* contender : contenders) {
        order.push_back(lanes.size());
        lanes.emplace_back(*contender, bytes, pin);
    }
    std::minstd_rand random(bytes);
    const Stopwatch watch;
    for (size_t round = 0; round <= plan.max_rounds; ++round) {
        if (round > plan.min_rounds && watch.seconds() > plan.seconds) break;
        std::shuffle(order.begin(), order.end(), random);
        for (const size_t index : order) {
            if (const Status done = lanes[index].turn(plan.pause_us, round > 0); !done) {
                return fail(done.error().code, contenders[index]->name(), " at ",
                            format_size(bytes), ": ", done.error().message);
            }
        }
    }
    std::vector<Timing> timings;
    timings.reserve(lanes.size());
    for (Lane& lane : lanes) timings.push_back(lane.finish());
    return timings;
}

std::string timing_heading() {
    return lead("METHOD", "SIZE") +
           "   RESIDENT       P99 SPREAD     PINNED       P99 SPREAD  RUNS";
}

std::string timing_line(const Timing& timing) {
    const std::string line = lead(timing.contender, format_size(timing.bytes));
    if (timing.resident.count == 0) return line + "   skipped: " + timing.skipped;
    const bool pinned = timing.pinned.count > 0;
    return concat(line, columns(timing.resident), pinned ? columns(timing.pinned) : right("-", 28),
                  right(concat(timing.resident.count), 6), timing.dirty ? "  not zeroed" : "",
                  timing.skipped.empty() ? "" : "  no pin: ", timing.skipped);
}

}  // namespace pinmem::bench
