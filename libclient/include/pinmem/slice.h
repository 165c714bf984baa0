/* Clients and slices. Include <pinmem/pinmem.h>; docs/api.md is the reference.
 *
 * Functions return 0 or a negative errno, and leave their outputs untouched on failure. Options
 * and info structs begin with their own size. Zero in a field, or NULL for the struct, means the
 * default. Every function is safe on any thread, and in a forked child. */
#ifndef PINMEM_SLICE_H
#define PINMEM_SLICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinmem_client pinmem_client;
typedef struct pinmem_slice pinmem_slice;
struct iovec; /* NOLINT(readability-identifier-naming): from <sys/uio.h> */

#define PINMEM_WAIT_FOREVER UINT32_MAX

/* What to do when no daemon answers. A quota refusal never falls back. */
enum {
    PINMEM_FALLBACK_NONE = 0,
    PINMEM_FALLBACK_LOCAL = 1,   /* mmap + mlock; fails if it cannot lock */
    PINMEM_FALLBACK_PAGEABLE = 2 /* ordinary memory */
};

/* Whether an acquire registers the slice with the device's driver. */
enum {
    PINMEM_REGISTER_AUTO = 0,    /* only if this process has loaded the driver and has a context */
    PINMEM_REGISTER_REQUIRE = 1, /* initialise the driver if need be, and fail without it */
    PINMEM_REGISTER_OFF = 2
};

enum {
    PINMEM_DRIVER_AUTO = 0, /* the hooks if given, else CUDA, else HIP; in an info: none */
    PINMEM_DRIVER_CUDA = 1,
    PINMEM_DRIVER_HIP = 2,
    PINMEM_DRIVER_HOOKS = 3
};

/* A caller's own pinning, such as ibv_reg_mr. Both return 0 or a negative errno. What `pin` puts
 * in *handle comes back to `unpin`, and in pinmem_range. */
typedef int (*pinmem_pin_fn)(void* user, void* base, size_t bytes, int read_only, void** handle);
typedef int (*pinmem_unpin_fn)(void* user, void* base, size_t bytes, void* handle);

/* Called on a waiting thread, after a signal and about every 50 ms. Non-zero ends the wait with
 * -EINTR. It may call the library, but not use a workspace or a ring that is waiting. If a heap
 * is waiting, there are further limits: see "Clients" in the API reference. */
typedef int (*pinmem_interrupt_fn)(void* user);

typedef struct pinmem_connect_options {
    size_t struct_size;
    const char* socket_path; /* default: $PINMEM_SOCKET, else /run/pinmem/socket */
    uint32_t flags;          /* none yet */
    uint32_t fallback;       /* PINMEM_FALLBACK_* */
    uint32_t driver;         /* PINMEM_DRIVER_* */
    uint32_t reconnect_ms;   /* how long a call waits for a restarting daemon; default 10 s */
    pinmem_pin_fn pin;
    pinmem_unpin_fn unpin;
    pinmem_interrupt_fn interrupted;
    void* user; /* for the three callbacks */
} pinmem_connect_options;

enum {
    PINMEM_PLACE_LOCAL = 0,  /* the calling thread's node */
    PINMEM_PLACE_NODE = 1,   /* node `target` */
    PINMEM_PLACE_DEVICE = 2, /* the node nearest CUDA device `target` */
    PINMEM_PLACE_SPREAD = 3  /* evenly over the nodes */
};

enum {
    PINMEM_STRICT = 1 << 0,         /* fail rather than use another node */
    PINMEM_DONTFORK = 1 << 1,       /* keep the slice from forked children */
    PINMEM_PERSIST = 1 << 2,        /* named: once published, stays with no holder */
    PINMEM_EXCLUSIVE = 1 << 3,      /* named: -EEXIST if the name exists */
    PINMEM_WAIT_PUBLISHED = 1 << 4, /* named: wait for its creator to publish, or take its place */
    PINMEM_WRITABLE = 1 << 5,       /* pinmem_open: map it for writing too */
    PINMEM_OTHER_OWNER = 1 << 6,    /* pinmem_open, pinmem_remove: use the `owner` field */
    PINMEM_BACKGROUND = 1 << 7,     /* return at once, and register on a thread of the library's */
    PINMEM_TENTATIVE = 1 << 8,      /* the caller can do without, so a refusal is not counted */
    PINMEM_EVICTABLE = 1 << 9, /* named: persists until its memory is needed and nobody maps it */
    PINMEM_READ_ONLY = 1 << 10 /* named: only its creator may write, until it publishes */
};

typedef struct pinmem_acquire_options {
    size_t struct_size;
    uint32_t flags;
    uint32_t timeout_ms;   /* for other clients to release or publish; default: do not wait */
    uint32_t registration; /* PINMEM_REGISTER_* */
    uint32_t placement;    /* PINMEM_PLACE_* */
    int32_t target;
    uint32_t mode;      /* named: read and write bits for owner, group, others; default 0600 */
    uint64_t page_size; /* default: any */
    const char* name;   /* create this named slice, or open it if it exists with the same size */
    uint64_t ttl_ms;    /* PINMEM_PERSIST: remove the name this long after its publication */
} pinmem_acquire_options;

enum {
    PINMEM_BACKING_NONE = 0, /* the empty slice */
    PINMEM_BACKING_HUGETLB = 1,
    PINMEM_BACKING_THP = 2,
    PINMEM_BACKING_SHMEM = 3,
    PINMEM_BACKING_LOCAL = 4,
    PINMEM_BACKING_PAGEABLE = 5
};

