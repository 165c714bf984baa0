// A part of a user's program that uses the C++ headers.
#include <pinmem/pinmem.hpp>

auto fence = pinmem::Fence::when([] { return true; });
