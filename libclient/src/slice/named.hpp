// Named slices: publishing, opening, listing and removing them. An `owner` may be
// protocol::kOwnUser.
#pragma once

#include <pinmem/named.h>

#include "libclient/src/slice/slice.hpp"

namespace pinmem::client {

Status publish(pinmem_slice& slice, std::string_view metadata);
// For this process only. Nothing may be registering the slice meanwhile.
Status make_read_only(pinmem_slice& slice);
Result<SliceHandle> open(pinmem_client& client, const std::string& name,
                         const pinmem_open_options& options);
// `visit` returns whether to go on.
Status for_each_name(pinmem_client& client,
                     const std::function<bool(const pinmem_name_info&)>& visit);
Status remove(pinmem_client& client, const std::string& name, uint32_t owner);
// `keep` is null, or patterns to spare that end with a null. Returns how many it removed.
Result<size_t> remove_matching(pinmem_client& client, const char* pattern, uint32_t owner,
                               const char* const* keep);

}  // namespace pinmem::client
