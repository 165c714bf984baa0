/* libpinmem: pinned host memory from pinmemd. Link with -lpinmem; docs/api.md is the reference. */
#ifndef PINMEM_PINMEM_H
#define PINMEM_PINMEM_H

#include <pinmem/charge.h>
#include <pinmem/fence.h>
#include <pinmem/file.h>
#include <pinmem/heap.h>
#include <pinmem/named.h>
#include <pinmem/ring.h>
#include <pinmem/slice.h>
#include <pinmem/workspace.h>

#endif
