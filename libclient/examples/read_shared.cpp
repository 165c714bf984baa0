// Waits for the table that share.c publishes, reads it, and removes its name.
#include <cstdio>
#include <pinmem/pinmem.hpp>

int main() try {
    const pinmem::Client client;
    const pinmem::Slice table = client.open("squares", {.timeout_ms = 60'000});
    const std::span squares = table.as<const uint64_t>();
    const std::string type(table.metadata());
    client.remove("squares");  // the memory stays until its last holder lets go
    std::printf("%zu of %s, with %ju at 12\n", squares.size(), type.c_str(),
                uintmax_t{squares[12]});
} catch (const pinmem::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
