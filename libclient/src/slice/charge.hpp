// The C API's charge: a lease of one page of an empty file, which its mapping keeps alive.
#pragma once

#include <pinmem/charge.h>

#include "libclient/src/slice/client.hpp"
#include "libclient/src/slice/mapping.hpp"

struct pinmem_charged {
    explicit pinmem_charged(pinmem_client* owner) : client(owner) {}
    pinmem_charged(const pinmem_charged&) = delete;
    pinmem_charged& operator=(const pinmem_charged&) = delete;
    // Waits briefly for the refund, unless this is a forked child.
    ~pinmem_charged();

    pinmem::client::ClientRef client;
    pinmem::client::Mapping mapping;
    uint64_t lease = 0;  // 0 if nothing is counted
    uint64_t generation = pinmem::client::fork_generation();
};

namespace pinmem::client {

Result<std::unique_ptr<pinmem_charged>> charge(pinmem_client& client, size_t bytes,
                                               const pinmem_charge_options& options);

}  // namespace pinmem::client
