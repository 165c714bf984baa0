#include "tools/kubernetes/containers.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/files.hpp"

namespace pinmem::kubernetes {
namespace {

using ByUid = std::multimap<std::string, Container>;

Result<ByUid> read_checkpoint(const std::string& path) {
    const auto text = read_file(path);
    if (!text) return text.error();
    ByUid containers;
    try {
        const auto checkpoint = nlohmann::ordered_json::parse(*text);
        for (const auto& entry : checkpoint.at("Data").at("PodDeviceEntries")) {
            if (entry.at("ResourceName") != kResource) continue;
            Container container{.name = entry.at("ContainerName")};
            for (const auto& of_node : entry.at("DeviceIDs"))
                container.devices.merge(of_node.get<Devices>());
            containers.emplace(entry.at("PodUID"), std::move(container));
        }
    } catch (const nlohmann::json::exception& error) {
        return fail(EINVAL, "cannot understand ", path, ": ", error.what());
    }
    return containers;
}

// A pod's directory is NAMESPACE_NAME_UID, and none of the three has an underscore.
std::string pod_in_logs(const std::string& logs, const std::string& uid) {
    std::error_code error;
    for (std::filesystem::directory_iterator it(logs, error), end; !error && it != end;
         it.increment(error)) {
        std::string name = it->path().filename();
        if (!name.ends_with("_" + uid)) continue;
        name.erase(name.rfind('_'));
        std::ranges::replace(name, '_', '/');
        return name;
    }
    return "";
}

}  // namespace

Result<std::vector<Container>> with_checkpoint(const std::vector<Container>& listed,
                                               const std::string& checkpoint,
                                               const std::string& logs) {
    auto recorded = read_checkpoint(checkpoint);
    if (!recorded) return recorded.error();
    std::map<std::string, std::string> pods;  // by UID
    for (const auto& [uid, container] : *recorded) {
        for (const Container& each : listed) {
            if (each.name == container.name && each.devices == container.devices)
                pods[uid] = each.pod;
        }
    }
    std::vector<Container> all;
    for (auto& [uid, container] : *recorded) {
        container.listed = pods.contains(uid);
        container.pod = container.listed ? pods[uid] : pod_in_logs(logs, uid);
        all.push_back(std::move(container));
    }
    // The checkpoint's order changes with each write, and the last names a shared tenant.
    std::ranges::sort(all, {}, &Container::name);
    all.insert(all.end(), listed.begin(), listed.end());
    return all;
}

}  // namespace pinmem::kubernetes
