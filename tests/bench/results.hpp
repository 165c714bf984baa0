// What a run has measured. Each entry is printed as it comes, and all go into one JSON file.
#pragma once

#include <string>
#include <vector>

#include "tests/bench/setup.hpp"

namespace pinmem::bench {

struct Figure {
    std::string section;
    std::string name;
    double value = 0;
    std::string unit;
    Summary samples;  // if the value is their median
};

struct Target {
    std::string section;
    std::string name;
    double value = 0;
    bool at_least = true;
    double bound = 0;

    bool met() const { return at_least ? value >= bound : value <= bound; }
};

// A section that was skipped, or that failed.
struct Gap {
    std::string section;
    std::string reason;
    bool failed = false;
};

class Results {
public:
    void begin(const std::string& section, const std::string& title);

    void add(const Timing& timing);
    void add(const std::vector<Timing>& timings);
    void figure(const std::string& name, double value, const std::string& unit);
    // These two return the median.
    double figure(const std::string& name, const Summary& samples, const std::string& unit);
    double figure(const std::string& name, const std::vector<double>& samples,
                  const std::string& unit);
    // In GiB/s. Its p99 is at the slow end, as a time's is. Returns the median.
    double rate(const std::string& name, const std::vector<double>& samples);
    void at_least(const std::string& name, double value, double bound);
    void at_most(const std::string& name, double value, double bound);
    void gap(const std::string& reason, bool failed);
    // Takes what a program printed as outside.hpp and peers/peer.hpp describe, and shows the rest.
    void add_output(const std::string& text);

    // Null unless it has samples.
    const Timing* find(const std::string& contender, uint64_t bytes) const;
    bool failed() const;

    void print_verdicts() const;
    void write_json(const std::string& path, const Setup& setup, const std::string& pin) const;

private:
    void add_line(const std::string& line);

    std::string section_;
    bool has_heading_ = false;
    std::vector<Timing> timings_;
    std::vector<Figure> figures_;
    std::vector<Target> targets_;
    std::vector<Gap> gaps_;
};

}  // namespace pinmem::bench
