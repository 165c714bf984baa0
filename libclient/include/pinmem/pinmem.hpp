// libpinmem for C++20. Link with -lpinmem; docs/api.md is the reference.
#ifndef PINMEM_PINMEM_HPP
#define PINMEM_PINMEM_HPP

#include <pinmem/pinmem.h>

#include <pinmem/fence.hpp>
#include <pinmem/heap.hpp>
#include <pinmem/ring.hpp>
#include <pinmem/slice.hpp>
#include <pinmem/workspace.hpp>

#endif
