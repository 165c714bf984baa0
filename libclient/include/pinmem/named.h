/* Named slices, which processes share. Include <pinmem/pinmem.h>; docs/sharing.md is the guide.
 *
 * pinmem_acquire with a name creates one. These functions publish, open, list and remove them. */
#ifndef PINMEM_NAMED_H
#define PINMEM_NAMED_H

#include <pinmem/slice.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PINMEM_MAX_NAME 255
#define PINMEM_MAX_METADATA 4096

typedef struct pinmem_open_options {
    size_t struct_size;
    uint32_t flags;        /* PINMEM_WRITABLE, _DONTFORK, _OTHER_OWNER, _BACKGROUND */
    uint32_t timeout_ms;   /* for the name to be published; default: do not wait */
    uint32_t registration; /* PINMEM_REGISTER_* */
    uint32_t owner;
} pinmem_open_options;

typedef struct pinmem_remove_options {
    size_t struct_size;
    uint32_t flags; /* PINMEM_OTHER_OWNER, for root */
    uint32_t owner;
    const char* const* keep; /* pinmem_remove_matching: patterns to spare, ended by NULL */
} pinmem_remove_options;

typedef struct pinmem_name_info {
    size_t struct_size;
    const char* name;
    uint64_t id;
    uint64_t size;
    uint64_t requested_size;
    uint64_t age_ms;
    uint64_t ttl_left_ms; /* 0: no time to live */
    uint32_t owner;
    uint32_t group;
    uint32_t mode;
    uint32_t flags; /* PINMEM_SLICE_PUBLISHED, _PERSISTENT, _EVICTABLE */
    uint32_t holders;
    uint32_t reserved;
} pinmem_name_info;

/* `info` lives until it returns. Non-zero ends the listing, and pinmem_list returns that value. */
typedef int (*pinmem_list_fn)(void* user, const pinmem_name_info* info);

int pinmem_publish(pinmem_slice* slice, const void* metadata, size_t metadata_size);
int pinmem_open(pinmem_client* client, const char* name, const pinmem_open_options* options,
                pinmem_slice** slice);
/* Visits the named slices that the caller owns or may read. */
int pinmem_list(pinmem_client* client, pinmem_list_fn visit, void* user);
int pinmem_remove(pinmem_client* client, const char* name, const pinmem_remove_options* options);
/* `pattern` is a shell wildcard. `removed` may be NULL. */
int pinmem_remove_matching(pinmem_client* client, const char* pattern,
                           const pinmem_remove_options* options, size_t* removed);

#ifdef __cplusplus
}
#endif

#endif
