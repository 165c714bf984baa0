// What the libFuzzer targets share. Each checks properties of its parser, beside not crashing.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "common/result.hpp"

namespace pinmem::fuzz {

// Each target defines this.
void check(std::string_view input);

inline void require(bool holds, const char* property) {
    if (holds) return;
    std::fprintf(stderr, "broken property: %s\n", property);
    std::abort();
}

inline void require_clear(const Error& error) {
    require(error.code > 0 && !error.message.empty(), "an error has a code and a message");
    require(printable(error.message) == error.message, "an error's message is printable");
}

}  // namespace pinmem::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);
