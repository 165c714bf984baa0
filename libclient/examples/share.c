/* The first run computes a table and publishes it. Later runs, also at the same time, map it. */
#include <pinmem/pinmem.h>
#include <stdio.h>

enum { COUNT = 1 << 20 };

static int fail(void) {
    fprintf(stderr, "%s\n", pinmem_last_error());
    return 1;
}

int main(void) {
    const pinmem_acquire_options options = {
        .struct_size = sizeof(options),
        .name = "squares",
        .flags = PINMEM_PERSIST | PINMEM_WAIT_PUBLISHED | PINMEM_READ_ONLY,
        .timeout_ms = 60 * 1000,
        .ttl_ms = 3600 * 1000,
    };
    pinmem_client* client;
    pinmem_slice* slice;
    pinmem_slice_info info = {.struct_size = sizeof(info)};
    if (pinmem_connect(NULL, &client) < 0) return fail();
    if (pinmem_acquire(client, COUNT * sizeof(uint64_t), &options, &slice) < 0) return fail();
    if (pinmem_slice_get_info(slice, &info) < 0) return fail();

    uint64_t* squares = pinmem_slice_data(slice);
    const int created = (info.flags & PINMEM_SLICE_CREATED) != 0;
    if (created) {
        for (uint64_t i = 0; i < COUNT; ++i) squares[i] = i * i;
        if (pinmem_publish(slice, "uint64", 6) < 0) return fail();
    }
    printf("%s: 1000 squared is %ju\n", created ? "computed" : "reused", (uintmax_t)squares[1000]);
    pinmem_release(slice);
    pinmem_disconnect(client);
}
