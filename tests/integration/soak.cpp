// The soak: many clients acquire, check, hold and release slices while they are killed at random.
//
// The kills come in rounds. After each, every client is killed and the daemon is measured at rest.
// Clients come through the main socket and two tenants', of which one has a guarantee and one a
// small quota, so that it is paced. The first round warms it up; what it has after the last must be
// no more than it had then.
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <random>

#include "tests/integration/clients.hpp"

namespace pinmem::test {
namespace {

constexpr uint64_t kRounds = 5;
constexpr uint64_t kSharedNames = 16;
constexpr size_t kStride = 256 * kKiB;  // between the words of a slice that are checked

struct Settings {
    uint64_t clients = 1000;
    uint64_t kills = 10'000;
    uint64_t seed = 1;
};

// In memory that all the processes share.
struct Tally {
    std::atomic<uint64_t> connected;
    std::atomic<uint64_t> grants;
    std::atomic<uint64_t> timeouts;
    std::atomic<uint64_t> faults;
};

struct AtRest {
    size_t plain_fds = 0;
    uint64_t heap_bytes = 0;
};

uint64_t& word(const Slice& slice, size_t offset) {
    return *reinterpret_cast<uint64_t*>(&slice.bytes()[offset]);
}

void expect_and_set(const Slice& slice, uint64_t expected, uint64_t next) {
    for (size_t at = 0; at < slice.bytes().size(); at += kStride) {
        const uint64_t found = std::exchange(word(slice, at), next);
        if (found != expected) give_up("slice ", slice.info().id, " has ", found, " at ", at);
    }
}

class Worker {
public:
    Worker(const std::string& socket, Tally& tally, const Settings& settings, uint64_t seed)
        : client_(socket), tally_(tally), random_(seed), mean_hold_us_(2000 * settings.clients) {
        ++tally_.connected;
    }

    [[noreturn]] void run() {
        for (;;) random_() % 8 == 0 ? use_a_named_slice() : use_a_private_slice();
    }

private:
    std::optional<Slice> acquire(size_t bytes, pinmem_acquire_options options) {
        options.timeout_ms = 1 + random_() % (mean_hold_us_ / 500);
        Result<Slice> slice = client_.try_acquire(bytes, options);
        const bool timed_out = error_of(slice) == ETIMEDOUT;
        ++(timed_out ? tally_.timeouts : tally_.grants);
        if (timed_out) return std::nullopt;
        return must(std::move(slice));
    }
    void hold() { ::usleep(random_() % (2 * mean_hold_us_)); }

    void use_a_private_slice() {
        const size_t most = random_() % 8 == 0 ? 16 * kMiB : kHugePage;
        std::optional<Slice> slice = acquire(1 + random_() % most, {});
        if (!slice) return;
        const uint64_t mark = random_() | 1U;
        expect_and_set(*slice, 0, mark);
        pinmem_charged* charge = nullptr;
        const int refused = random_() % 4 == 0 ? pinmem_charge(client_.get(), 1 + random_() % kMiB,
                                                               nullptr, &charge)
                                               : 0;
        if (refused != 0 && refused != -EDQUOT) give_up(pinmem_last_error());
        hold();
        pinmem_uncharge(charge);
        expect_and_set(*slice, mark, mark);
        slice->release();
    }

    void use_a_named_slice() {
        const std::string name = concat("shared-", random_() % kSharedNames);
        const auto slice =
            acquire(kHugePage, {.flags = PINMEM_WAIT_PUBLISHED, .name = name.c_str()});
        if (!slice) return;
        const uint64_t id = slice->info().id;
        if (slice->has(PINMEM_SLICE_CREATED)) {
            expect_and_set(*slice, 0, id);
            must(slice->publish());
        }
        hold();
        expect_and_set(*slice, id, id);
    }

    Client client_;
    Tally& tally_;
    std::mt19937_64 random_;
    uint64_t mean_hold_us_;  // grows with the clients, so that the load stays the same
};

class Soak {
public:
    // The pool is a little smaller than the clients want, so that some always wait.
    explicit Soak(const Settings& settings)
        : settings_(settings),
          daemon_({.config = pool_toml(concat(std::max<uint64_t>(settings.clients * 2, 32), 'M')) +
                             "[tenant.sure]\nquota = '100%'\nguarantee = "
                             "'25%'\n[tenant.small]\nquota = '16M'\n",
                   .bus = &bus_}),
          random_(settings.seed) {}

    void run() {
        AtRest first;
        AtRest last;
        for (uint64_t round = 1; round <= kRounds; ++round) {
            kill_at_random(settings_.kills * round / kRounds);
            last = measure_at_rest(round == 1 ? SIZE_MAX : first.plain_fds);
            if (round == 1) first = last;
            say(concat(kills_, " kills, ", tally_.grants.load(), " grants, ",
                       tally_.timeouts.load(), " timeouts; at rest: ", last.plain_fds,
                       " fds beside the stock, ", last.heap_bytes / kKiB, " KiB of heap"));
        }
        if (tally_.grants == 0) give_up("no client got a slice");
        if (!kSanitized && last.heap_bytes > first.heap_bytes + heap_slack()) {
            give_up("the daemon's memory grew");
        }
        const uint64_t capacity = daemon_.stats().capacity;
        must(bus_.call("SetGuarantee", {"tenant", "sure", uint64_t{0}}));
        use_the_rest(daemon_, capacity);
        say(concat("all ", format_size(capacity), " are ready and zero; fds and memory are flat"));
    }

private:
    // What malloc's fragmentation may add to the peak, which is about 4.5 KiB for each client.
    uint64_t heap_slack() const { return (512 + settings_.clients) * kKiB; }

