// pinmem-device-plugin: offers pinmemd's pools to the kubelet, and gives each container a tenant.
#include <fcntl.h>
#include <sys/file.h>
#include <systemd/sd-daemon.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <thread>

#include "common/fd.hpp"
#include "tools/kubernetes/kubelet.hpp"
#include "tools/kubernetes/report.hpp"

namespace pinmem::kubernetes {
namespace {

// The runtime would mount an empty directory in place of a missing file.
Status check_preload(const std::string& path) {
    std::error_code unused;
    if (path.starts_with('/') && std::filesystem::is_regular_file(path, unused)) return {};
    return fail(ENOENT, quote(path),
                " is not the absolute path of a file (install libpinmem, or name the library with "
                "--preload-library)");
}

// There is nothing to tidy up, so a signal may simply end it.
Error run_plugin(const Settings& settings) {
    const Fd lock(::open(settings.state.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!lock) return system_error(errno, "cannot open ", settings.state);
    if (::flock(lock.get(), LOCK_EX | LOCK_NB) < 0)
        return fail(EBUSY, "another pinmem-device-plugin uses ", settings.state);

    Plugin plugin(settings, [&] { return list_containers(settings.pod_resources); });
    if (const Status restored = plugin.restore(); !restored) return restored.error();
    const std::jthread follower([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            std::this_thread::sleep_for(settings.interval);
            plugin.follow();
        }
    });
    return serve_kubelet(settings, plugin, [] { sd_notify(0, "READY=1"); });
}

}  // namespace
}  // namespace pinmem::kubernetes

int main(int argc, char** argv) {
    using namespace pinmem::kubernetes;
    Settings settings;
    bool preload = false;
    std::string library = PINMEM_PRELOAD_LIBRARY;
    unsigned interval = settings.interval.count();

    CLI::App app("Offers pinmemd's pools to Kubernetes as pinmem.org/memory-gib.",
                 "pinmem-device-plugin");
    app.set_version_flag("--version", "pinmem-device-plugin " PINMEM_VERSION);
    app.add_flag("--host-names", settings.host_names,
                 "Let pods read those of the host's names that everybody may read");
    auto* preloading = app.add_flag("--preload", preload,
                                    "Mount the preload library in containers, and set LD_PRELOAD");
    const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
        return app.add_option(name, value, help)->type_name(type)->capture_default_str();
    };
    add("--preload-library", library, "FILE", "That library")->needs(preloading);
    add("--device-plugins", settings.device_plugins, "DIR", "Where the kubelet looks for plugins");
    add("--pod-resources", settings.pod_resources, "SOCKET", "Where it lists its pods");
    add("--pod-logs", settings.pod_logs, "DIR", "Where it keeps their logs");
    add("--state", settings.state, "DIR", "Where to store the allocations");
    add("--interval", interval, "MS", "How often to ask pinmemd and the kubelet")
        ->check(CLI::Range(10, 60'000));
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : 2;
    }
    settings.interval = std::chrono::milliseconds(interval);
    if (preload) settings.preload = library;

    const pinmem::Status usable = preload ? check_preload(library) : pinmem::Status{};
    say(usable ? run_plugin(settings).message : usable.error().message);
    return 1;
}
