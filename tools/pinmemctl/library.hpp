// The daemon, over its socket. What goes this way acts as the caller, and needs no bus.
#pragma once

#include <pinmem/pinmem.h>

#include <memory>

#include "tools/pinmemctl/command.hpp"

namespace pinmem::ctl {

struct Disposer {
    void operator()(pinmem_client* client) const { pinmem_disconnect(client); }
    void operator()(pinmem_slice* slice) const { pinmem_release(slice); }
};
using Client = std::unique_ptr<pinmem_client, Disposer>;
using Slice = std::unique_ptr<pinmem_slice, Disposer>;

struct Name {
    std::string text;  // as its creator gave it, so not printable
    pinmem_name_info info{};
};

// For a call that has just returned `code`.
Error library_error(int code);

Result<Client> connect_client(const Invocation& invocation);
Result<Slice> acquire(const Client& client, size_t bytes, pinmem_acquire_options options);
pinmem_slice_info info_of(const Slice& slice);
// Sorted by name.
Result<std::vector<Name>> list_names(const Client& client);

}  // namespace pinmem::ctl
