#include "tools/pinmemctl/bench/pins.hpp"

#include <liburing.h>

#include <cerrno>

#include "tools/pinmemctl/bench/gpu.hpp"

namespace pinmem::bench {
namespace {

class IoUringPin : public Pin {
public:
    IoUringPin() : open_(io_uring_queue_init(1, &ring_, 0) == 0) {}
    ~IoUringPin() override {
        if (open_) io_uring_queue_exit(&ring_);
    }

    bool is_open() const { return open_; }
    std::string name() const override { return "io_uring"; }

    Status pin(Memory /*memory*/, const std::vector<iovec>& pieces) override {
        const int code = -io_uring_register_buffers(&ring_, pieces.data(), pieces.size());
        if (code == ENOMEM) return fail(code, "io_uring's fixed buffers need a higher ulimit -l");
        if (code != 0) return system_error(code, "io_uring_register_buffers");
        return {};
    }

    Status unpin(Memory /*memory*/) override {
        const int code = -io_uring_unregister_buffers(&ring_);
        if (code != 0) return system_error(code, "io_uring_unregister_buffers");
        return {};
    }

private:
    io_uring ring_{};
    bool open_;
};

}  // namespace

std::unique_ptr<Pin> open_io_uring_pin() {
    auto pin = std::make_unique<IoUringPin>();
    if (!pin->is_open()) return nullptr;
    return pin;
}

std::unique_ptr<Pin> open_pin() {
    if (auto gpu = Gpu::open()) return std::move(*gpu);
    return open_io_uring_pin();
}

}  // namespace pinmem::bench
