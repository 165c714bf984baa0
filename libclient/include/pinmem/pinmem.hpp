// libpinmem for C++20. Link with -lpinmem; docs/api.md is the reference.
#ifndef PINMEM_PINMEM_HPP
#define PINMEM_PINMEM_HPP

// With #else, so that this is the only error.
#if __cplusplus <= 201703L
#error "<pinmem/pinmem.hpp> needs C++20 (use -std=c++20, or include <pinmem/pinmem.h>)"
#else

#include <pinmem/pinmem.h>

#include <pinmem/charge.hpp>
#include <pinmem/fence.hpp>
#include <pinmem/file.hpp>
#include <pinmem/heap.hpp>
#include <pinmem/ring.hpp>
#include <pinmem/slice.hpp>
#include <pinmem/workspace.hpp>

#endif
#endif
