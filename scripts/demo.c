/* The client of `./run demo`: pinmem-demo time|exceed|hold MIB. */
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
    if (code == 0) return;
    fprintf(stderr, "pinmem-demo: %s\n", pinmem_last_error());
    exit(1);
}

static pinmem_slice* acquire(size_t bytes) {
    pinmem_slice* slice = NULL;
    check(pinmem_acquire(client, bytes, NULL, &slice));
    return slice;
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int time_both(size_t bytes) {
    double start = now_ms();
    void* own = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (own == MAP_FAILED) {
        perror("pinmem-demo: mmap");
        return 1;
    }
    const int locked = mlock(own, bytes) == 0;
    if (!locked) memset(own, 0, bytes);
    const double own_ms = now_ms() - start;
    munmap(own, bytes);

    start = now_ms();
    pinmem_slice* slice = acquire(bytes);
    const double slice_ms = now_ms() - start;
    pinmem_slice_info info = {.struct_size = sizeof info};
    check(pinmem_slice_get_info(slice, &info));

    printf("%-16s %4zu MiB in %8.2f ms%s\n", locked ? "mmap + mlock" : "mmap + memset", bytes >> 20,
           own_ms, locked ? "" : "   (ulimit -l does not allow mlock)");
    printf("%-16s %4zu MiB in %8.2f ms   (%.0f times as fast)\n", "pinmem_acquire", bytes >> 20,
           slice_ms, own_ms / slice_ms);
    printf("backing: %s, pages of %llu KiB, %s\n", pinmem_backing_name(info.backing),
           (unsigned long long)info.page_size >> 10,
           info.flags & PINMEM_SLICE_LOCKED ? "locked" : "resident but not locked");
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
        fputs("usage: pinmem-demo time|exceed|hold MIB\n", stderr);
        return 2;
    }
    const size_t bytes = strtoull(argv[2], NULL, 10) << 20;
    check(pinmem_connect(NULL, &client));
    const int status = strcmp(argv[1], "time") == 0     ? time_both(bytes)
                       : strcmp(argv[1], "exceed") == 0 ? exceed(bytes)
                                                        : hold(bytes);
    pinmem_disconnect(client);
    return status;
}
