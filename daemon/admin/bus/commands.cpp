#include "daemon/admin/bus/commands.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "daemon/base/log.hpp"
#include "protocol/bus_names.hpp"

namespace pinmem::bus {
namespace {

// sd-bus has checked the signature, so reading cannot fail.
std::string next_text(sd_bus_message* call) {
    const char* text = "";
    sd_bus_message_read_basic(call, 's', static_cast<void*>(&text));
    return text;
}

bool next_flag(sd_bus_message* call) {
    int flag = 0;
    sd_bus_message_read_basic(call, 'b', &flag);
    return flag != 0;
}

// The last argument is a number of bytes, an amount as text, or absent to undo the setting.
std::optional<std::string> next_amount(sd_bus_message* call) {
    char type = 0;
    if (sd_bus_message_peek_type(call, &type, nullptr) <= 0) return std::nullopt;
    if (type == 's') return next_text(call);
    uint64_t bytes = 0;
    sd_bus_message_read_basic(call, 't', &bytes);
    return std::to_string(bytes);
}

Done plain(const Reply& done) {
    return [done](const Status& status) { done(status ? Result(Answer{}) : status.error()); };
}

void set_quota(Targets to, sd_bus_message* call, const Reply& done) {
    const std::string kind = next_text(call);
    const std::string name = next_text(call);
    to.accounts.set_quota(kind, name, next_amount(call), plain(done));
}

template <typename T>
Result<Answer> answer(const Result<T>& result) {
    return result ? Result(Answer(*result)) : result.error();
}

void set_guarantee(Targets to, sd_bus_message* call, const Reply& done) {
    const std::string kind = next_text(call);
    const std::string name = next_text(call);
    to.accounts.set_guarantee(kind, name, next_amount(call), plain(done));
}

void add_tenant(Targets to, sd_bus_message* call, const Reply& done) {
    const std::string name = next_text(call);
    const std::string quota = next_text(call);
    const std::string guarantee = next_text(call);
    done(answer(to.accounts.add_tenant({name, next_flag(call)}, quota, guarantee)));
}

void set_tenant_pod(Targets to, sd_bus_message* call, const Reply& done) {
    const std::string name = next_text(call);
    plain(done)(to.accounts.set_pod(name, next_text(call)));
}

void remove_tenant(Targets to, sd_bus_message* call, const Reply& done) {
    to.accounts.remove_tenant(next_text(call), plain(done));
}

void set_pool_size(Targets to, sd_bus_message* call, const Reply& done) {
    const std::string pool = next_text(call);
    to.pools.set_pool_size(pool, next_amount(call), plain(done));
}

void set_cuda(Targets to, sd_bus_message* call, const Reply& done) {
    to.pools.set_cuda(next_flag(call), plain(done));
}

template <bool kSpareShared>
void revoke_slices(Targets to, sd_bus_message* call, const Reply& done) {
    const std::string kind = fold(next_text(call));
    to.accounts.revoke(kind, next_text(call), kSpareShared,
                       [done](const auto& revoked) { done(answer(revoked)); });
}

void reload(Targets to, sd_bus_message* /*call*/, const Reply& done) {
    to.pools.reload(plain(done));
}

const char* error_name(int code) {
    switch (code) {
        case EACCES:
            return SD_BUS_ERROR_ACCESS_DENIED;
        case EINVAL:
            return SD_BUS_ERROR_INVALID_ARGS;
        case ENOENT:
        case ENODEV:
        case ESRCH:
            return kErrorNotFound;
        case ENOMEM:
        case ENOSPC:
            return kErrorNoRoom;
        default:
            return SD_BUS_ERROR_FAILED;
    }
}

}  // namespace

struct Commands::Call {
    Commands& owner;
    Run run;
    Message message;
    Slot question;
};

template <Commands::Run kRun>
int Commands::on_call(sd_bus_message* message, void* self, sd_bus_error* /*error*/) {
    auto& commands = *static_cast<Commands*>(self);
    const auto call =
        std::make_shared<Call>(Call{commands, kRun, Message(sd_bus_message_ref(message)), {}});
    call->question = commands.link_.ask("GetConnectionUnixUser", sd_bus_message_get_sender(message),
                                        on_caller, call.get());
    if (!call->question) return -EIO;
    commands.calls_[call.get()] = call;
    return 1;
}

int Commands::on_caller(sd_bus_message* reply, void* user, sd_bus_error* /*error*/) {
    const auto* const key = static_cast<const Call*>(user);
    const std::shared_ptr<Call> call = key->owner.calls_.at(key);
    const char* const member = sd_bus_message_get_member(call->message.get());
    uint32_t uid = 0;
    if (sd_bus_message_is_method_error(reply, nullptr) != 0 ||
        sd_bus_message_read(reply, "u", &uid) <= 0) {
        // Such a caller has usually left, as plain dbus-send does, and will not see the error.
        if (!std::exchange(call->owner.warned_of_unknown_caller_, true)) {
            log::warning(
                "ignored {}: its caller left before the bus could name its user "
                "(wait for the reply, as `dbus-send --print-reply` does)",
                member);
        }
        call->owner.finish(*call, fail(EIO, "the bus did not say who called ", member));
    } else if (uid != 0 && uid != ::geteuid()) {
        call->owner.finish(*call, fail(EACCES, "only root may call ", member));
    } else {
        log::debug("uid {} called {}", uid, member);
        call->run(call->owner.targets_, call->message.get(),
                  [weak = std::weak_ptr(call)](const Result<Answer>& result) {
                      if (const auto alive = weak.lock()) alive->owner.finish(*alive, result);
                  });
    }
    return 1;
}

void Commands::finish(Call& call, const Result<Answer>& result) {
    sd_bus_message* const message = call.message.get();
    if (!result) {
        sd_bus_reply_method_errorf(message, error_name(result.error().code), "%s",
                                   printable(result.error().message).c_str());
    } else if (const auto* revoked = std::get_if<admin::Revoked>(&*result)) {
        sd_bus_reply_method_return(message, "tt", revoked->slices, revoked->bytes);
    } else if (const auto* path = std::get_if<std::string>(&*result)) {
        sd_bus_reply_method_return(message, "s", printable(*path).c_str());
    } else {
        sd_bus_reply_method_return(message, "");
    }
    calls_.erase(&call);
    link_.rearm();
}

int Commands::attach(sd_bus* bus) {
    // Without this flag sd-bus would check the caller itself, with a blocking call.
    constexpr uint64_t kOwnCheck = SD_BUS_VTABLE_UNPRIVILEGED;
    static const auto kMethods = std::to_array<sd_bus_vtable>({
        SD_BUS_VTABLE_START(0),
        SD_BUS_METHOD_WITH_NAMES("SetQuota", "sst", "kind\0name\0bytes\0", "", "",
                                 on_call<set_quota>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("SetQuotaText", "sss", "kind\0name\0amount\0", "", "",
                                 on_call<set_quota>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("UnsetQuota", "ss", "kind\0name\0", "", "", on_call<set_quota>,
                                 kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("SetGuarantee", "sst", "kind\0name\0bytes\0", "", "",
                                 on_call<set_guarantee>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("SetGuaranteeText", "sss", "kind\0name\0amount\0", "", "",
                                 on_call<set_guarantee>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("UnsetGuarantee", "ss", "kind\0name\0", "", "",
                                 on_call<set_guarantee>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("AddTenant", "sssb", "name\0quota\0guarantee\0host_names\0", "s",
                                 "socket\0", on_call<add_tenant>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("SetTenantPod", "ss", "name\0pod\0", "", "",
                                 on_call<set_tenant_pod>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("RemoveTenant", "s", "name\0", "", "", on_call<remove_tenant>,
                                 kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("SetPoolSize", "st", "pool\0bytes\0", "", "",
                                 on_call<set_pool_size>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("SetPoolSizeText", "ss", "pool\0amount\0", "", "",
                                 on_call<set_pool_size>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("ResetPoolSize", "s", "pool\0", "", "", on_call<set_pool_size>,
                                 kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("SetCuda", "b", "enabled\0", "", "", on_call<set_cuda>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("Revoke", "ss", "kind\0name\0", "tt", "slices\0bytes\0",
                                 on_call<revoke_slices<false>>, kOwnCheck),
        SD_BUS_METHOD_WITH_NAMES("RevokeUnshared", "ss", "kind\0name\0", "tt", "slices\0bytes\0",
                                 on_call<revoke_slices<true>>, kOwnCheck),
        SD_BUS_METHOD("Reload", "", "", on_call<reload>, kOwnCheck),
        SD_BUS_VTABLE_END,
    });
    return sd_bus_add_object_vtable(bus, nullptr, kPath, kManagerInterface, kMethods.data(), this);
}

}  // namespace pinmem::bus
