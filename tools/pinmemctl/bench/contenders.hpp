// The contenders that need nothing but the kernel and libpinmem.
#pragma once

#include <pinmem/pinmem.h>

#include <functional>
#include <memory>
#include <string>

#include "tools/pinmemctl/bench/race.hpp"

namespace pinmem::bench {

// What a program can do by itself.
class OwnMapping : public Contender {
public:
    enum class Kind : uint8_t {
        kMlock,     // mmap + mlock of small pages, as libgomp does
        kThp,       // the same, aligned and with MADV_HUGEPAGE
        kHugetlb,   // MAP_HUGETLB | MAP_POPULATE
        kUnlocked,  // MAP_POPULATE alone, which a low ulimit -l still allows
    };

    explicit OwnMapping(Kind kind);

    Status prepare(uint64_t bytes) override;
    Result<Memory> get(uint64_t bytes) override;
    Status put(Memory memory) override;

private:
    Kind kind_;
};

// A connection to pinmemd.
class Session {
public:
    using Condition = std::function<bool(const pinmem_stats&)>;

    explicit Session(std::shared_ptr<pinmem_client> client) : client_(std::move(client)) {}
    static Result<Session> open(const std::string& socket_path);

    pinmem_client* get() const { return client_.get(); }
    Result<pinmem_stats> stats() const;
    // Never registers with a GPU driver: the race does that, in the same way for everybody.
    Result<pinmem_slice*> acquire(uint64_t bytes) const;

    // Asks every `poll_us`. Fails with ETIMEDOUT.
    Result<pinmem_stats> wait_for(const Condition& condition, double seconds = 120,
                                  double poll_us = 500) const;
    // Until all that is not leased is ready.
    Result<pinmem_stats> wait_until_warm(double seconds = 120) const;

private:
    std::shared_ptr<pinmem_client> client_;
};

// The error of a libpinmem call that returned `code`.
Status library_status(int code);

// A hand-out from a pool that is ready.
class HandOut : public Contender {
public:
    // Other clients can keep a pool from ever being wholly ready. If it is `shared`, a turn goes
    // ahead after a second without that.
    HandOut(std::string name, Session session, bool shared = false);

    Status prepare(uint64_t bytes) override;
    Result<Memory> get(uint64_t bytes) override;
    Status put(Memory memory) override;
    std::vector<iovec> pieces(Memory memory) const override;

    // The PINMEM_BACKING_* of the last slice that was put back.
    uint32_t backing() const { return backing_; }
    // How many turns went ahead on a pool that was not wholly ready.
    uint64_t busy_turns() const { return busy_turns_; }

protected:
    const Session& session() const { return session_; }
    virtual Status settle();

private:
    Session session_;
    bool shared_;
    bool warm_ = true;
    uint64_t busy_turns_ = 0;
    pinmem_slice* slice_ = nullptr;
    uint32_t backing_ = PINMEM_BACKING_NONE;
};

// Acquires and releases without a pause, from when the stock is used up. Each sample is the mean of
// a batch, because single turns alternate between waiting for a large extent and not waiting.
Result<Timing> churn(const Session& session, uint64_t bytes, double seconds);

}  // namespace pinmem::bench
