/* libpinmem: pinned host memory from pinmemd. Link with -lpinmem; docs/api.md is the reference. */
#ifndef PINMEM_PINMEM_H
#define PINMEM_PINMEM_H

#include <pinmem/named.h>
#include <pinmem/slice.h>

#endif
