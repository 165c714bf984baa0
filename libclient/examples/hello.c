#include <pinmem/pinmem.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    pinmem_client* client;
    pinmem_slice* slice;
    if (pinmem_connect(NULL, &client) < 0 || pinmem_acquire(client, 32 << 20, NULL, &slice) < 0) {
        fprintf(stderr, "%s\n", pinmem_last_error());
        return 1;
    }
    memset(pinmem_slice_data(slice), 42, pinmem_slice_size(slice));
    printf("%zu pinned bytes at %p\n", pinmem_slice_size(slice), pinmem_slice_data(slice));
    pinmem_release(slice);
    pinmem_disconnect(client);
}
