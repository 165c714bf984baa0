// The entry points of <pinmem/charge.h>.
#include "libclient/src/slice/charge.hpp"

#include "libclient/src/capi/boundary.hpp"

using namespace pinmem;
using namespace pinmem::capi;

int pinmem_charge(pinmem_client* client, size_t bytes, const pinmem_charge_options* options,
                  pinmem_charged** charge) {
    return guard([&]() -> Status {
        if (client == nullptr || charge == nullptr) return null_argument("pinmem_charge");
        const auto checked = read_options(options, [](const pinmem_charge_options& read) -> Status {
            if (read.inode == 0 && (read.device != 0 || read.offset != 0)) {
                return fail(EINVAL, "device and offset need an inode");
            }
            if (read.reserved != 0) return fail(EINVAL, "reserved must be 0");
            return check_flags("pinmem_charge", read.flags, PINMEM_TENTATIVE);
        });
        return checked ? deliver(client::charge(*client, bytes, *checked), charge)
                       : checked.error();
    });
}

int pinmem_uncharge(pinmem_charged* charge) {
    return guard([&]() -> Status {
        delete charge;
        return {};
    });
}
