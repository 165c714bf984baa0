#include "libclient/preload/process.hpp"

#include <algorithm>

#include "common/size.hpp"
#include "libclient/preload/populate.hpp"
#include "libclient/preload/regions.hpp"

namespace pinmem::preload {
namespace {

using gpu::cuda::kSuccess;

constinit std::atomic<Process*> latest_process = nullptr;

// Private memory is charged as one sum, however many mappings it lies in.
Status charge_regions(Claim& claim, const std::vector<Region>& regions) {
    uint64_t private_bytes = 0;
    for (const Region& region : regions) {
        if (region.is_slice) continue;
        if (region.file.inode == 0) {
            private_bytes += region.bytes;
        } else if (Status status = claim.add_shared(region.bytes, region.file); !status) {
            return status;
        }
    }
    return claim.add(private_bytes);
}

}  // namespace

Process& Process::get() {
    Process* known = latest_process.load(std::memory_order_acquire);
    if (known != nullptr && known->generation_ == client::fork_generation()) return *known;
    auto fresh = std::make_unique<Process>();
    return latest_process.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

const Process* Process::latest() noexcept {
    return latest_process;
}

Code Process::allocate(void** base, const BlockInfo& info, Outcome why, std::string_view detail,
                       const std::function<Code()>& driver) {
    if (base == nullptr || info.bytes == 0) return driver();
    Blocks::Loose block = Blocks::make(info, charges);
    const Status charged = block.mapped().claim.add(info.bytes);
    if (charged.code() == EDQUOT) return refuse(info.bytes, charged.error());
    const Code code = driver();
    if (code == kSuccess) keep(*base, std::move(block), charged, why, detail);
    return code;
}

Code Process::register_range(Hook hook, void* base, const BlockInfo& info, bool may_populate) {
    Blocks::Loose block = Blocks::make(info, charges);
    Claim& claim = block.mapped().claim;
    Outcome why = Outcome::kRegistered;
    Status charged;
    // The driver pins whole pages.
    const size_t page = client::system_page_size();
    const size_t lead = reinterpret_cast<uintptr_t>(base) % page;
    const size_t pinned = std::max(info.bytes, round_up(lead + info.bytes, page));
    // Reading the mappings takes up to milliseconds, so it is left out where a step has room. At
    // worst, bytes that were charged ahead are spent on a range that needed none.
    if (info.bytes >= kLeastPopulated || !claim.add_from_steps(pinned)) {
        charged = service.check_charging();
        const auto regions =
            charged ? regions_of(static_cast<char*>(base) - lead, pinned) : std::vector<Region>();
        if (charged) charged = charge_regions(claim, regions);
        if (charged.code() == EDQUOT) {
            // Programs register twice on purpose, and know the driver's code for that.
            const auto other = blocks.overlapping(base, info.bytes);
            if (!other) return refuse(info.bytes, charged.error());
            return other->kind == Kind::kRegistered ? gpu::cuda::kAlreadyRegistered
                                                    : gpu::cuda::kInvalidValue;
        }
        if (std::ranges::all_of(regions, &Region::is_slice)) why = Outcome::kAlreadySlice;
        if (charged && may_populate) std::ranges::for_each(regions, populate_if_untouched);
    }
    const Code code = pass_on(hook, base, info.bytes, info.flags);
    if (code == kSuccess) keep(base, std::move(block), charged, why);
    return code;
}

Code Process::release(Hook hook, void* base, Kind kind) {
    Blocks::Loose block = blocks.take(base, kind);
    const Code code = pass_on(hook, base);
    if (block && code != kSuccess) blocks.put(base, std::move(block));
    return code;
}

Code Process::refuse(size_t bytes, const Error& reason) {
    if (report.count(Outcome::kOverQuota, bytes, reason.message)) {
        print_refusal(bytes, reason.message);
    }
    return gpu::cuda::kOutOfMemory;
}

void Process::keep(const void* base, Blocks::Loose block, const Status& charged, Outcome why,
                   std::string_view detail) noexcept {
    if (!charged) detail = charged.error().message;
    report.count(charged ? why : Outcome::kUncharged, block.mapped().info.bytes, detail);
    blocks.put(base, std::move(block));
}

}  // namespace pinmem::preload
