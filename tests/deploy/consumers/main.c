/* A user's C program: gets a slice, writes to all of it, and prints its size. */
#include <pinmem/pinmem.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    pinmem_client* client = NULL;
    pinmem_slice* slice = NULL;
    if (pinmem_connect(NULL, &client) < 0 || pinmem_acquire(client, 4 << 20, NULL, &slice) < 0) {
        fprintf(stderr, "%s\n", pinmem_last_error());
        return 1;
    }
    memset(pinmem_slice_data(slice), 1, pinmem_slice_size(slice));
    printf("%zu bytes\n", pinmem_slice_size(slice));
    pinmem_release(slice);
    pinmem_disconnect(client);
    return 0;
}
