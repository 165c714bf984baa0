#include "tools/pinmemctl/bench/samples.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <thread>

namespace pinmem::bench {
namespace {

double quantile(const std::vector<double>& sorted, double share) {
    const double rank = share * static_cast<double>(sorted.size() - 1);
    const auto below = static_cast<size_t>(rank);
    const size_t above = std::min(below + 1, sorted.size() - 1);
    return std::lerp(sorted[below], sorted[above], rank - static_cast<double>(below));
}

}  // namespace

Summary summarize(std::vector<double> samples) {
    if (samples.empty()) return {};
    std::sort(samples.begin(), samples.end());
    return {.count = samples.size(),
            .median = quantile(samples, 0.5),
            .p25 = quantile(samples, 0.25),
            .p75 = quantile(samples, 0.75),
            .p99 = samples[samples.size() * 99 / 100]};
}

void sleep_us(double us) {
    std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(us));
}

std::string format_number(double value) {
    const bool has_digits = std::isnormal(value) && value != std::floor(value);
    const int magnitude =
        has_digits ? static_cast<int>(std::floor(std::log10(std::abs(value)))) : 2;
    std::array<char, 64> text{};
    static_cast<void>(
        std::snprintf(text.data(), text.size(), "%.*f", std::clamp(2 - magnitude, 0, 6), value));
    return text.data();
}

std::string format_time(double us) {
    if (us < 1e3) return format_number(us) + " us";
    if (us < 1e6) return format_number(us / 1e3) + " ms";
    return format_number(us / 1e6) + " s";
}

}  // namespace pinmem::bench