    static void say(const std::string& line) {
        std::printf("soak: %s\n", line.c_str());
        std::fflush(stdout);
    }

    std::unique_ptr<Child> start_client() {
        return std::make_unique<Child>([this, seed = random_()](Link&) {
            ::close_range(STDERR_FILENO + 1, ~0U, 0);
            try {
                const std::array sockets = {daemon_.socket(), daemon_.socket(),
                                            daemon_.tenant_socket("sure"),
                                            daemon_.tenant_socket("small")};
                Worker(sockets.at(seed % sockets.size()), tally_, settings_, seed).run();
            } catch (const std::exception&) {
                if (tally_.faults++ == 0) throw;  // the first says it all
            }
        });
    }

    void kill(Child& client) {
        const int status = client.kill();
        if (status != kKilled || tally_.faults > 0) give_up("a client failed");
    }

    void kill_at_random(uint64_t until) {
        tally_.connected = 0;
        std::vector<std::unique_ptr<Child>> clients(settings_.clients);
        for (auto& client : clients) client = start_client();
        if (!wait_until([&] { return tally_.connected + tally_.faults >= clients.size(); }) ||
            tally_.faults > 0) {
            give_up("only ", tally_.connected.load(), " clients could connect");
        }
        RawClient watcher = daemon_.connect();
        for (size_t victim = 0; kills_ < until; ++kills_) {
            // A client spends its life holding or waiting, but one that has just been started is
            // connecting or in the middle of a grant. So every other victim is the last successor.
            if (random_() % 2 == 0) victim = random_() % clients.size();
            ::usleep(random_() % 3000);
            kill(*clients[victim]);
            const std::string fault = capacity_fault(watcher.stats());
            if (!fault.empty()) give_up("the capacity equation does not hold: ", fault);
            clients[victim] = start_client();
        }
        for (const auto& client : clients) client->signal(SIGKILL);
        for (const auto& client : clients) kill(*client);
    }

    AtRest measure_at_rest(size_t most_fds) const {
        const pid_t pid = daemon_.pid();
        daemon_.wait_until_idle();
        const auto refunded = [&] {
            return std::ranges::all_of(bus_.list("ListQuotas"),
                                       [](const BusValue& account) {
                                           return account["UsedBytes"].number +
                                                      account["ChargedBytes"].number +
                                                      account["DebtBytes"].number ==
                                                  0;
                                       }) &&
                   bus_.list("ListGuarantees").at(0)["UsedBytes"].number == 0;
        };
        if (!wait_until(refunded)) give_up("a dead client is still charged");
        std::string kept;
        const auto settled = [&] {
            const size_t clients = bus_.list("ListClients").size();
            const size_t slices = bus_.list("ListSlices").size();
            const size_t extent_fds = count_fds(pid) - count_plain_fds(pid);
            const uint64_t stock = bus_.list("ListPools").at(0)["StockExtents"].number;
            kept = concat(clients, " clients, ", slices, " slices, and ", extent_fds, " fds for ",
                          stock, " stocked extents");
            // A stocked extent has the daemon's fd, and one for its future holder.
            return clients == 0 && slices == 0 && extent_fds == 2 * stock;
        };
        if (!wait_until(settled)) give_up("with every client dead, the daemon still has ", kept);
        // A worker closes a socket, a moment after its client has left the lists.
        size_t fds = 0;
        if (!wait_until([&] { return (fds = count_plain_fds(pid)) <= most_fds; })) {
            give_up("the daemon's fds grew from ", most_fds, " to ", fds);
        }
        return {fds, read_kib_field(concat("/proc/", pid, "/status"), "RssAnon")};
    }

    Settings settings_;
    Bus bus_;
    Daemon daemon_;
    Mapping shared_{-1, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_ANONYMOUS};
    Tally& tally_ = *new (shared_.bytes().data()) Tally{};
    std::mt19937_64 random_;
    uint64_t kills_ = 0;
};

Settings parse(std::span<char*> arguments) {
    Settings settings;
    for (size_t i = 0; i < arguments.size(); i += 2) {
        const std::string_view option = arguments[i];
        uint64_t* value = option == "--clients" ? &settings.clients
                          : option == "--kills" ? &settings.kills
                          : option == "--seed"  ? &settings.seed
                                                : nullptr;
        const std::string_view text = i + 1 < arguments.size() ? arguments[i + 1] : "";
        if (value == nullptr ||
            std::from_chars(text.begin(), text.end(), *value).ptr != text.end() || text.empty() ||
            *value == 0) {
            give_up("usage: soak [--clients N] [--kills N] [--seed N], with numbers from 1");
        }
    }
    return settings;
}

}  // namespace
}  // namespace pinmem::test

int main(int argc, char** argv) {
    using namespace pinmem::test;
    try {
        const Settings settings = parse({argv + 1, argv + argc});
        rlimit fds{};
        ::getrlimit(RLIMIT_NOFILE, &fds);
        set_limit(RLIMIT_NOFILE, fds.rlim_max);
        Soak(settings).run();
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "soak: %s\n", error.what());
        return 1;
    }
}
