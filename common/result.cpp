#include "common/result.hpp"

#include <array>
#include <cerrno>
#include <cstring>

namespace pinmem {

std::string errno_text(int code) {
    std::array<char, 128> buffer{};
    return strerror_r(code, buffer.data(), buffer.size());
}

bool is_out_of_resources(int code) {
    return code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS;
}

int code_for_callers(int kernel_code) {
    return kernel_code == EAGAIN || is_out_of_resources(kernel_code) ? ENOMEM : EIO;
}

}  // namespace pinmem
