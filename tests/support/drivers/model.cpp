#include "tests/support/drivers/model.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "common/files.hpp"
#include "common/gpu/cuda_memory_api.hpp"
#include "common/size.hpp"

namespace pinmem::test {
namespace {

using namespace gpu::cuda;

thread_local int capture_mode = 0;  // global

std::string setting(const char* name, const char* otherwise = "") {
    const char* value = std::getenv(concat("PINMEM_TEST_GPU_", name).c_str());
    return value != nullptr ? value : otherwise;
}

std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    for (size_t begin = 0; begin < text.size();) {
        const size_t end = std::min(text.find(separator, begin), text.size());
        parts.push_back(text.substr(begin, end - begin));
        begin = end + 1;
    }
    return parts;
}

struct Survey {
    std::vector<iovec> parts;  // each within one mapping and 1 GiB, as Linux 6.1 wants them
    size_t readable_bytes = 0;
    size_t mappings = 0;
    bool writable = true;
};

Survey survey(uintptr_t begin, size_t bytes) {
    Survey found;
    const auto maps = read_file("/proc/self/maps");
    // The file is read in parts, and may repeat a line if another thread maps something meanwhile.
    uintptr_t next = begin;
    for (const std::string& line : split(*maps, '\n')) {
        char* rest = nullptr;
        const uintptr_t from = std::max<uintptr_t>(std::strtoull(line.c_str(), &rest, 16), next);
        const uintptr_t to = std::min<uintptr_t>(std::strtoull(rest + 1, &rest, 16), begin + bytes);
        if (from >= to || rest[1] != 'r') continue;
        next = to;
        found.readable_bytes += to - from;
        found.writable = found.writable && rest[2] == 'w';
        ++found.mappings;
        for (uintptr_t at = from; at < to; at += kGiB) {
            found.parts.push_back({reinterpret_cast<void*>(at), std::min<size_t>(to - at, kGiB)});
        }
    }
    return found;
}

Fd pin(const std::vector<iovec>& parts) {
    io_uring_params parameters{};
    Fd ring(static_cast<int>(::syscall(SYS_io_uring_setup, 1, &parameters)));
    if (ring && ::syscall(SYS_io_uring_register, ring.get(), IORING_REGISTER_BUFFERS, parts.data(),
                          parts.size()) < 0) {
        ring.reset();
    }
    return ring;
}

}  // namespace

GpuModel& GpuModel::get() {
    static auto* const model = new GpuModel;  // its thread outlives static destructors
    return *model;
}

GpuModel::GpuModel() {
    read_environment();
    ::pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                     [] {
                         GpuModel& model = get();
                         model.forked_ = model.initialised_.load();
                         // The pins are the parent's, and end with it.
                         for (auto& [base, range] : model.ranges_) range.ring.reset();
                         model.mutex_.unlock();
                     });
}

