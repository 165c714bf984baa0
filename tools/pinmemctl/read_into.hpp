// Reading a whole file into memory as fast as the file allows, with a progress bar.
#pragma once

#include <span>
#include <string>

#include "common/result.hpp"

namespace pinmem::ctl {

// ENODATA if the file ends early. The bar goes to standard error, if that is a terminal.
Status read_into(int file, std::span<char> memory, const std::string& path);

}  // namespace pinmem::ctl
