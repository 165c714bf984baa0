// The GPU that both test drivers pretend to have: registered ranges, and one queue of copies.
//
// A registration takes the kernel's long-term pin, through io_uring's fixed buffers. A thread
// carries out copies some time after they were asked for. All streams share its queue, which is
// one of the orders that a real device may choose. Codes are CUDA's, which HIP shares.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/fd.hpp"
#include "common/gpu/cuda_api.hpp"
#include "tests/support/drivers/board.hpp"

#define DRIVER_API extern "C" [[gnu::visibility("default")]]

namespace pinmem::test {

inline constexpr int kInvalidHandle = 400;
inline constexpr int kIllegalState = 401;
inline constexpr int kCaptureUnsupported = 900;
inline constexpr int kCaptureInvalidated = 901;

class GpuModel {
public:
    static GpuModel& get();

    GpuBoard& board() { return *board_; }
    const std::vector<int>& compute_modes() const { return modes_; }
    static int copy_text(std::string_view text, char* out, int capacity);
    static int pci_address(char* out, int capacity);

    // Every function begins with this. It counts the call, and may inject a failure.
    int enter(std::string_view function);
    int initialise();
    // False in the child of a process that had initialised it.
    bool usable() const { return initialised_ && !forked_; }

    // `owner` is the context whose end also ends the registration.
    int add_range(void* base, size_t bytes, unsigned flags, const void* owner);
    int remove_range(void* base);
    void remove_ranges_of(const void* owner);
    // The driver's own host memory. Freeing it waits for the device.
    int allocate(void** base, size_t bytes, unsigned flags, const void* owner);
    int free(void* base);

    struct HostMemory {
        unsigned flags = 0;
        const void* owner = nullptr;
    };
    // Of the registration or allocation that has this byte.
    std::optional<HostMemory> find(const void* address);

    // `host` is whichever of the two is host memory.
    int copy(void* to, const void* from, size_t bytes, const void* host,
             const void* stream = nullptr);
    void allow(int64_t copies);
    int synchronize();
    // The program's wait for the whole device. That spoils a capture, whatever the thread's mode.
    int synchronize_device();

    int create_event(void** event);
    int destroy_event(void* event);
    int record_event(void* event);
    int check_event(void* event, bool wait);

    // One stream at a time can be captured, always in global mode. Its copies then go into a graph.
    int begin_capture(const void* stream);
    int end_capture(void** graph);
    int launch(const void* graph);
    static void destroy_graph(void* graph);
    static int exchange_capture_mode(int* mode);

private:
    struct Captured {
        void* to;
        const void* from;
        size_t bytes;
        const void* host;
    };
    using Graph = std::vector<Captured>;
    struct Range {
        size_t bytes = 0;
        const void* owner = nullptr;
        Fd ring;  // holds the pin, if there is one
        unsigned flags = 0;
        bool allocated = false;
    };
    struct Copy {
        void* to = nullptr;
        const void* from = nullptr;
        size_t bytes = 0;
        uintptr_t range = 0;  // the base of its registration, or 0 if it is staged
        std::string staged;
    };
    using Ranges = std::map<uintptr_t, Range>;

    GpuModel();
    void read_environment();
    Ranges::iterator overlapping(uintptr_t begin, size_t bytes);
    int add(void* base, size_t bytes, unsigned flags, const void* owner, bool allocated);
    void remove(Ranges::iterator range);
    [[noreturn]] void run_copies();
    // For calls that a capture forbids: whether this one fails, and spoils the capture.
    bool spoils_capture();

    GpuBoard own_board_{};
    GpuBoard* board_ = &own_board_;
    std::vector<int> modes_;
    std::atomic<bool> initialised_ = false;
    std::atomic<bool> forked_ = false;
    Fd device_;

    std::mutex mutex_;
    std::condition_variable changed_;
    Ranges ranges_;
    size_t registered_bytes_ = 0;
    std::deque<Copy> queue_;
    bool copier_started_ = false;
    int64_t allowed_ = INT64_MAX;
    uint64_t submitted_ = 0;
    uint64_t completed_ = 0;
    uintptr_t last_event_ = 0;
    std::map<void*, uint64_t> events_;  // the number of copies that each one follows
    const void* captured_stream_ = nullptr;
    bool capture_spoilt_ = false;
    Graph graph_;
};

// What this driver exports under `name`, whatever is preloaded, or null.
void* own_function(const std::string& name);

// Null for a code that the model has no name for.
const char* code_name(int code);

}  // namespace pinmem::test
