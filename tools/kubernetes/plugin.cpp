#include "tools/kubernetes/plugin.hpp"

#include <thread>

#include "tools/kubernetes/report.hpp"
#include "tools/kubernetes/tenants.hpp"

namespace pinmem::kubernetes {
namespace {

std::string state_file(const Settings& settings) {
    return settings.state + "/allocations.json";
}

// Tries again while pinmemd is away, within the patience.
template <typename Attempt>
auto patiently(const Settings& settings, Attempt attempt) {
    const Clock::time_point deadline = Clock::now() + settings.patience();
    for (;;) {
        auto result = attempt();
        if (result || result.error().code != ctl::kUnreachable || Clock::now() > deadline)
            return result;
        std::this_thread::sleep_for(settings.interval / 10);
    }
}

}  // namespace

Plugin::Plugin(Settings settings, ListContainers list)
    : settings_(std::move(settings)),
      list_(std::move(list)),
      tenants_(std::make_unique<Tenants>(settings_.host_names, kTimeout)) {}

Plugin::~Plugin() = default;

Status Plugin::restore() {
    {
        const std::lock_guard lock(mutex_);
        if (Status loaded = allocations_.load(state_file(settings_)); !loaded) return loaded;
        // pinmemd joins the bus a moment after it is ready.
        const Status applied = patiently(settings_, [this] { return apply(); });
        if (!applied && applied.code() != ctl::kUnreachable) return applied;
    }
    follow();
    return {};
}

void Plugin::follow() {
    const std::lock_guard lock(mutex_);
    report(kubelet_fault_, ask_kubelet());
    const auto supply = tenants_->supply();
    if (supply) {
        supply_ = *supply;
        answered_ = Clock::now();
    } else if (Clock::now() - answered_ > settings_.patience()) {
        supply_.healthy = false;
    }
    report(daemon_fault_, supply ? apply() : supply.error());
    // An offer makes the kubelet write its checkpoint, without the pods that have gone.
    publish(in_doubt_);
}

Status Plugin::ask_kubelet() {
    all_known_ = in_doubt_ = false;
    const auto listed = list_();
    if (!listed) return listed.error();
    const auto containers = with_checkpoint(
        *listed, settings_.device_plugins + "/kubelet_internal_checkpoint", settings_.pod_logs);
    if (!containers) {
        in_doubt_ = containers.error().code == ENOENT;
        return fail(EIO, "no tenant is removed for now: ", containers.error().message);
    }
    all_known_ = allocations_.follow(*containers, Clock::now(), settings_.interval / 2);
    in_doubt_ = !std::ranges::all_of(*containers, &Container::listed);
    return {};
}

Status Plugin::apply() {
    if (Status saved = allocations_.save(state_file(settings_)); !saved) return saved;
    return tenants_->match(allocations_, all_known_);
}

Result<std::string> Plugin::allocate(const Devices& devices) {
    if (devices.empty()) return fail(EINVAL, "the kubelet asked for no devices");
    return patiently(settings_, [&]() -> Result<std::string> {
        const std::lock_guard lock(mutex_);
        allocations_.allocate(devices);
        if (const Status applied = apply(); !applied) return applied.error();
        const Allocation& allocation = *allocations_.find(devices);
        if (allocation.directory.empty()) return Error{EIO, allocation.fault};
        return allocation.directory;
    });
}

Status Plugin::start(const Devices& devices) {
    return patiently(settings_, [&]() -> Status {
        const std::lock_guard lock(mutex_);
        // So that its first slice already has its pod's name.
        report(kubelet_fault_, ask_kubelet());
        Allocation* const allocation = allocations_.find(devices);
        if (allocation == nullptr) {
            return fail(ENOENT, state_file(settings_),
                        " has no tenant for this container (replace the pod)");
        }
        allocations_.start(*allocation);
        if (Status applied = apply(); !applied) return applied;
        const std::string& fault = allocations_.find(devices)->fault;
        return fault.empty() ? Status{} : Error{EIO, fault};
    });
}

void Plugin::publish(bool even_if_same) {
    Offer offer = make_offer(supply_, allocations_.held());
    const std::lock_guard lock(offer_mutex_);
    if (offer != offer_) {
        say("offering ", offer.size(), " GiB",
            supply_.healthy ? "" : ", of which what is free is unhealthy");
    } else if (!even_if_same) {
        return;
    }
    offer_ = std::move(offer);
    ++offer_version_;
    offer_changed_.notify_all();
}

std::optional<Offer> Plugin::await_offer(uint64_t& version) {
    std::unique_lock lock(offer_mutex_);
    if (!offer_changed_.wait_for(lock, settings_.interval,
                                 [&] { return offer_version_ != version; })) {
        return std::nullopt;
    }
    version = offer_version_;
    return offer_;
}

}  // namespace pinmem::kubernetes
