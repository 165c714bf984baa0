#include "common/result.hpp"

#include <array>
#include <cstring>

namespace pinmem {

std::string errno_text(int code) {
    std::array<char, 128> buffer{};
    return strerror_r(code, buffer.data(), buffer.size());
}

bool is_out_of_resources(int code) {
    return code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS;
}

}  // namespace pinmem
