#include "tools/kubernetes/kubelet.hpp"

#include <kubelet.pb.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include <array>
#include <atomic>

#include "common/fd.hpp"
#include "tools/kubernetes/report.hpp"
#include "tools/kubernetes/rpc.hpp"

namespace pinmem::kubernetes {
namespace {

// A kubelet that starts deletes the sockets beside its own, but leaves directories alone. It takes
// any name there without a leading dot for a checkpoint, and so a rebuilt node for an old one,
// whose GPUs it would go on advertising before their plugin is back.
constexpr const char* kOwnDirectory = ".pinmem";
constexpr const char* kOwnSocket = ".pinmem/socket";
constexpr const char* kPreloadInContainer = "/run/pinmem-preload/libpinmem-preload.so";

using Reply = Result<std::string>;

wire::Options own_options() {
    wire::Options options;
    options.set_calls_before_start(true);
    return options;
}

std::string encode(const Offer& offer) {
    wire::Offer message;
    for (const auto& [id, healthy] : offer) {
        wire::Offer::Device& device = *message.add_devices();
        device.set_id(id);
        device.set_health(healthy ? "Healthy" : "Unhealthy");
        if (const auto node = node_of(id)) device.mutable_topology()->add_nodes()->set_id(*node);
    }
    return message.SerializeAsString();
}

void add_mount(wire::Grants::Grant& grant, const std::string& source, const char* target) {
    wire::Grants::Mount& mount = *grant.add_mounts();
    mount.set_source(source);
    mount.set_target(target);
    mount.set_read_only(true);
}

Reply on_allocate(const Settings& settings, Plugin& plugin, const std::string& bytes) {
    wire::Requests requests;
    if (!requests.ParseFromString(bytes)) return fail(EPROTO, "cannot understand Allocate");
    wire::Grants grants;
    for (const wire::Devices& devices : requests.containers()) {
        auto directory = plugin.allocate({devices.ids().begin(), devices.ids().end()});
        if (!directory) return directory;
        wire::Grants::Grant& grant = *grants.add_containers();
        add_mount(grant, *directory, "/run/pinmem");
        if (settings.preload.empty()) continue;
        add_mount(grant, settings.preload, kPreloadInContainer);
        wire::Grants::Variable& variable = *grant.add_environment();
        variable.set_name("LD_PRELOAD");
        variable.set_value(kPreloadInContainer);
    }
    return grants.SerializeAsString();
}

Reply on_start(Plugin& plugin, const std::string& bytes) {
    wire::Devices devices;
    if (!devices.ParseFromString(bytes)) return fail(EPROTO, "cannot understand PreStartContainer");
    const Status started = plugin.start({devices.ids().begin(), devices.ids().end()});
    return started ? Reply(std::string()) : started.error();
}

Status register_at(const std::string& socket) {
    wire::Registration registration;
    registration.set_version("v1beta1");
    registration.set_socket(kOwnSocket);
    registration.set_resource(kResource);
    *registration.mutable_options() = own_options();
    const Reply reply = rpc::call(socket, "/v1beta1.Registration/Register",
                                  registration.SerializeAsString(), kTimeout);
    if (!reply) return reply.error();
    say("registered ", kResource, " with the kubelet");
    return {};
}

// Tells a file from the next of that name. Empty if there is none.
std::string stamp_of(const std::string& path) {
    struct stat file {};
    if (::stat(path.c_str(), &file) < 0) return "";
    return concat(file.st_ino, " ", file.st_mtim.tv_sec, " ", file.st_mtim.tv_nsec);
}

// A kubelet that starts admits its pods again within moments. Until we have registered, it fails
// each that has a container with the resource which does not run. So this must be quick.
Error stay_registered(const Settings& settings, const std::atomic<Clock::time_point>& watched) {
    const std::string& directory = settings.device_plugins;
    const std::string theirs = directory + "/kubelet.sock";
    const std::string ours = concat(directory, "/", kOwnSocket);
    const Fd events(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    if (!events || ::inotify_add_watch(events.get(), directory.c_str(), IN_CREATE) < 0)
        return system_error(errno, "cannot watch ", directory);

    std::string tried;
    std::string registered;
    std::string fault;
    Clock::time_point registered_at;
    std::chrono::milliseconds delay = settings.interval;
    while (!stamp_of(ours).empty()) {
        const std::string kubelet = stamp_of(theirs);
        // Its socket appears a moment before it listens.
        if (std::exchange(tried, kubelet) != kubelet) delay = std::chrono::milliseconds(1);
        const bool forgotten =
            Clock::now() - std::max(registered_at, watched.load()) > kTimeout + settings.patience();
        if (!kubelet.empty() && (kubelet != registered || forgotten)) {
            const Status status = register_at(theirs);
            report(fault, status);
            if (status) std::tie(registered, registered_at) = std::pair(kubelet, Clock::now());
        }
        pollfd changed{.fd = events.get(), .events = POLLIN};
        ::poll(&changed, 1, static_cast<int>(delay.count()));
        delay = std::min(2 * delay, settings.interval);
        for (std::array<char, 4096> unused{};
             ::read(events.get(), unused.data(), unused.size()) > 0;) {
        }
    }
    return fail(ENOENT, ours, " was removed (start the plugin again)");
}

}  // namespace

Result<std::vector<Container>> list_containers(const std::string& socket) {
    const Reply reply = rpc::call(socket, "/v1.PodResourcesLister/List", "", kTimeout);
    if (!reply) return reply.error();
    wire::Pods pods;
    if (!pods.ParseFromString(*reply)) return fail(EPROTO, "cannot understand ", socket);
    std::vector<Container> containers;
    for (const wire::Pods::Pod& pod : pods.pods()) {
        for (const wire::Pods::Container& each : pod.containers()) {
            Container container{
                concat(pod.namespace_name(), "/", pod.name()), each.name(), {}, true};
            for (const wire::Pods::Resource& resource : each.resources()) {
                if (resource.name() == kResource)
                    container.devices.insert(resource.ids().begin(), resource.ids().end());
            }
            if (!container.devices.empty()) containers.push_back(std::move(container));
        }
    }
    return containers;
}

Error serve_kubelet(const Settings& settings, Plugin& plugin, const std::function<void()>& ready) {
    std::atomic<Clock::time_point> watched{};
    rpc::Methods methods;
    const std::string service = "/v1beta1.DevicePlugin/";
    methods.unary[service + "GetDevicePluginOptions"] = [](const std::string&) {
        return own_options().SerializeAsString();
    };
    methods.unary[service + "Allocate"] = [&](const std::string& bytes) {
        return on_allocate(settings, plugin, bytes);
    };
    methods.unary[service + "PreStartContainer"] = [&](const std::string& bytes) {
        return on_start(plugin, bytes);
    };
    methods.streaming[service + "ListAndWatch"] = [&](const rpc::Stream& stream) {
        for (uint64_t version = 0; stream.is_open();) {
            watched = Clock::now();
            if (const auto offer = plugin.await_offer(version)) stream.send(encode(*offer));
        }
    };

    const std::string directory = concat(settings.device_plugins, "/", kOwnDirectory);
    if (::mkdir(directory.c_str(), 0700) < 0 && errno != EEXIST)
        return system_error(errno, "cannot create ", directory);
    const auto server = rpc::serve(concat(settings.device_plugins, "/", kOwnSocket), methods);
    if (!server) return server.error();
    ready();
    return stay_registered(settings, watched);
}

}  // namespace pinmem::kubernetes
