// Wall-clock samples and their summary.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

namespace pinmem::bench {

class Stopwatch {
public:
    double us() const {
        return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
    }
    double seconds() const { return us() / 1e6; }

private:
    using Clock = std::chrono::steady_clock;
    Clock::time_point start_ = Clock::now();
};

// All zero without samples. The p99 is a real sample: the largest, when there are under 100.
struct Summary {
    size_t count = 0;
    double median = 0;
    double p25 = 0;
    double p75 = 0;
    double p99 = 0;

    // The interquartile range as a share of the median.
    double spread() const { return median > 0 ? (p75 - p25) / median : 0; }
};

Summary summarize(std::vector<double> samples);

void sleep_us(double us);

// A whole number, or three significant digits: "0.0421", "1.25", "483", "12345".
std::string format_number(double value);

// "76.1 us", "1.25 ms", "3.90 s".
std::string format_time(double us);

}  // namespace pinmem::bench