void GpuModel::read_environment() {
    if (const std::string path = setting("BOARD"); !path.empty()) {
        const Fd file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
        void* base =
            ::mmap(nullptr, sizeof(GpuBoard), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
        if (base == MAP_FAILED) std::abort();
        board_ = static_cast<GpuBoard*>(base);
    }
    constexpr int kExclusiveProcess = 3;
    for (const std::string& mode : split(setting("MODES", "default"), ',')) {
        if (mode == "default") modes_.push_back(kComputeModeDefault);
        if (mode == "exclusive") modes_.push_back(kExclusiveProcess);
        if (mode == "prohibited") modes_.push_back(kComputeModeProhibited);
    }
    if (const auto text = setting("MAX_RANGE"); !text.empty()) board_->max_range = std::stoll(text);
    if (const auto text = setting("MAX_TOTAL"); !text.empty()) board_->max_total = std::stoll(text);
    if (const auto parts = split(setting("FAIL"), ':'); parts.size() >= 2) {
        board_->fail(parts[0], std::stoi(parts[1]), parts.size() > 2 ? std::stoll(parts[2]) : 0,
                     parts.size() > 3 ? std::stoll(parts[3]) : INT64_MAX);
    }
}

int GpuModel::copy_text(std::string_view text, char* out, int capacity) {
    if (out == nullptr || capacity <= 0) return kInvalidValue;
    out[text.copy(out, capacity - 1)] = '\0';
    return kSuccess;
}

int GpuModel::pci_address(char* out, int capacity) {
    return copy_text(setting("PCI", "FFFF:FF:1F.0"), out, capacity);
}

int GpuModel::enter(std::string_view function) {
    ++board_->calls;
    if (function.ends_with("_v2")) function.remove_suffix(3);
    if (board_->calls_to_fail <= 0 || function != board_->failing_function.data()) return kSuccess;
    if (board_->calls_to_skip.fetch_sub(1) > 0) return kSuccess;
    if (board_->calls_to_fail.fetch_sub(1) <= 0) return kSuccess;
    ++board_->injected_failures;
    const auto code = static_cast<int>(board_->failure_code);
    if (code == GpuBoard::kCrash) ::kill(::getpid(), SIGKILL);
    if (code != GpuBoard::kHang) return code;
    while (board_->calls_to_fail > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return kSuccess;
}

int GpuModel::initialise() {
    if (forked_) return kNotInitialized;
    if (modes_.empty()) return kNoDevice;
    if (!initialised_.exchange(true)) {
        device_.reset(::open(setting("DEVICE").c_str(), O_RDONLY | O_CLOEXEC));
        if (device_) ::flock(device_.get(), LOCK_SH);
    }
    board_->initialised = 1;
    return kSuccess;
}

GpuModel::Ranges::iterator GpuModel::overlapping(uintptr_t begin, size_t bytes) {
    const auto past = ranges_.lower_bound(begin + bytes);
    if (past == ranges_.begin()) return ranges_.end();
    const auto last = std::prev(past);
    return last->first + last->second.bytes > begin ? last : ranges_.end();
}

int GpuModel::add_range(void* base, size_t bytes, unsigned flags, const void* owner) {
    return add(base, bytes, flags, owner, false);
}

int GpuModel::add(void* base, size_t bytes, unsigned flags, const void* owner, bool allocated) {
    constexpr unsigned kAllFlags = 0x0f;
    const auto begin = reinterpret_cast<uintptr_t>(base);
    const auto exceeds = [](size_t value, size_t limit) { return limit != 0 && value > limit; };
    const bool read_only = (flags & kRegisterReadOnly) != 0;
    if (base == nullptr || bytes == 0 || flags > kAllFlags) return kInvalidValue;
    if (read_only && board_->refuses_read_only != 0) return kNotSupported;

    const std::scoped_lock lock(mutex_);
    if (spoils_capture()) return kCaptureUnsupported;
    if (const auto other = overlapping(begin, bytes); other != ranges_.end()) {
        return other->second.allocated ? kInvalidValue : kAlreadyRegistered;
    }
    if (exceeds(bytes, board_->max_range)) return kInvalidValue;
    if (exceeds(registered_bytes_ + bytes, board_->max_total)) return kOutOfMemory;
    const bool pins = board_->skips_pinning == 0;
    const Survey found = pins ? survey(begin, bytes) : Survey{.readable_bytes = bytes};
    if (found.readable_bytes != bytes || (!found.writable && !read_only) ||
        (found.mappings > 1 && board_->refuses_seams != 0)) {
        return kInvalidValue;
    }
    const Range& range =
        ranges_[begin] = {bytes, owner, pins ? pin(found.parts) : Fd(), flags, allocated};
    if (allocated) board_->allocated_bytes += bytes;
    registered_bytes_ += bytes;
    board_->last_register_flags = flags;
    if (range.ring) board_->pinned_bytes += bytes;
    board_->registered_bytes += bytes;
    ++board_->registrations;
    return kSuccess;
}

void GpuModel::remove(Ranges::iterator range) {
    const size_t bytes = range->second.bytes;
    for (Copy& copy : queue_) {
        if (copy.range != range->first || copy.bytes == 0) continue;
        copy.bytes = 0;  // its memory may be about to go
        ++board_->unregistered_in_flight;
    }
    if (const Fd& ring = range->second.ring) {
        // Closing the ring would unpin too, but only some time later.
        ::syscall(SYS_io_uring_register, ring.get(), IORING_UNREGISTER_BUFFERS, nullptr, 0);
        board_->pinned_bytes -= bytes;
    }
    if (range->second.allocated) {
        std::free(reinterpret_cast<void*>(range->first));
        board_->allocated_bytes -= bytes;
    }
    ranges_.erase(range);
    registered_bytes_ -= bytes;
    board_->registered_bytes -= bytes;
    --board_->registrations;
}

int GpuModel::remove_range(void* base) {
    const auto begin = reinterpret_cast<uintptr_t>(base);
    const std::scoped_lock lock(mutex_);
    if (spoils_capture()) return kCaptureUnsupported;
    board_->last_unregistration_ns = std::chrono::steady_clock::now().time_since_epoch().count();
    const auto range = overlapping(begin, 1);
    if (range == ranges_.end()) return kNotRegistered;
    if (range->first != begin || range->second.allocated) return kInvalidValue;
    if (board_->skips_pinning == 0 && survey(begin, 1).readable_bytes == 0) {
        ++board_->unregistered_after_unmap;
    }
    remove(range);
    return kSuccess;
}

int GpuModel::allocate(void** base, size_t bytes, unsigned flags, const void* owner) {
    constexpr size_t kAlignment = 4096;
    if (base == nullptr || flags > (kHostPortable | kHostDeviceMap | kHostWriteCombined)) {
        return kInvalidValue;
    }
    void* memory = nullptr;
    if (bytes > 0) {
        if (bytes > kTiB || ::posix_memalign(&memory, kAlignment, bytes) != 0) return kOutOfMemory;
        // With unified addressing, every allocation is mapped for the device.
        if (const int code = add(memory, bytes, flags | kHostDeviceMap, owner, true)) {
            std::free(memory);
            return code;
        }
    }
    *base = memory;
    return kSuccess;
}

int GpuModel::free(void* base) {
    if (base == nullptr) return kSuccess;
    std::unique_lock lock(mutex_);
    if (spoils_capture()) return kCaptureUnsupported;
    changed_.wait(lock, [this, goal = submitted_] { return completed_ >= goal; });
    const auto range = ranges_.find(reinterpret_cast<uintptr_t>(base));
    if (range == ranges_.end() || !range->second.allocated) return kInvalidValue;
    remove(range);
    return kSuccess;
}

std::optional<GpuModel::HostMemory> GpuModel::find(const void* address) {
    const std::scoped_lock lock(mutex_);
    const auto range = overlapping(reinterpret_cast<uintptr_t>(address), 1);
    if (range == ranges_.end()) return std::nullopt;
    return HostMemory{range->second.flags, range->second.owner};
}

void GpuModel::remove_ranges_of(const void* owner) {
    const std::scoped_lock lock(mutex_);
    for (auto next = ranges_.begin(); next != ranges_.end();) {
        const auto range = next++;
        if (range->second.owner == owner) remove(range);
    }
}

int GpuModel::copy(void* to, const void* from, size_t bytes, const void* host, const void* stream) {
    if (bytes == 0) return kSuccess;
    if (to == nullptr || from == nullptr) return kInvalidValue;
    const auto begin = reinterpret_cast<uintptr_t>(host);
    std::unique_lock lock(mutex_);
    if (stream != nullptr && stream == captured_stream_) {
        graph_.push_back({to, from, bytes, host});
        return kSuccess;
    }
    Copy copy{to, from, bytes};
    if (const auto range = overlapping(begin, bytes); range != ranges_.end()) {
        if (begin < range->first || begin + bytes > range->first + range->second.bytes) {
            return kInvalidValue;
        }
        copy.range = range->first;
    } else {
        ++board_->staged_copies;
        if (host == from) copy.staged.assign(static_cast<const char*>(from), bytes);
    }
    const bool must_wait = copy.range == 0 && host == to;
    queue_.push_back(std::move(copy));
    ++submitted_;
    ++board_->pending_copies;
    if (!std::exchange(copier_started_, true)) std::thread([this] { run_copies(); }).detach();
    changed_.notify_all();
    lock.unlock();
    return must_wait ? synchronize() : kSuccess;
}

void GpuModel::run_copies() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    for (;;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        std::unique_lock lock(mutex_);
        const auto ready = [this] { return !queue_.empty() && allowed_ > 0; };
        if (!ready()) {
            changed_.wait(lock, ready);
            continue;
        }
        const Copy& copy = queue_.front();
        std::memcpy(copy.to, copy.staged.empty() ? copy.from : copy.staged.data(), copy.bytes);
        queue_.pop_front();
        --allowed_;
        ++completed_;
        --board_->pending_copies;
        changed_.notify_all();
    }
}

void GpuModel::allow(int64_t copies) {
    const std::scoped_lock lock(mutex_);
    allowed_ = copies;
    changed_.notify_all();
}

int GpuModel::synchronize() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this, goal = submitted_] { return completed_ >= goal; });
    return kSuccess;
}

