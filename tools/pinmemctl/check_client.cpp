// The checks that act as a client would: a hand-out, and on a GPU a copy there and back.
#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "common/gpu/cuda_api.hpp"
#include "common/gpu/cuda_memory_api.hpp"
#include "common/gpu/library.hpp"
#include "common/size.hpp"
#include "tools/pinmemctl/checks.hpp"

namespace pinmem::ctl {
namespace {

using enum Verdict;
using Clock = std::chrono::steady_clock;
namespace cuda = gpu::cuda;

constexpr size_t kProbeBytes = 2 * kMiB;
constexpr uint64_t kOddNumber = 0x9e3779b97f4a7c15;

std::span<uint64_t> words_of(const Slice& slice) {
    return {static_cast<uint64_t*>(pinmem_slice_data(slice.get())), kProbeBytes / sizeof(uint64_t)};
}

void write_pattern(std::span<uint64_t> words) {
    for (size_t i = 0; i < words.size(); ++i) words[i] = (i + 1) * kOddNumber;
}

bool has_pattern(std::span<const volatile uint64_t> words) {
    for (size_t i = 0; i < words.size(); ++i) {
        if (words[i] != (i + 1) * kOddNumber) return false;
    }
    return true;
}

Status copy_and_compare(const cuda::Api& driver, cuda::Device device, std::span<uint64_t> words) {
    const auto copier = gpu::load_api<cuda::MemoryApi>(gpu::Load::kNever);
    if (!copier) return copier.error();
    const cuda::MemoryApi& api = **copier;
    cuda::Context context = nullptr;
    cuda::Address remote = 0;
    write_pattern(words);

    // The process is about to end, and takes the context with it.
    cuda::Code code = driver.primary_retain(&context, device);
    if (code == cuda::kSuccess) code = driver.push_context(context);
    if (code == cuda::kSuccess) code = api.device_alloc(&remote, words.size_bytes());
    if (code == cuda::kSuccess) code = api.to_device(remote, words.data(), words.size_bytes());
    std::ranges::fill(words, 0);
    if (code == cuda::kSuccess) code = api.to_host(words.data(), remote, words.size_bytes());
    if (remote != 0) api.device_free(remote);

    if (code != cuda::kSuccess) {
        const char* name = "an unknown error";
        driver.error_name(code, &name);
        return fail(EIO, "a copy failed with ", name != nullptr ? name : concat(code));
    }
    if (!has_pattern(words)) return fail(EIO, "a copy to the GPU and back changed the data");
    return {};
}

}  // namespace

void check_hand_out(const Client& client, Findings& findings) {
    const Clock::time_point start = Clock::now();
    const auto slice = acquire(client, kProbeBytes, {.registration = PINMEM_REGISTER_OFF});
    const std::chrono::duration<double, std::milli> time = Clock::now() - start;
    if (!slice) {
        findings.push_back(refused_hand_out("hand-out", slice.error()));
        return;
    }
    const std::span<uint64_t> words = words_of(*slice);
    const bool zeroed = std::ranges::all_of(words, [](uint64_t word) { return word == 0; });
    write_pattern(words);
    if (!zeroed || !has_pattern(words)) {
        findings.push_back(
            {kFault, "hand-out",
             zeroed ? "the slice did not keep what was written" : "the slice held data",
             "stop pinmemd, and test this machine's memory"});
        return;
    }
    const pinmem_slice_info info = info_of(*slice);
    findings.push_back(
        {kOk, "hand-out",
         fmt::format("{} of {} in {:.2f} ms, zeroed and writable", format_size(info.size),
                     pinmem_backing_name(info.backing), time.count())});
}

void check_gpu(const Client& client, Findings& findings) {
    const char* const remedy = "check the driver with `nvidia-smi`, and that the GPU is not taken";
    const auto driver = gpu::load_api<cuda::Api>(gpu::Load::kIfNeeded);
    if (!driver) {
        findings.push_back({kSkipped, "gpu", "no CUDA driver: slices are locked, not registered"});
        return;
    }
    cuda::Device device = 0;
    cuda::Code code = (*driver)->init(0);
    if (code == cuda::kSuccess) code = (*driver)->device(&device, 0);
    if (code == cuda::kNoDevice || code == cuda::kStubLibrary) {
        findings.push_back({kSkipped, "gpu", "the CUDA driver finds no device"});
        return;
    }
    if (code != cuda::kSuccess) {
        findings.push_back({kFault, "gpu", concat("CUDA does not start: error ", code), remedy});
        return;
    }

    const auto slice = acquire(client, kProbeBytes, {.registration = PINMEM_REGISTER_REQUIRE});
    if (!slice && (slice.error().code == EDQUOT || slice.error().code == ENOSPC)) {
        findings.push_back({kSkipped, "gpu", "needs a hand-out"});
        return;
    }
    const Status copied =
        slice ? copy_and_compare(**driver, device, words_of(*slice)) : slice.error();
    if (copied) {
        findings.push_back({kOk, "gpu", "registered a slice, and copied it to device 0 and back"});
    } else {
        findings.push_back({kFault, "gpu", copied.error().message, remedy});
    }
}

}  // namespace pinmem::ctl
