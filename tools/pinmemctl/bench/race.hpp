// A race between ways of getting resident memory.
//
// Contenders take turns in a shuffled order, so that drift hits all alike and each follows each
// equally often. Every turn has the same steps, of which two are timed:
//
//     prepare, pause, GET, check, PIN, dirty, unpin, put
//
// The check fails a contender whose memory still faults, or is dirty though it promises zeros.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/result.hpp"
#include "tools/pinmemctl/bench/samples.hpp"

namespace pinmem::bench {

using Memory = std::span<std::byte>;

class Contender {
public:
    Contender(std::string name, bool zeroes) : name_(std::move(name)), zeroes_(zeroes) {}
    Contender(const Contender&) = delete;
    Contender& operator=(const Contender&) = delete;
    virtual ~Contender() = default;

    const std::string& name() const { return name_; }
    bool zeroes() const { return zeroes_; }

    virtual Status prepare(uint64_t /*bytes*/) { return {}; }
    virtual Result<Memory> get(uint64_t bytes) = 0;
    // Gives the memory back, and returns once the work that this causes is over.
    virtual Status put(Memory memory) = 0;
    // The parts that io_uring takes as fixed buffers: within one file, and at most 1 GiB.
    virtual std::vector<iovec> pieces(Memory memory) const;
    // True if `get` has taken the long-term pin too.
    virtual bool comes_pinned() const { return false; }

private:
    std::string name_;
    bool zeroes_;
};

std::vector<iovec> split(Memory memory, uint64_t piece_bytes);

// Takes the long-term pin that a device needs, on one range at a time.
class Pin {
public:
    Pin() = default;
    Pin(const Pin&) = delete;
    Pin& operator=(const Pin&) = delete;
    virtual ~Pin() = default;

    virtual std::string name() const = 0;
    virtual Status pin(Memory memory, const std::vector<iovec>& pieces) = 0;
    virtual Status unpin(Memory memory) = 0;
};

struct Plan {
    double seconds = 1;  // no round starts after this, once `min_rounds` are done
    size_t min_rounds = 3;
    size_t max_rounds = 1000;
    // The sleep before each sample. It lets every server fall idle, as in real use.
    double pause_us = 1000;
};

struct Timing {
    std::string contender;
    uint64_t bytes = 0;
    Summary resident;     // in microseconds
    Summary pinned;       // the same, with the pin on top
    size_t pieces = 0;    // the median
    bool dirty = false;   // it handed out bytes from an earlier turn
    std::string skipped;  // why it could not run, or else why it could not pin
};

// One timing for each contender, after a round that does not count. A contender that fails in that
// round is skipped; a later failure, or a failed check, fails the race. `pin` may be null.
Result<std::vector<Timing>> race(const std::vector<Contender*>& contenders, uint64_t bytes,
                                 const Plan& plan, Pin* pin);

// The heading and the lines of a table for a terminal, without line ends.
std::string timing_heading();
std::string timing_line(const Timing& timing);

}  // namespace pinmem::bench
