// The plugin's log, on standard error.
#pragma once

#include <cstdio>
#include <utility>

#include "common/result.hpp"

namespace pinmem::kubernetes {

template <typename... Parts>
void say(const Parts&... parts) {
    std::fputs((printable(concat(parts...)) + "\n").c_str(), stderr);
}

// For what is tried again and again: says a fault when it is new, and keeps it in `last`.
inline void report(std::string& last, const Status& status) {
    const std::string fault = status ? "" : status.error().message;
    if (std::exchange(last, fault) != fault && !fault.empty()) say(fault);
}

}  // namespace pinmem::kubernetes
