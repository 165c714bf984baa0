// A CUDA device in the race: its registration as the pin, its own allocator as a contender, and
// copies to it. All of it is for the thread that opened it.
#pragma once

#include <memory>
#include <string>

#include "common/gpu/cuda_api.hpp"
#include "tools/pinmemctl/bench/race.hpp"

namespace pinmem::bench {

class Gpu : public Pin {
public:
    // The first device that is not in an exclusive mode, where a context would lock others out.
    static Result<std::unique_ptr<Gpu>> open();
    Gpu(const gpu::cuda::Api& api, gpu::cuda::Device device) : api_(api), device_(device) {}
    ~Gpu() override;

    std::string name() const override;
    Status pin(Memory memory, const std::vector<iovec>& pieces) override;
    Status unpin(Memory memory) override;

    // cuMemHostAlloc, which is what cudaHostAlloc calls.
    std::unique_ptr<Contender> host_allocator() const;
    // The median rate of a few copies to the device, in GiB/s.
    Result<double> copy_rate(Memory memory) const;

    Status check(const char* call, gpu::cuda::Code code) const;

private:
    const gpu::cuda::Api& api_;
    gpu::cuda::Device device_;
};

}  // namespace pinmem::bench
