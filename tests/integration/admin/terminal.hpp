// A pseudo-terminal, for what pinmemctl shows only on one.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>

#include "common/fd.hpp"
#include "tests/support/harness.hpp"

namespace pinmem::test {

class Terminal {
public:
    Terminal() : near_(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK)) {
        if (near_ && ::unlockpt(near_.get()) == 0) {
            far_.reset(::open(::ptsname(near_.get()), O_RDWR | O_NOCTTY | O_CLOEXEC));
        }
    }

    // The program's end, or -1 on a machine without pseudo-terminals.
    int fd() const { return far_.get(); }
    void type(char key) const { must_call(::write(near_.get(), &key, 1), "write"); }
    // Whether `part` is among all that the program has written so far.
    bool shows(std::string_view part) {
        std::array<char, 4096> buffer{};
        const ssize_t count = ::read(near_.get(), buffer.data(), buffer.size());
        if (count > 0) screen_.append(buffer.data(), static_cast<size_t>(count));
        return contains(screen_, part);
    }

private:
    Fd near_;
    Fd far_;
    std::string screen_;
};

}  // namespace pinmem::test
