// The long-term pin that a race takes.
#pragma once

#include <memory>

#include "tools/pinmemctl/bench/race.hpp"

namespace pinmem::bench {

// Fixed buffers: the pin that a GPU or RDMA driver takes, without that driver's own work. Null
// where io_uring is forbidden.
std::unique_ptr<Pin> open_io_uring_pin();

// CUDA registration where there is a GPU, and else io_uring's pin.
std::unique_ptr<Pin> open_pin();

}  // namespace pinmem::bench
