// The system tests' client. It runs the commands in its arguments until one fails, or else those
// on its standard input, and answers each with one line: "ok ..." or "error ERRNO MESSAGE".
//
//   acquire SIZE[,OPTION...]  node=N, device=N, spread, strict, timeout=MS, name=NAME, persist
//   open NAME[,owner=UID], remove NAME
//   fill, zeroed, publish, nodes, release   act on the newest slice
//   verify                    every slice holds its pattern
//   stats                     what the daemon charges this process and its user
//   hugepage                  take a hugepage from the kernel, not from pinmem
//   churn                     acquire, write, verify and release until there is input
//   hold                      sleep until killed
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <span>
#include <string>
#include <vector>

#include <pinmem/pinmem.h>

#include "common/result.hpp"
#include "common/size.hpp"

namespace pinmem {
namespace {

using Answer = Result<std::string>;

Answer outcome(int code) {
    if (code < 0) return Error{-code, pinmem_last_error()};
    return std::string();
}

struct Held {
    pinmem_slice* slice = nullptr;
    uint64_t seed = 0;  // from the name if it has one, so that another process can verify it

    std::span<uint64_t> words() const {
        return {static_cast<uint64_t*>(pinmem_slice_data(slice)), pinmem_slice_size(slice) / 8};
    }

    // Word i must be first + i * step.
    Answer check(uint64_t first, uint64_t step) const {
        const auto all = words();
        for (size_t i = 0; i < all.size(); ++i) {
            if (all[i] != first + i * step) return fail(EILSEQ, "wrong bytes at offset ", i * 8);
        }
        return std::string();
    }

    void fill() const {
        uint64_t next = seed;
        for (uint64_t& word : words()) word = next++;
    }

    // Where the kernel says that the pages are.
    Answer nodes() const {
        std::vector<void*> pages;
        for (size_t i = 0; i < words().size(); i += 2 * kMiB / 8) pages.push_back(&words()[i]);
        std::vector<int> node_of(pages.size());
        if (::syscall(SYS_move_pages, 0, pages.size(), pages.data(), nullptr, node_of.data(), 0)) {
            return system_error(errno, "move_pages");
        }
        std::map<int, size_t> mebibytes;
        for (const int node : node_of) mebibytes[node] += 2;
        std::string text;
        for (const auto& [node, size] : mebibytes) text += concat(" node", node, "=", size, "M");
        return text;
    }
};

class Probe {
public:
    static bool takes_argument(const std::string& command) {
        return command == "acquire" || command == "open" || command == "remove";
    }

