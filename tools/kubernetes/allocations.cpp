#include "tools/kubernetes/allocations.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "common/fd.hpp"
#include "common/files.hpp"

namespace pinmem::kubernetes {
namespace {

constexpr int kFormat = 1;
// The kubelet records an allocation only after it has our answer, which may take it a while.
constexpr int kGracesBeforeStart = 30;

// Never one that an earlier pod had, whose slices might still count against it.
std::string new_tenant() {
    std::random_device random;
    return fmt::format("{}{:08x}{:04x}", kTenantPrefix, random(), random() & 0xffffU);
}

Status flush(const std::string& path) {
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file || ::fsync(file.get()) < 0) return system_error(errno, "cannot flush ", path);
    return {};
}

}  // namespace

Allocation* Allocations::find(const Devices& devices) {
    const auto found = std::ranges::find(all_.rbegin(), all_.rend(), devices, &Allocation::devices);
    return found == all_.rend() || devices.empty() ? nullptr : &*found;
}

Devices Allocations::held() const {
    Devices held;
    for (const Allocation& each : all_) held.insert(each.devices.begin(), each.devices.end());
    return held;
}

size_t Allocations::guaranteed(const Allocation& allocation) const {
    return std::ranges::count_if(allocation.devices, [&](const std::string& device) {
        return std::ranges::none_of(all_, [&](const Allocation& other) {
            return other.turn > allocation.turn && other.devices.contains(device);
        });
    });
}

uint64_t Allocations::next_turn() const {
    return all_.empty() ? 1 : std::ranges::max_element(all_, {}, &Allocation::turn)->turn + 1;
}

Allocation& Allocations::allocate(const Devices& devices) {
    // One that has started is another pod's. One that has not may be too, but nobody has used it.
    Allocation* allocation = find(devices);
    if (allocation == nullptr || allocation->started)
        allocation = &all_.emplace_back(Allocation{new_tenant(), devices});
    allocation->turn = next_turn();
    allocation->missed_since.reset();
    return *allocation;
}

void Allocations::start(Allocation& allocation) {
    allocation.turn = next_turn();
    allocation.started = true;
}

bool Allocations::follow(const std::vector<Container>& containers, Clock::time_point now,
                         Clock::duration grace) {
    bool complete = true;
    for (Allocation& each : all_) each.missed_since = each.missed_since.value_or(now);
    for (const Container& container : containers) {
        Allocation* const allocation = find(container.devices);
        complete = complete && allocation != nullptr;
        if (allocation == nullptr) continue;
        allocation->missed_since.reset();
        if (!container.pod.empty()) allocation->pod = concat(container.pod, "/", container.name);
    }
    for (Allocation& each : all_) {
        if (now - each.missed_since.value_or(now) > grace * (each.started ? 1 : kGracesBeforeStart))
            each.devices.clear();
    }
    return complete;
}

Status Allocations::load(const std::string& path) {
    const auto text = read_file(path);
    if (!text) return text.error().code == ENOENT ? Status{} : text.error();
    std::vector<Allocation> loaded;
    try {
        const auto file = nlohmann::ordered_json::parse(*text);
        if (file.at("format") != kFormat) {
            return fail(ENOTSUP, path, " has format ", file.at("format").dump(),
                        " (install the newer plugin that wrote it)");
        }
        for (const auto& entry : file.at("allocations")) {
            loaded.push_back({entry.at("tenant"), entry.at("devices").get<Devices>(),
                              entry.at("pod"), entry.at("turn"), entry.at("started")});
        }
    } catch (const nlohmann::json::exception& error) {
        return fail(EINVAL, path, " is damaged: ", error.what(),
                    " (remove it, and then replace the pods that have ", kResource, ")");
    }
    all_ = std::move(loaded);
    saved_ = *text;  // so that it also starts on a full disk
    return {};
}

Status Allocations::save(const std::string& path) {
    using Tree = nlohmann::ordered_json;
    Tree entries = Tree::array();
    for (const Allocation& each : all_) {
        entries.push_back({{"tenant", each.tenant},
                           {"devices", each.devices},
                           {"pod", each.pod},
                           {"turn", each.turn},
                           {"started", each.started}});
    }
    const std::string text = Tree{{"format", kFormat}, {"allocations", entries}}.dump(
                                 2, ' ', false, Tree::error_handler_t::replace) +
                             "\n";
    if (text == saved_) return {};
    const std::string draft = path + ".new";
    Status status = replace_file(draft, text, 0600);
    if (status) status = flush(draft);
    if (status && std::rename(draft.c_str(), path.c_str()) < 0)
        status = system_error(errno, "cannot replace ", path);
    if (status) status = flush(std::filesystem::absolute(path).parent_path());
    if (status) saved_ = text;
    return status;
}

}  // namespace pinmem::kubernetes
