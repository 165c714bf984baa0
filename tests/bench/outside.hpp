// How a benchmark that is a program of its own reports to `./run bench`: by lines of tab-separated
// fields on stdout. Other lines are for people. A missed target still exits with 0.
#pragma once

#include <cstdio>
#include <string>

namespace pinmem::bench {

// The exit status of a benchmark that cannot run here. Its last line says why.
inline constexpr int kSkipped = 77;

inline void report_figure(const std::string& name, double value, const std::string& unit) {
    std::printf("figure\t%s\t%g\t%s\n", name.c_str(), value, unit.c_str());
}

// `relation` is ">=" or "<=".
inline void report_target(const std::string& name, double value, const char* relation,
                          double bound) {
    std::printf("target\t%s\t%g\t%s\t%g\n", name.c_str(), value, relation, bound);
}

}  // namespace pinmem::bench