    Answer run(const std::string& command, const std::string& argument) {
        if (command == "hugepage") return own_hugepage();
        while (command == "hold") ::pause();
        if (!client_) {
            // Emulation is slow, and so is a restart under it.
            const pinmem_connect_options options{.struct_size = sizeof options,
                                                 .reconnect_ms = 45'000};
            if (const int code = pinmem_connect(&options, &client_)) return outcome(code);
        }
        if (command == "acquire") return acquire(argument);
        if (command == "open") return open(argument);
        if (command == "remove") return outcome(pinmem_remove(client_, argument.c_str(), nullptr));
        if (command == "stats") return stats();
        if (command == "churn") return churn();
        if (held_.empty()) return fail(EINVAL, "no slice to ", command);
        return run_on_slices(command);
    }

private:
    Answer run_on_slices(const std::string& command) {
        const Held newest = held_.back();
        if (command == "verify") return verify();
        if (command == "zeroed") return newest.check(0, 0);
        if (command == "nodes") return newest.nodes();
        if (command == "publish") return outcome(pinmem_publish(newest.slice, "probe", 5));
        if (command == "fill") {
            newest.fill();
            return std::string();
        }
        if (command == "release") {
            held_.pop_back();
            return outcome(pinmem_release(newest.slice));
        }
        return fail(EINVAL, "unknown command ", command);
    }

    Answer acquire(std::string request) {
        pinmem_acquire_options options{.struct_size = sizeof options};
        char* rest = request.data();
        const std::string size = ::strsep(&rest, ",");
        if (!size.ends_with('M')) return fail(EINVAL, "a size is MiB, as in 8M, not ", size);
        const size_t bytes = std::stoul(size) * kMiB;
        while (char* value = ::strsep(&rest, ",")) {
            const std::string key = ::strsep(&value, "=");
            if ((key == "node" || key == "device") && value) {
                options.placement = key == "node" ? PINMEM_PLACE_NODE : PINMEM_PLACE_DEVICE;
                options.target = std::stoi(value);
            } else if (key == "timeout" && value) {
                options.timeout_ms = std::stoul(value);
            } else if (key == "name") {
                options.name = value;
            } else if (key == "spread") {
                options.placement = PINMEM_PLACE_SPREAD;
            } else if (key == "strict" || key == "persist") {
                options.flags |= key == "strict" ? PINMEM_STRICT : PINMEM_PERSIST;
            } else {
                return fail(EINVAL, "unknown option ", key);
            }
        }
        pinmem_slice* slice = nullptr;
        if (const int code = pinmem_acquire(client_, bytes, &options, &slice)) return outcome(code);
        return keep(slice);
    }

    Answer open(const std::string& request) {
        constexpr std::string_view kOwner = ",owner=";
        pinmem_open_options options{.struct_size = sizeof options};
        const size_t end = request.find(kOwner);
        if (end != std::string::npos) {
            options.flags = PINMEM_OTHER_OWNER;
            options.owner = std::stoul(request.substr(end + kOwner.size()));
        }
        pinmem_slice* slice = nullptr;
        if (const int code =
                pinmem_open(client_, request.substr(0, end).c_str(), &options, &slice)) {
            return outcome(code);
        }
        return keep(slice);
    }

    Answer keep(pinmem_slice* slice) {
        pinmem_slice_info info{.struct_size = sizeof info};
        if (const int code = pinmem_slice_get_info(slice, &info)) return outcome(code);
        held_.push_back({slice, info.name ? std::hash<std::string>()(info.name) : random_()});
        std::string text =
            concat(" size=", info.size, " backing=", pinmem_backing_name(info.backing),
                   " node=", info.node, " extents=", info.extent_count);
        if (info.metadata_size == 0) return text;
        const std::string metadata(static_cast<const char*>(info.metadata), info.metadata_size);
        return concat(text, " metadata=", metadata);
    }

    Answer verify() const {
        for (const Held& held : held_) {
            if (auto checked = held.check(held.seed, 1); !checked) return checked;
        }
        return std::string();
    }

    Answer stats() const {
        pinmem_stats stats{.struct_size = sizeof stats};
        if (const int code = pinmem_get_stats(client_, &stats)) return outcome(code);
        return concat(" process=", stats.process_bytes, " user=", stats.user_bytes);
    }

    // An extent granted twice shows as a new slice that is not zero, or an old one that changed.
    // The oldest slice stays throughout.
    Answer churn() {
        pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
        size_t rounds = 0;
        for (; ::poll(&input, 1, static_cast<int>(random_() % 200)) == 0; ++rounds) {
            if (auto got = acquire(concat(2 + random_() % 3 * 2, "M")); !got) return got;
            if (auto zeroed = held_.back().check(0, 0); !zeroed) return zeroed;
            held_.back().fill();
            if (held_.size() < 4) continue;
            const Held old = held_[1];
            held_.erase(held_.begin() + 1);
            if (auto intact = old.check(old.seed, 1); !intact) return intact;
            if (const int code = pinmem_release(old.slice)) return outcome(code);
        }
        size_t bytes = 0;
        for (const Held& held : held_) bytes += pinmem_slice_size(held.slice);
        return concat(" rounds=", rounds, " held=", bytes);
    }

    static Answer own_hugepage() {
        void* page = ::mmap(nullptr, 2 * kMiB, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_POPULATE, -1, 0);
        if (page == MAP_FAILED) return system_error(errno, "mmap");
        return std::string();
    }

    pinmem_client* client_ = nullptr;
    std::deque<Held> held_;
    std::mt19937_64 random_{std::random_device()()};
};

// Unbuffered, so that churn's poll sees all that is unread.
std::string read_word() {
    std::string word;
    for (char next = 0; ::read(STDIN_FILENO, &next, 1) == 1;) {
        if (next != ' ' && next != '\n') {
            word += next;
        } else if (!word.empty()) {
            break;
        }
    }
    return word;
}

}  // namespace
}  // namespace pinmem

int main(int argc, char** argv) {
    int used = 1;
    const auto next_word = [&]() -> std::string {
        if (argc == 1) return pinmem::read_word();
        return used < argc ? argv[used++] : "";
    };
    pinmem::Probe probe;
    for (std::string command; !(command = next_word()).empty();) {
        const auto answer =
            probe.run(command, pinmem::Probe::takes_argument(command) ? next_word() : "");
        if (answer) {
            std::printf("ok%s\n", answer->c_str());
        } else {
            std::string message = answer.error().message;
            for (char& letter : message) letter = letter == '\n' ? ' ' : letter;
            std::printf("error %s %s\n", ::strerrorname_np(answer.error().code), message.c_str());
        }
        std::fflush(stdout);
        if (!answer && argc > 1) return 1;
    }
    return 0;
}
