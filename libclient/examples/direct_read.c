/* Reads a file into pinned memory with O_DIRECT and io_uring's fixed buffers, so that the disk
 * writes straight into pages that were pinned once. Prints the sum of its bytes.
 *
 * Exits with 77 where the file system, io_uring or `ulimit -l` does not allow that. */
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <pinmem/pinmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { QUEUE_DEPTH = 16, CHUNK = 1 << 20, BLOCK = 4096, UNSUPPORTED = 77 };

static void stop(int status, const char* what, const char* why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(status);
}

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static void finish_one_read(struct io_uring* ring) {
    struct io_uring_cqe* done;
    int result = io_uring_submit(ring);
    if (result >= 0) result = io_uring_wait_cqe(ring, &done);
    if (result >= 0) result = done->res;
    if (result < 0) stop(1, "read", strerror(-result));
    if ((uint64_t)result < done->user_data) stop(1, "read", "the file ended early");
    io_uring_cqe_seen(ring, done);
}

/* A fixed read stays within one buffer, and names it by its index. */
static void read_file(struct io_uring* ring, int fd, size_t size, const struct iovec* buffers) {
    int in_flight = 0;
    for (size_t offset = 0, index = 0; offset < size; ++index) {
        for (size_t used = 0; used < buffers[index].iov_len && offset < size; ++in_flight) {
            if (in_flight == QUEUE_DEPTH) {
                finish_one_read(ring);
                --in_flight;
            }
            const size_t bytes =
                smaller(smaller(CHUNK, buffers[index].iov_len - used), size - offset);
            struct io_uring_sqe* request = io_uring_get_sqe(ring);
            /* O_DIRECT reads whole blocks. A slice is whole pages, so the last one has room. */
            io_uring_prep_read_fixed(request, fd, (char*)buffers[index].iov_base + used,
                                     (bytes + BLOCK - 1) / BLOCK * BLOCK, offset, (int)index);
            request->user_data = bytes;
            used += bytes;
            offset += bytes;
        }
    }
    for (; in_flight > 0; --in_flight) finish_one_read(ring);
}

int main(int argc, char** argv) {
    if (argc != 2) stop(2, "usage", "pinmem-example-direct-read FILE");
    struct stat file;
    const int fd = open(argv[1], O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &file) < 0) {
        stop(errno == EINVAL ? UNSUPPORTED : 1, argv[1], strerror(errno));
    }
    const size_t size = (size_t)file.st_size;

    pinmem_client* client;
    pinmem_slice* slice;
    if (pinmem_connect(NULL, &client) < 0 || pinmem_acquire(client, size, NULL, &slice) < 0) {
        stop(1, "pinmem", pinmem_last_error());
    }
    const size_t count = pinmem_slice_iovecs(slice, NULL, 0);
    struct iovec* buffers = calloc(count + 1, sizeof(*buffers));
    if (buffers == NULL) stop(1, "calloc", strerror(errno));
    pinmem_slice_iovecs(slice, buffers, count);

    struct io_uring ring;
    int result = io_uring_queue_init(QUEUE_DEPTH, &ring, 0);
    if (result < 0) stop(UNSUPPORTED, "io_uring", strerror(-result));
    if (count > 0) result = io_uring_register_buffers(&ring, buffers, (unsigned)count);
    if (result == -ENOMEM) stop(UNSUPPORTED, "fixed buffers", "ulimit -l is too low");
    if (result < 0) stop(1, "fixed buffers", strerror(-result));

    read_file(&ring, fd, size, buffers);
    const unsigned char* bytes = pinmem_slice_data(slice);
    uintmax_t sum = 0;
    for (size_t i = 0; i < size; ++i) sum += bytes[i];
    printf("%zu bytes in %zu fixed buffers, sum %ju\n", size, count, sum);

    /* Unpin first: the pool cannot have pinned pages back. */
    io_uring_unregister_buffers(&ring);
    io_uring_queue_exit(&ring);
    free(buffers);
    close(fd);
    pinmem_release(slice);
    pinmem_disconnect(client);
}
