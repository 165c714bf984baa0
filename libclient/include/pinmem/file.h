/* Reading files into slices. Include <pinmem/pinmem.h>; docs/api.md is the reference. */
#ifndef PINMEM_FILE_H
#define PINMEM_FILE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Bytes of a file, and where they go. Nothing need be aligned. This struct will never grow. */
typedef struct pinmem_file_range {
    int32_t fd; /* open for reading, without O_DIRECT; its position is left alone */
    uint32_t reserved;
    uint64_t offset;
    size_t size;
    void* data; /* in a slice, or any other writable memory */
} pinmem_file_range;

/* Called on the calling thread: at the start, about every 50 ms, and once all is read. Non-zero
 * ends the call with -EINTR. */
typedef int (*pinmem_progress_fn)(void* user, uint64_t done, uint64_t total);

enum {
    PINMEM_READ_BUFFERED = 1 << 0 /* never O_DIRECT, so that the page cache keeps what is read */
};

typedef struct pinmem_read_options {
    size_t struct_size;
    uint32_t flags;   /* PINMEM_READ_* */
    uint32_t threads; /* at most this many, with the caller's; default: up to 16 */
    pinmem_progress_fn progress;
    void* user;
} pinmem_read_options;

/* Reads all the ranges in parallel: from the page cache where it has them, and otherwise with
 * O_DIRECT. The slice may be registering meanwhile. Fails with -ENODATA if a file ends early, and
 * with -EFAULT if the slice is revoked. After a failure any part may have been written. */
int pinmem_read_files(const pinmem_file_range* ranges, size_t count,
                      const pinmem_read_options* options);

#ifdef __cplusplus
}
#endif

#endif
