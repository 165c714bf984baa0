#include "protocol/frame.hpp"

namespace pinmem::protocol {

Result<Frame> parse_frame(std::string_view packet) {
    Frame frame;
    uint32_t length = 0;
    Reader read(packet);
    read(length, frame.type, frame.fd_count, frame.request);
    if (!read.ok()) {
        return fail(EPROTO, "a message of ", packet.size(), " bytes is shorter than the ",
                    kHeaderBytes, "-byte header");
    }
    if (length != packet.size()) {
        return fail(EPROTO, "a message of ", packet.size(), " bytes claims to have ", length);
    }
    frame.body = read.rest();
    return frame;
}

Status check_name(std::string_view name) {
    if (name.empty()) return fail(EINVAL, "a slice name cannot be empty");
    if (name.size() > kMaxNameBytes) {
        return fail(ENAMETOOLONG, "a slice name has at most ", kMaxNameBytes,
                    " bytes, and this one has ", name.size());
    }
    if (const std::string shown = printable(name); shown != name) {
        return fail(EINVAL, "the slice name \"", shown,
                    "\" has control characters or invalid UTF-8 (use printable text)");
    }
    return {};
}

}  // namespace pinmem::protocol