int GpuModel::synchronize_device() {
    if (const std::scoped_lock lock(mutex_); captured_stream_ != nullptr) {
        capture_spoilt_ = true;
        return kCaptureUnsupported;
    }
    return synchronize();
}

int GpuModel::create_event(void** event) {
    const std::scoped_lock lock(mutex_);
    last_event_ += alignof(std::max_align_t);
    *event = reinterpret_cast<void*>(last_event_);
    events_[*event] = 0;
    return kSuccess;
}

int GpuModel::destroy_event(void* event) {
    const std::scoped_lock lock(mutex_);
    return events_.erase(event) == 1 ? kSuccess : kInvalidHandle;
}

int GpuModel::record_event(void* event) {
    const std::scoped_lock lock(mutex_);
    if (!events_.contains(event)) return kInvalidHandle;
    events_[event] = submitted_;
    return kSuccess;
}

int GpuModel::check_event(void* event, bool wait) {
    std::unique_lock lock(mutex_);
    if (spoils_capture()) return kCaptureUnsupported;
    if (!events_.contains(event)) return kInvalidHandle;
    const auto done = [this, goal = events_[event]] { return completed_ >= goal; };
    if (wait) changed_.wait(lock, done);
    return done() ? kSuccess : kNotReady;
}

bool GpuModel::spoils_capture() {
    if (captured_stream_ == nullptr || capture_mode == kCaptureModeRelaxed) return false;
    capture_spoilt_ = true;
    return true;
}

