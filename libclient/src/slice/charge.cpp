#include "libclient/src/slice/charge.hpp"

#include "common/size.hpp"
#include "libclient/src/slice/slice.hpp"

pinmem_charged::~pinmem_charged() {
    mapping.reset();
    if (lease == 0 || generation != pinmem::client::fork_generation()) return;
    pinmem::client::quietly([this] {
        client->session.release(lease);
        return true;
    });
}

namespace pinmem::client {

Result<std::unique_ptr<pinmem_charged>> charge(pinmem_client& client, size_t bytes,
                                               const pinmem_charge_options& options) {
    auto charged = std::make_unique<pinmem_charged>(&client);
    if (bytes == 0) return charged;
    // Memory is pinned by the page.
    bytes = std::max(bytes, round_up(bytes, system_page_size()));
    const protocol::Charge message{bytes, options.device, options.inode, options.offset,
                                   (options.flags & PINMEM_TENTATIVE) != 0};
    Request request{[&](uint64_t id, uint32_t) { return protocol::encode(id, message); }};
    Assembly assembly(charged->mapping, 0);
    Status status = receive_grant(client.session, request, assembly);
    if (status) {
        charged->lease = assembly.grant().lease;
        status = charged->mapping.hand_over(true);
    }
    const bool falls_back = request.unanswered && client.fallback != PINMEM_FALLBACK_NONE;
    if (status || status.code() == EOPNOTSUPP || falls_back) return charged;

    // A limit on connections or extents says nothing of how much the program may pin.
    Error error = status.error();
    if (error.code == EDQUOT && error.figures.requested != bytes) error.code = ENOBUFS;
    return error;
}

}  // namespace pinmem::client
