// Arrow Plasma 11 on hugetlbfs. Timed: Create, and making the object resident. Connecting is not,
// and nor is Seal, which would hash the object.
#include <plasma/client.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <optional>

#include "tests/bench/peers/peer.hpp"
#include "tests/support/process.hpp"

namespace pinmem::bench {
namespace {

Status converted(const arrow::Status& status) {
    if (status.ok()) return {};
    return fail(EIO, status.ToString());
}

// What each turn starts afresh.
enum class Fresh : uint8_t { kStore, kClient, kNothing };

struct Use {
    const char* name;
    Fresh fresh;
    Status (*make_resident)(Memory);
    // Fills each object after its turn. That cools the caches as zeroing does for pinmem.
    bool fills = false;
};

// What a client does that knows neither the store's page size nor MADV_POPULATE_WRITE.
Status touch_small_pages(Memory memory) {
    volatile std::byte* data = memory.data();
    for (size_t at = 0; at < memory.size(); at += 4 * kKiB) data[at] = std::byte{1};
    return {};
}

constexpr std::array kUses = {
    Use{"plasma-first", Fresh::kStore, populate},
    Use{"plasma-reuse", Fresh::kClient, populate, true},
    Use{"plasma-reuse-touch", Fresh::kClient, touch_small_pages, true},
    Use{"plasma-reuse-hot", Fresh::kClient, populate},
    Use{"plasma-same-client", Fresh::kNothing, populate},
};

class Plasma : public Contender {
public:
    Plasma(const Use& use, std::string scratch, const Placement& placement)
        : Contender(use.name, false),
          use_(use),
          scratch_(std::move(scratch)),
          placement_(placement) {}

    Status prepare(uint64_t bytes) override {
        if (use_.fresh != Fresh::kNothing && client_) {
            // Its destructor leaves the socket open, and the store stops answering at 1,024 fds.
            must(converted(client_->Disconnect()));
            client_.reset();
        }
        if (use_.fresh == Fresh::kStore || !store_) start_store(bytes);
        if (client_) return {};
        resident_ = nullptr;
        return converted(client_.emplace().Connect(socket()));
    }

    Result<Memory> get(uint64_t bytes) override {
        const auto created =
            client_->Create(id_, static_cast<int64_t>(bytes), nullptr, 0, &buffer_);
        if (!created.ok()) return converted(created).error();
        const Memory memory(reinterpret_cast<std::byte*>(buffer_->mutable_data()), bytes);
        if (std::exchange(resident_, memory.data()) != memory.data())
            must(use_.make_resident(memory));
        return memory;
    }

    Status put(Memory memory) override {
        if (use_.fills) std::memset(memory.data(), 1, memory.size());
        buffer_.reset();
        must(converted(client_->Release(id_)));
        return converted(client_->Abort(id_));
    }

private:
    std::string socket() const { return scratch_ + "/socket"; }

    void start_store(uint64_t bytes) {
        store_.reset();
        unlink(socket().c_str());
        store_.emplace(std::vector<std::string>{PLASMA_STORE, "-s", socket(), "-h", "-d",
                                                scratch_ + "/pages", "-m",
                                                concat(bytes + 64 * kMiB)});
        const auto listens = [&] { return !store_->running() || test::exists(socket()); };
        if (!test::wait_until(listens) || !store_->running()) {
            test::give_up("the Plasma store did not start: ", store_->err());
        }
        placement_.add_server(store_->pid());
    }

    Use use_;
    std::string scratch_;
    const Placement& placement_;
    plasma::ObjectID id_ = plasma::ObjectID::from_binary(std::string(plasma::kUniqueIDSize, 'x'));
    std::optional<test::Program> store_;
    std::optional<plasma::PlasmaClient> client_;
    std::shared_ptr<arrow::Buffer> buffer_;
    std::byte* resident_ = nullptr;
};

}  // namespace

void race_peer(const Setup& setup, const std::string& scratch) {
    mount_privately("tmpfs", scratch, "mode=0700");
    must_call(mkdir((scratch + "/pages").c_str(), 0700), "mkdir");
    mount_privately("hugetlbfs", scratch + "/pages", "pagesize=2M");
    const Placement placement(setup.cpus);
    for (const uint64_t bytes : setup.sizes) {
        for (const Use& use : kUses) {
            Plasma plasma(use, scratch, placement);
            race_and_report(plasma, bytes, setup);
        }
    }
}

}  // namespace pinmem::bench