enum {
    PINMEM_SLICE_LOCKED = 1 << 0,
    PINMEM_SLICE_REGISTERED = 1 << 1,       /* in this process, so copies are fast */
    PINMEM_SLICE_STOCK_REGISTERED = 1 << 2, /* the daemon's driver took these pages */
    PINMEM_SLICE_WRITABLE = 1 << 3,
    PINMEM_SLICE_CREATED = 1 << 4, /* named: this call made it, so fill it and publish it */
    PINMEM_SLICE_PUBLISHED = 1 << 5,
    PINMEM_SLICE_PERSISTENT = 1 << 6,
    PINMEM_SLICE_INHERITED = 1 << 7,       /* through fork */
    PINMEM_SLICE_REGISTER_FAILED = 1 << 8, /* the driver refused; see registration_error */
    PINMEM_SLICE_REGISTERING = 1 << 9,     /* PINMEM_BACKGROUND: not over yet */
    PINMEM_SLICE_EVICTABLE = 1 << 10,
    PINMEM_SLICE_DRAFT = 1 << 11 /* PINMEM_READ_ONLY: writable only until it is published */
};

/* Set struct_size before the call. The pointers live as long as the slice. */
typedef struct pinmem_slice_info {
    size_t struct_size;
    uint64_t id; /* as in `pinmemctl list`; 0 if no daemon gave it */
    uint64_t size;
    uint64_t requested_size; /* what its creator asked for */
    uint64_t page_size;
    uint32_t backing; /* PINMEM_BACKING_* */
    uint32_t flags;   /* PINMEM_SLICE_* */
    int32_t node;     /* -1 if it spans nodes (see pinmem_slice_extents) or is unknown */
    uint32_t driver;  /* PINMEM_DRIVER_* that it is registered with */
    uint32_t extent_count;
    uint32_t registration_count; /* above 1, a copy must not cross from one to the next */
    const char* name;            /* NULL if anonymous */
    const void* metadata;
    size_t metadata_size;
    uint32_t owner;
    uint32_t reserved;
    const char* registration_error; /* NULL, or why the driver refused the slice */
} pinmem_slice_info;

/* A part of a slice. This struct will never grow. */
typedef struct pinmem_range {
    size_t offset;
    size_t size;
    void* handle; /* registrations: from the pin hook */
    int32_t node; /* extents */
    uint32_t reserved;
} pinmem_range;

/* Set struct_size before the call. UINT64_MAX means no limit. */
typedef struct pinmem_stats {
    size_t struct_size;
    uint64_t capacity_bytes;
    uint64_t ready_bytes;
    uint64_t refilling_bytes;
    uint64_t leased_bytes;
    uint64_t missing_bytes;
    uint64_t process_bytes;
    uint64_t process_limit;
    uint64_t user_bytes;
    uint64_t user_limit;
    uint64_t headroom_bytes;  /* what the caller's tightest quota still allows */
    uint64_t page_size;       /* the smallest unit that sizes are rounded up to */
    uint64_t uid;             /* the caller's as the daemon sees it, which a user namespace hides */
    uint64_t evictable_bytes; /* of leased_bytes: idle, and given up when they are needed */
} pinmem_stats;

/* The figures of a refusal; zero for other errors. Set struct_size before the call. */
typedef struct pinmem_error_info {
    size_t struct_size;
    uint64_t requested;
    uint64_t used;
    uint64_t limit;
    int32_t code; /* the negative errno */
    uint32_t reserved;
} pinmem_error_info;

int pinmem_connect(const pinmem_connect_options* options, pinmem_client** client);
void pinmem_disconnect(pinmem_client* client);
int pinmem_get_stats(pinmem_client* client, pinmem_stats* stats);

int pinmem_acquire(pinmem_client* client, size_t bytes, const pinmem_acquire_options* options,
                   pinmem_slice** slice);
void* pinmem_slice_data(const pinmem_slice* slice);
size_t pinmem_slice_size(const pinmem_slice* slice);
int pinmem_slice_get_info(const pinmem_slice* slice, pinmem_slice_info* info);
int pinmem_slice_register(pinmem_slice* slice);
/* Registers as PINMEM_REGISTER_AUTO would now: 0 also if no driver is up. The info says which. */
int pinmem_slice_register_if_active(pinmem_slice* slice);
/* Waits for a PINMEM_BACKGROUND registration, and returns what the acquire would have without that
 * flag, or -ETIMEDOUT. With none under way it returns at once. */
int pinmem_slice_wait_registered(pinmem_slice* slice, uint32_t timeout_ms);
/* Unregisters first. With HIP that waits for all work on the device. */
int pinmem_release(pinmem_slice* slice);

/* Each fills at most `capacity` entries and returns how many there are in all. The iovecs are
 * the pieces that io_uring takes as fixed buffers: within one extent, and at most 1 GiB. */
size_t pinmem_slice_extents(const pinmem_slice* slice, pinmem_range* ranges, size_t capacity);
size_t pinmem_slice_registrations(const pinmem_slice* slice, pinmem_range* ranges, size_t capacity);
size_t pinmem_slice_iovecs(const pinmem_slice* slice, struct iovec* iovecs, size_t capacity);

/* This thread's last failure: cause, figures, remedy. Valid until its next failure. */
const char* pinmem_last_error(void);
int pinmem_last_error_info(pinmem_error_info* info);
const char* pinmem_backing_name(uint32_t backing);
const char* pinmem_version(void);

#ifdef __cplusplus
}
#endif

#endif
