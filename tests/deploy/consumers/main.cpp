// A user's C++ program: gets a slice, writes to all of it, and prints its size.
#include <pinmem/pinmem.h>

#include <cstdio>
#include <cstring>
#include <memory>

int main() {
    pinmem_client* client = nullptr;
    pinmem_slice* granted = nullptr;
    if (pinmem_connect(nullptr, &client) < 0 ||
        pinmem_acquire(client, 4 << 20, nullptr, &granted) < 0) {
        std::fprintf(stderr, "%s\n", pinmem_last_error());
        return 1;
    }
    const std::unique_ptr<pinmem_slice, int (*)(pinmem_slice*)> slice(granted, pinmem_release);
    pinmem_disconnect(client);
    std::memset(pinmem_slice_data(slice.get()), 1, pinmem_slice_size(slice.get()));
    std::printf("%zu bytes\n", pinmem_slice_size(slice.get()));
}
