// The race for resident memory, but for the peers that are programs of their own.
#include <algorithm>
#include <list>

#include "tests/bench/floor.hpp"
#include "tests/bench/hugepages.hpp"
#include "tests/bench/sections.hpp"

namespace pinmem::bench {
namespace {

// The largest pool of whole gigabytes that has no giants.
constexpr uint64_t kSmallPool = 3 * kGiB;
// Up to here, the round trip counts for more than the mapping.
constexpr uint64_t kSmallSlice = 64 * kMiB;

// Where it differs from the floor, and a second set of memfds is affordable.
bool has_single_floor(uint64_t bytes) {
    return bytes > kFloorExtent && bytes <= 4 * kGiB;
}

void race_against(const Run& run, Service& service, const std::string& name,
                  std::list<Floor>& floors, uint64_t bytes) {
    HandOut hand_out(name, service.session);
    const Placement placement(run.setup.cpus, {service.daemon.pid()});
    std::vector<Contender*> contenders = {&hand_out};
    for (Floor& floor : floors) {
        placement.add_server(floor.pid());
        contenders.push_back(&floor);
    }
    const auto timings = must(race(contenders, bytes, run.setup.close_plan(), run.pin));
    for (const Timing& timing : timings) {
        if (timing.resident.count == 0) test::give_up(timing.contender, ": ", timing.skipped);
    }
    run.results.add(timings);
    run.results.figure(concat("extents in a slice of ", format_size(bytes), " (", name, ')'),
                       static_cast<double>(timings[0].pieces), "");
}

// slow / fast, or 0 if either has not been measured.
double ratio(const Run& run, const char* slow, const char* fast, uint64_t bytes,
             Summary Timing::*which = &Timing::resident) {
    const Timing* above = run.results.find(slow, bytes);
    const Timing* below = run.results.find(fast, bytes);
    if (above == nullptr || below == nullptr || (below->*which).count == 0) return 0;
    return (above->*which).median / (below->*which).median;
}

}  // namespace

uint64_t hand_out_pool(const Setup& setup) {
    return setup.pool > 0 ? setup.pool : setup.largest() + kGiB;
}

uint64_t hand_out_bytes(const Setup& setup) {
    uint64_t floors = 0;
    for (const uint64_t bytes : setup.sizes) {
        floors =
            std::max(floors, has_single_floor(bytes) || bytes <= kSmallSlice ? 2 * bytes : bytes);
    }
    return hand_out_pool(setup) + floors;
}

void race_own_mapping(const Run& run, OwnMapping::Kind kind) {
    OwnMapping mapping(kind);
    const Placement placement(run.setup.cpus);
    for (const uint64_t bytes : run.setup.sizes) {
        run.results.add(must(race({&mapping}, bytes, run.setup.solo_plan(bytes), run.pin)));
    }
}

void race_hand_out(const Run& run) {
    Service service({.bytes = hand_out_pool(run.setup)});
    run.results.figure("pool", static_cast<double>(hand_out_pool(run.setup)) / kGiB, "GiB");
    for (const uint64_t bytes : run.setup.sizes) {
        std::list<Floor> floors;
        floors.emplace_back("floor", bytes, kFloorExtent, 2 * kMiB);
        if (has_single_floor(bytes)) floors.emplace_back("floor-one-memfd", bytes, bytes, 2 * kMiB);
        if (bytes <= kSmallSlice)
            floors.emplace_back("floor-spinning", bytes, bytes, 2 * kMiB, true);
        race_against(run, service, "pinmem", floors, bytes);
    }
}

uint64_t small_pool_bytes() {
    return kSmallPool + kGiB;
}

void race_small_pool(const Run& run) {
    Service service({.bytes = kSmallPool});
    std::list<Floor> floors;
    floors.emplace_back("floor-small-pool", kGiB, kFloorExtent, 2 * kMiB);
    race_against(run, service, "pinmem-small-pool", floors, kGiB);
}

void race_gigantic_pages(const Run& run) {
    const SparePages pages(2 * kGiB, kGiB);
    if (available_huge_bytes(kGiB) < 2 * kGiB) throw Skip("the kernel has no two 1 GiB pages");
    Service service({.bytes = kGiB, .page_size = kGiB});
    std::list<Floor> floors;
    floors.emplace_back("floor-1g-pages", kGiB, kGiB, kGiB);
    race_against(run, service, "pinmem-1g-pages", floors, kGiB);
}

void race_churn(const Run& run) {
    for (const uint64_t bytes : run.setup.sizes) {
        const Service service({.bytes = std::max(kGiB, bytes)});
        const Timing timing = must(churn(service.session, bytes, run.setup.pick(1.5, 0.2)));
        run.results.add(timing);
        run.results.figure("churn in slices of " + format_size(bytes),
                           static_cast<double>(bytes) / kGiB / (timing.resident.median / 1e6),
                           "GiB/s");
    }
}

void compare_race(const Run& run) {
    const auto compare = [&](const std::string& what, double times) {
        if (times > 0) run.results.figure(what, times, "times");
    };
    for (const uint64_t bytes : run.setup.sizes) {
        const std::string name = concat("hand-out of ", format_size(bytes), ", times the ");
        compare(name + "floor", ratio(run, "pinmem", "floor", bytes));
        compare(name + "spinning floor", ratio(run, "pinmem", "floor-spinning", bytes));
    }
    compare("hand-out of 1 GiB from a 3 GiB pool, times the floor",
            ratio(run, "pinmem-small-pool", "floor-small-pool", kGiB));
    compare("hand-out of one 1 GiB page, times its own floor",
            ratio(run, "pinmem-1g-pages", "floor-1g-pages", kGiB));
    for (const char* rival :
         {"mlock", "thp", "hugetlb", "plasma-reuse", "plasma-reuse-touch", "plasma-reuse-hot"}) {
        compare(concat("1 GiB, times faster than ", rival), ratio(run, rival, "pinmem", kGiB));
        compare(concat("1 GiB with the pin, times faster than ", rival),
                ratio(run, rival, "pinmem", kGiB, &Timing::pinned));
    }
}

}  // namespace pinmem::bench
