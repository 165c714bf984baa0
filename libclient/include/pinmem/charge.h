/* Charges: memory that a program pins by itself, counted against its quotas.
 * Include <pinmem/pinmem.h>; docs/api.md is the reference. */
#ifndef PINMEM_CHARGE_H
#define PINMEM_CHARGE_H

#include <pinmem/slice.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinmem_charged pinmem_charged;

/* If `inode` is not 0, the bytes are this range of a shared file. They then count once in each
 * account, however many processes charge the same range. */
typedef struct pinmem_charge_options {
    size_t struct_size;
    uint64_t device;
    uint64_t inode;
    uint64_t offset;
    uint32_t flags; /* PINMEM_TENTATIVE */
    uint32_t reserved;
} pinmem_charge_options;

/* It never waits for other clients, and fails with -EDQUOT only over a quota that is given in
 * bytes. If the daemon is too old for charges, or absent while the client has a fallback, it
 * succeeds and counts nothing. A charge ends with its process, and a forked child does not inherit
 * it. */
int pinmem_charge(pinmem_client* client, size_t bytes, const pinmem_charge_options* options,
                  pinmem_charged** charge);
/* NULL is allowed. */
int pinmem_uncharge(pinmem_charged* charge);

#ifdef __cplusplus
}
#endif

#endif
