/* The client of `./run demo`: pinmem-demo time|load|exceed|hold MIB. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <pinmem/pinmem.h>

static pinmem_client* client;

static void check(int code) {
    if (code != 0) errx(1, "%s", pinmem_last_error());
}

static pinmem_slice* acquire(size_t bytes) {
    pinmem_slice* slice = NULL;
    check(pinmem_acquire(client, bytes, NULL, &slice));
    return slice;
}

static pinmem_slice_info info_of(const pinmem_slice* slice) {
    pinmem_slice_info info = {.struct_size = sizeof info};
    check(pinmem_slice_get_info(slice, &info));
    return info;
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void show_lead(const char* what, double time_ms, double peer_ms) {
    printf("%-36s %9.2f ms   (%.1f times as fast)\n", what, time_ms, peer_ms / time_ms);
}

/* Times what a program does without pinmem: it locks its own memory, and may read `fd` into it.
 * The second turn counts, since in the first a virtual machine may wait for its host's pages. */
static double time_own(const char* what, size_t bytes, int advice, int fd) {
    double time_ms = 0;
    int locked = 0;
    for (int turn = 0; turn < 2; ++turn) {
        const double start = now_ms();
        char* own = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (own == MAP_FAILED) err(1, "mmap");
        madvise(own, bytes, advice);
        locked = mlock(own, bytes) == 0;
        if (fd >= 0 && pread(fd, own, bytes, 0) != (ssize_t)bytes) err(1, "read");
        if (fd < 0 && !locked) memset(own, 0, bytes);
        time_ms = now_ms() - start;
        munmap(own, bytes);
    }
    printf("%-36s %9.2f ms%s\n", what, time_ms, locked ? "" : "   (ulimit -l forbids the lock)");
    return time_ms;
}

static int hand_out(size_t bytes) {
    const double small_ms = time_own("mmap + mlock", bytes, MADV_NOHUGEPAGE, -1);
    const double huge_ms = time_own("transparent hugepages + mlock", bytes, MADV_HUGEPAGE, -1);
    const double start = now_ms();
    pinmem_slice* slice = acquire(bytes);
    show_lead("pinmem_acquire", now_ms() - start, small_ms < huge_ms ? small_ms : huge_ms);

    const pinmem_slice_info info = info_of(slice);
    printf("backing: %s, pages of %llu KiB, %s\n", pinmem_backing_name(info.backing),
           (unsigned long long)info.page_size >> 10,
           info.flags & PINMEM_SLICE_LOCKED ? "locked" : "resident but not locked");
    check(pinmem_release(slice));
    return 0;
}

/* The first process reads its standard input into a named slice, and later ones map that. */
static int load(size_t bytes) {
    const double own_ms = time_own("read into its own locked hugepages", bytes, MADV_HUGEPAGE, 0);
    const pinmem_acquire_options options = {
        .struct_size = sizeof options, .name = "model", .flags = PINMEM_EVICTABLE};
    const double start = now_ms();
    pinmem_slice* slice = NULL;
    check(pinmem_acquire(client, bytes, &options, &slice));
    const int first = (info_of(slice).flags & PINMEM_SLICE_CREATED) != 0;
    if (first) {
        const pinmem_file_range range = {.fd = 0, .size = bytes, .data = pinmem_slice_data(slice)};
        check(pinmem_read_files(&range, 1, NULL));
        check(pinmem_publish(slice, NULL, 0));
    }
    show_lead(first ? "pinmem, the first process" : "pinmem, a later process", now_ms() - start,
              own_ms);
    check(pinmem_release(slice));
    return 0;
}

static int exceed(size_t quota) {
    pinmem_slice* first = acquire(quota / 4 * 3);
    printf("acquire %zu MiB: granted\n", pinmem_slice_size(first) >> 20);
    pinmem_slice* second = NULL;
    const int code = pinmem_acquire(client, quota / 2, NULL, &second);
    printf("acquire %zu MiB: %s\n", quota / 2 >> 20, code ? pinmem_last_error() : "granted");
    check(pinmem_release(second));
    check(pinmem_release(first));
    return code == -EDQUOT ? 0 : 1;
}

static int hold(size_t bytes) {
    memset(pinmem_slice_data(acquire(bytes)), 1, bytes);
    puts("holding");
    fflush(stdout);
    return pause();
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fputs("usage: pinmem-demo time|load|exceed|hold MIB\n", stderr);
        return 2;
    }
    const size_t bytes = strtoull(argv[2], NULL, 10) << 20;
    check(pinmem_connect(NULL, &client));
    const int status = strcmp(argv[1], "time") == 0     ? hand_out(bytes)
                       : strcmp(argv[1], "load") == 0   ? load(bytes)
                       : strcmp(argv[1], "exceed") == 0 ? exceed(bytes)
                                                        : hold(bytes);
    pinmem_disconnect(client);
    return status;
}
