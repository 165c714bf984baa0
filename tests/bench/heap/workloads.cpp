#include "tests/bench/heap/workloads.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <latch>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace pinmem::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kSmallest = 64;
constexpr double kLargest = 64 * 1024;
constexpr size_t kLive = 1024;
constexpr size_t kScript = size_t{1} << 15;  // too long for a branch predictor to learn
constexpr size_t kParcel = 128;

struct Step {
    uint16_t last_byte;
    uint16_t victim;
};

class Worker {
public:
    Worker(const Allocator& allocator, unsigned seed, bool uniform) : allocator_(allocator) {
        std::mt19937 random(seed);
        std::uniform_real_distribution<double> unit;
        for (Step& step : script_) {
            const double bytes = uniform ? std::lerp(kSmallest, kLargest, unit(random))
                                         : kSmallest * std::pow(kLargest / kSmallest, unit(random));
            step = {static_cast<uint16_t>(bytes - 1), static_cast<uint16_t>(random() % kLive)};
        }
    }
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    ~Worker() { free_all(live_); }

    void replace(size_t steps) {
        for (size_t i = 0; i < steps; ++i) {
            const Step step = script_[i % kScript];
            allocator_.free(allocator_.state, live_[step.victim]);
            live_[step.victim] = allocate(step);
        }
    }

    void burst(size_t steps) {
        for (size_t done = 0; done < steps; done += kLive) {
            fill(live_);
            free_all(live_);
        }
    }

    template <typename Blocks>
    void fill(Blocks& blocks) {
        for (void*& block : blocks) block = allocate(script_[next_++ % kScript]);
    }

    template <typename Blocks>
    void free_all(Blocks& blocks) {
        for (void*& block : blocks)
            allocator_.free(allocator_.state, std::exchange(block, nullptr));
    }

private:
    void* allocate(Step step) const {
        void* block = allocator_.allocate(allocator_.state, step.last_byte + 1U);
        if (block == nullptr) {
            std::fputs("an allocation failed: the pool or a quota is too small\n", stderr);
            std::_Exit(1);
        }
        *static_cast<volatile char*>(block) = 1;
        return block;
    }

    const Allocator allocator_;
    std::vector<Step> script_{kScript};
    std::array<void*, kLive> live_{};
    size_t next_ = 0;
};

// Waits are a few microseconds long, and a sleep would be what the benchmark measured.
template <typename Condition>
void spin_until(Condition condition) {
    for (unsigned spins = 1; !condition(); ++spins) {
        if (spins % 4096 == 0) std::this_thread::yield();
    }
}

// Parcels of blocks, from one thread to one other.
class Chute {
public:
    void send(Worker& worker) {
        const size_t sent = sent_.load(std::memory_order_relaxed);
        spin_until([&] { return sent - freed_.load(std::memory_order_acquire) < parcels_.size(); });
        worker.fill(parcels_[sent % parcels_.size()]);
        sent_.store(sent + 1, std::memory_order_release);
    }

    void receive(Worker& worker) {
        const size_t freed = freed_.load(std::memory_order_relaxed);
        spin_until([&] { return sent_.load(std::memory_order_acquire) != freed; });
        worker.free_all(parcels_[freed % parcels_.size()]);
        freed_.store(freed + 1, std::memory_order_release);
    }

private:
    alignas(64) std::array<std::array<void*, kParcel>, kLive / kParcel> parcels_{};
    alignas(64) std::atomic<size_t> sent_{0};
    alignas(64) std::atomic<size_t> freed_{0};
};

// Returns how many blocks this thread allocated.
size_t work(Workload workload, unsigned thread, Worker& worker, std::array<Chute, 2>& chutes,
            size_t steps) {
    constexpr size_t kInFlight = 4;
    const size_t parcels = steps / kParcel;
    if (workload == Workload::kCrossThread) {
        for (size_t i = 0; i < parcels + kInFlight; ++i) {
            if (i < parcels) chutes[thread].send(worker);
            if (i >= kInFlight) chutes[1 - thread].receive(worker);
        }
    } else if (workload == Workload::kHandOver) {
        for (size_t i = 0; i < parcels; ++i) {
            thread == 0 ? chutes[0].send(worker) : chutes[0].receive(worker);
        }
        return thread == 0 ? steps : 0;
    } else if (workload == Workload::kUneven && thread == 1) {
        worker.burst(steps / 4);
        return steps / 4;
    } else {
        worker.replace(steps);
    }
    return steps;
}

// The first allowed CPU of each core. Two threads on one core would measure its sharing.
std::vector<int> one_cpu_of_each_core() {
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof allowed, &allowed);
    std::vector<int> cpus;
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        std::string siblings;
        std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                      "/topology/thread_siblings_list") >>
            siblings;
        if (siblings.empty() || cores.insert(siblings).second) cpus.push_back(cpu);
    }
    return cpus;
}

void bind_to_cpu(int cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    if (sched_setaffinity(0, sizeof one, &one) != 0) {
        std::perror("cannot bind a thread to its CPU");
        std::_Exit(1);
    }
}

}  // namespace

unsigned threads_of(Workload workload) {
    const bool alone = workload == Workload::kOneThread || workload == Workload::kOtherThread ||
                       workload == Workload::kUniform;
    return alone ? 1 : 2;
}

unsigned usable_cores() {
    return one_cpu_of_each_core().size();
}

double run_workload(Workload workload, const Allocators& allocators, size_t steps) {
    static const std::vector<int> cpus = one_cpu_of_each_core();
    const unsigned first = workload == Workload::kOtherThread ? 1 : 0;
    const unsigned count = threads_of(workload);
    std::array<Chute, 2> chutes;
    std::vector<Clock::time_point> starts(count);
    std::vector<Clock::time_point> ends(count);
    std::atomic<unsigned> warm = 0;
    std::latch done(count);
    std::atomic<size_t> pairs = 0;

    std::vector<std::thread> threads;
    for (unsigned thread = first; thread < first + count; ++thread) {
        threads.emplace_back([&, thread] {
            bind_to_cpu(cpus.at(thread));
            Worker worker(allocators.at(thread), thread + 1, workload == Workload::kUniform);
            work(workload, thread, worker, chutes, 2 * kScript);
            ++warm;
            spin_until([&] { return warm == count; });
            starts[thread - first] = Clock::now();
            const size_t allocated = work(workload, thread, worker, chutes, steps);
            ends[thread - first] = Clock::now();
            pairs += allocated;
            // Or this thread's exit would be part of the other's time.
            done.arrive_and_wait();
        });
    }
    for (std::thread& thread : threads) thread.join();
    const std::chrono::duration<double, std::nano> elapsed =
        std::ranges::max(ends) - std::ranges::min(starts);
    return elapsed.count() / static_cast<double>(pairs);
}

}  // namespace pinmem::bench
