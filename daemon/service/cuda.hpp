// The daemon's CUDA context. Whatever is registered, or about to be, shares in it, and a worker
// releases it after the last of them.
#pragma once

#include <memory>
#include <vector>

#include "common/gpu/stock_pinner.hpp"
#include "daemon/config/config.hpp"
#include "daemon/lane.hpp"

namespace pinmem::service {

using Pinner = std::shared_ptr<gpu::StockPinner>;

class Cuda {
public:
    // The result of trying the driver.
    struct Attempt {
        Pinner pinner;
        std::string status = "off";
    };

    explicit Cuda(Lane& lane) : lane_(lane) {}

    // What these pools need. It fails only if one of them insists on CUDA. May block.
    static Result<Attempt> attempt(const std::vector<config::Pool>& pools);
    static bool wanted_by(const std::vector<config::Pool>& pools);

    void use(Attempt attempt);
    // `released` runs once no context is left.
    void when_released(std::function<void()> released);

    bool active() const { return pinner_ != nullptr; }
    Pinner pinner_for(config::CudaMode mode) const {
        return mode == config::CudaMode::kOff ? nullptr : pinner_;
    }
    const std::string& status() const { return status_; }

private:
    void context_released();

    Lane& lane_;
    std::string status_ = "off";
    unsigned contexts_ = 0;
    std::vector<std::function<void()>> waiting_;
    Pinner pinner_;
};

}  // namespace pinmem::service
