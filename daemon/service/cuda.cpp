#include "daemon/service/cuda.hpp"

#include <algorithm>

#include "daemon/log.hpp"

namespace pinmem::service {

bool Cuda::wanted_by(const std::vector<config::Pool>& pools) {
    return std::ranges::any_of(pools,
                               [](const auto& p) { return p.cuda != config::CudaMode::kOff; });
}

Result<Cuda::Attempt> Cuda::attempt(const std::vector<config::Pool>& pools) {
    if (!wanted_by(pools)) return Attempt{};
    const bool insist = std::ranges::count(pools, config::CudaMode::kOn, &config::Pool::cuda) > 0;
    auto opened = gpu::StockPinner::open(insist);
    if (opened) {
        const std::string status = concat("on (", printable((*opened)->device_name()), ")");
        return Attempt{std::move(*opened), status};
    }
    const Error& error = opened.error();
    if (!insist) return Attempt{nullptr, concat("unavailable: ", printable(error.message))};
    return fail(error.code, "a pool has cuda = \"on\", but ", error.message,
                " (set cuda = \"auto\" to serve without it)");
}

void Cuda::use(Attempt attempt) {
    if (attempt.status != status_) log::info("CUDA registration of stock is {}", attempt.status);
    status_ = std::move(attempt.status);
    pinner_ = nullptr;
    if (!attempt.pinner) return;
    ++contexts_;
    gpu::StockPinner* const shared = attempt.pinner.get();
    pinner_ = Pinner(shared, [this, owner = std::move(attempt.pinner)](gpu::StockPinner*) mutable {
        lane_.run(
            [owner = std::move(owner)]() mutable {
                owner.reset();
                return true;
            },
            [this](bool) { context_released(); });
    });
}

void Cuda::when_released(std::function<void()> released) {
    if (contexts_ == 0) return released();
    waiting_.push_back(std::move(released));
}

void Cuda::context_released() {
    if (--contexts_ > 0) return;
    for (const auto& released : std::exchange(waiting_, {})) released();
}

}  // namespace pinmem::service
