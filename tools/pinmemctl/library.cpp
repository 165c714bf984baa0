#include "tools/pinmemctl/library.hpp"

#include <algorithm>

namespace pinmem::ctl {

Error library_error(int code) {
    return {-code, pinmem_last_error()};
}

Result<Client> connect_client(const Invocation& invocation) {
    const pinmem_connect_options options{.struct_size = sizeof(options),
                                         .reconnect_ms = static_cast<uint32_t>(std::clamp<int64_t>(
                                             invocation.timeout.count(), 1, INT32_MAX))};
    pinmem_client* client = nullptr;
    if (pinmem_connect(&options, &client) < 0) return Error{kUnreachable, pinmem_last_error()};
    return Client(client);
}

Result<Slice> acquire(const Client& client, size_t bytes, pinmem_acquire_options options) {
    options.struct_size = sizeof(options);
    pinmem_slice* slice = nullptr;
    const int code = pinmem_acquire(client.get(), bytes, &options, &slice);
    if (code < 0) return library_error(code);
    return Slice(slice);
}

pinmem_slice_info info_of(const Slice& slice) {
    pinmem_slice_info info{.struct_size = sizeof(info)};
    pinmem_slice_get_info(slice.get(), &info);
    return info;
}

Result<std::vector<Name>> list_names(const Client& client) {
    std::vector<Name> names;
    const auto collect = [](void* user, const pinmem_name_info* info) {
        Name name{info->name, *info};
        name.info.name = nullptr;
        static_cast<std::vector<Name>*>(user)->push_back(std::move(name));
        return 0;
    };
    if (const int code = pinmem_list(client.get(), collect, &names); code < 0) {
        return library_error(code);
    }
    std::ranges::stable_sort(names, {}, &Name::text);
    return names;
}

}  // namespace pinmem::ctl