int GpuModel::exchange_capture_mode(int* mode) {
    std::swap(*mode, capture_mode);
    return kSuccess;
}

int GpuModel::begin_capture(const void* stream) {
    const std::scoped_lock lock(mutex_);
    if (stream == nullptr || captured_stream_ != nullptr) return kIllegalState;
    captured_stream_ = stream;
    capture_spoilt_ = false;
    graph_.clear();
    return kSuccess;
}

int GpuModel::end_capture(void** graph) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(captured_stream_, nullptr) == nullptr) return kIllegalState;
    if (capture_spoilt_) return kCaptureInvalidated;
    *graph = new Graph(graph_);
    return kSuccess;
}

int GpuModel::launch(const void* graph) {
    for (const Captured& node : *static_cast<const Graph*>(graph)) {
        if (const int code = copy(node.to, node.from, node.bytes, node.host)) return code;
    }
    return kSuccess;
}

void GpuModel::destroy_graph(void* graph) {
    delete static_cast<Graph*>(graph);
}

void* own_function(const std::string& name) {
    static void* const library = [] {
        Dl_info self{};
        ::dladdr(reinterpret_cast<void*>(&setting), &self);
        return ::dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    }();
    // A preloaded dlsym has no version, so this is the C library's.
    static const auto find =
        reinterpret_cast<decltype(&::dlsym)>(::dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.34"));
    return (find != nullptr ? find : ::dlsym)(library, name.c_str());
}

const char* code_name(int code) {
    switch (code) {
        case kSuccess:
            return "CUDA_SUCCESS";
        case kInvalidValue:
            return "CUDA_ERROR_INVALID_VALUE";
        case kOutOfMemory:
            return "CUDA_ERROR_OUT_OF_MEMORY";
        case kNotInitialized:
            return "CUDA_ERROR_NOT_INITIALIZED";
        case kNoDevice:
            return "CUDA_ERROR_NO_DEVICE";
        case kInvalidContext:
            return "CUDA_ERROR_INVALID_CONTEXT";
        case kInvalidHandle:
            return "CUDA_ERROR_INVALID_HANDLE";
        case kAlreadyRegistered:
            return "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED";
        case kNotSupported:
            return "CUDA_ERROR_NOT_SUPPORTED";
        case kCaptureUnsupported:
            return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
        case kCaptureInvalidated:
            return "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED";
        default:
            return nullptr;
    }
}

}  // namespace pinmem::test

DRIVER_API int pinmem_test_gpu_board(pinmem::test::GpuBoard** board) {
    *board = &pinmem::test::GpuModel::get().board();
    return 0;
}

DRIVER_API int pinmem_test_gpu_allow(int64_t copies) {
    pinmem::test::GpuModel::get().allow(copies);
    return 0;
}

// For callers that cannot use the board, such as Python's ctypes.
DRIVER_API void pinmem_test_gpu_stop_failing() {
    pinmem::test::GpuModel::get().board().stop_failing();
}

DRIVER_API int64_t pinmem_test_gpu_registered_bytes() {
    return pinmem::test::GpuModel::get().board().registered_bytes;
}
