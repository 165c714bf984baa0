// Charges for C++. Include <pinmem/pinmem.hpp>.
#ifndef PINMEM_CHARGE_HPP
#define PINMEM_CHARGE_HPP

#include <pinmem/charge.h>

#include <pinmem/slice.hpp>

namespace pinmem {

// Counts memory that the program pins by itself against its quotas, for as long as it lives.
class Charge {
public:
    Charge() = default;
    Charge(const Client& client, size_t bytes, const pinmem_charge_options& options = {}) {
        const auto given = detail::sized(options);
        pinmem_charged* charge = nullptr;
        detail::check(pinmem_charge(client.get(), bytes, &given, &charge));
        handle_.reset(charge);
    }

    void uncharge() noexcept { handle_.reset(); }

private:
    detail::Handle<pinmem_charged, pinmem_uncharge> handle_;
};

}  // namespace pinmem

#endif
