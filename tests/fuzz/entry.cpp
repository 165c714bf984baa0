#include "tests/fuzz/fuzz.hpp"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    pinmem::fuzz::check({reinterpret_cast<const char*>(data), size});
    return 0;
}
