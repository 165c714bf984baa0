// What it saves to take the long-term pin while another thread already fills the slice.
#include <cstring>
#include <thread>

#include "tests/bench/sections.hpp"

namespace pinmem::bench {
namespace {

// In milliseconds, from the request until the slice is both full and pinned.
double get_fill_and_pin(HandOut& hand_out, Pin& pin, bool overlapped) {
    must(hand_out.prepare(kGiB));
    const Stopwatch watch;
    const Memory memory = must(hand_out.get(kGiB));
    std::jthread filler([memory] { std::memset(memory.data(), 1, memory.size()); });
    if (!overlapped) filler.join();
    must(pin.pin(memory, hand_out.pieces(memory)));
    if (overlapped) filler.join();
    const double time_ms = watch.us() / 1e3;
    must(pin.unpin(memory));
    must(hand_out.put(memory));
    return time_ms;
}

}  // namespace

void measure_overlap(const Run& run) {
    if (run.pin == nullptr) throw Skip("there is neither a GPU nor io_uring to pin with");
    const Service service({.bytes = kGiB});
    HandOut hand_out("pinmem", service.session);
    std::vector<double> in_turn;
    std::vector<double> overlapped;
    for (int round = 0; round < run.setup.pick(15, 3); ++round) {
        in_turn.push_back(get_fill_and_pin(hand_out, *run.pin, false));
        overlapped.push_back(get_fill_and_pin(hand_out, *run.pin, true));
    }
    run.results.figure("1 GiB filled, then pinned", in_turn, "ms");
    run.results.figure("1 GiB pinned while it is filled", overlapped, "ms");
}

}  // namespace pinmem::bench
