#include "tools/pinmemctl/manager.hpp"

#include <systemd/sd-bus.h>

#include <algorithm>
#include <cerrno>

#include "protocol/bus_names.hpp"

namespace pinmem::ctl {
namespace {

using Clock = std::chrono::steady_clock;
using Message = std::unique_ptr<sd_bus_message, decltype(&sd_bus_message_unref)>;

uint64_t microseconds(Clock::duration time) {
    // To sd-bus, 0 means its own default.
    return std::max<int64_t>(std::chrono::ceil<std::chrono::microseconds>(time).count(), 1);
}

// "AgeMSec" gives "age_msec".
std::string snake_case(std::string_view name) {
    const auto upper = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
    std::string out;
    for (size_t i = 0; i < name.size(); ++i) {
        if (i > 0 && upper(name[i]) && !upper(name[i - 1])) out += '_';
        out += upper(name[i]) ? static_cast<char>(name[i] - 'A' + 'a') : name[i];
    }
    return out;
}

template <typename T>
T read_basic(sd_bus_message* message, char type) {
    T value{};
    sd_bus_message_read_basic(message, type, static_cast<void*>(&value));
    return value;
}

Json read_scalar(sd_bus_message* message, char type) {
    switch (type) {
        case 's':
        case 'o':
            return read_basic<const char*>(message, type);
        case 'b':
            return read_basic<int>(message, type) != 0;
        case 'i':
            return read_basic<int32_t>(message, type);
        case 'u':
            return read_basic<uint32_t>(message, type);
        case 't':
            return read_basic<uint64_t>(message, type);
        default:  // a newer daemon's
            sd_bus_message_skip(message, nullptr);
            return {};
    }
}

// Reads to the end of the container that the message is in.
Json read_items(sd_bus_message* message, bool dictionary) {
    Json all = dictionary ? Json::object() : Json::array();
    char type = 0;
    const char* contents = nullptr;
    while (sd_bus_message_peek_type(message, &type, &contents) > 0) {
        if (contents == nullptr) {
            all.push_back(read_scalar(message, type));
            continue;
        }
        const bool holds_entries = type == SD_BUS_TYPE_ARRAY && contents[0] == '{';
        if (sd_bus_message_enter_container(message, type, contents) <= 0) break;
        Json inner = read_items(message, holds_entries);
        sd_bus_message_exit_container(message);
        if (type == SD_BUS_TYPE_DICT_ENTRY) {
            all[snake_case(inner.at(0).get<std::string>())] = std::move(inner.at(1));
        } else if (type == SD_BUS_TYPE_VARIANT) {
            all.push_back(std::move(inner.at(0)));
        } else {
            all.push_back(std::move(inner));
        }
    }
    return all;
}

Error explain(const sd_bus_error& error, const char* method, std::chrono::milliseconds timeout) {
    if (sd_bus_error_has_names(&error, SD_BUS_ERROR_SERVICE_UNKNOWN,
                               SD_BUS_ERROR_NAME_HAS_NO_OWNER) != 0) {
        return fail(kUnreachable,
                    "pinmemd is not on the system bus (start it with `systemctl start pinmemd`; if "
                    "it runs, `journalctl -u pinmemd` says why it cannot join)");
    }
    if (sd_bus_error_has_name(&error, SD_BUS_ERROR_TIMEOUT) != 0) {
        return fail(kUnreachable, "pinmemd did not answer ", method, " within ", timeout.count(),
                    " ms, and may still carry it out (see `pinmemctl status`, or raise --timeout)");
    }
    if (sd_bus_error_has_names(&error, SD_BUS_ERROR_NO_REPLY, SD_BUS_ERROR_DISCONNECTED) != 0) {
        return fail(kUnreachable, "pinmemd or the bus went away during ", method, " (try again)");
    }
    if (sd_bus_error_has_name(&error, SD_BUS_ERROR_UNKNOWN_METHOD) != 0) {
        return fail(ENOSYS, "the running pinmemd is older than pinmemctl, and has no ", method,
                    " (upgrade it, and run `systemctl restart pinmemd`)");
    }
    if (sd_bus_error_has_name(&error, SD_BUS_ERROR_ACCESS_DENIED) != 0) {
        const std::string_view name = method;
        return name.starts_with("Get") || name.starts_with("List")
                   ? fail(EACCES, "the bus refused ", method, " (is ", bus::kName,
                          ".conf installed in /usr/share/dbus-1/system.d?)")
                   : fail(EACCES, "only root may call ", method, " (run it with sudo)");
    }
    return fail(EIO, error.message != nullptr ? error.message : error.name);
}

// The bus hangs up on invalid UTF-8, which an older sd-bus sends unchecked. ASCII is pinmemd's to
// judge, since it takes a size with a tab or a line end.
bool can_be_sent(std::string text) {
    const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
    std::ranges::replace_if(text, is_ascii, ' ');
    return printable(text) == text;
}

Result<Json> first(Result<Json> reply) {
    if (!reply) return reply;
    if (reply->empty()) return fail(EPROTO, "the reply on the bus is empty");
    return reply->front();
}

}  // namespace

Status Manager::connect() {
    if (bus_ && sd_bus_is_ready(bus_.get()) > 0) return {};
    sd_bus* bus = nullptr;
    int code = sd_bus_open_system(&bus);
    bus_.reset(bus, sd_bus_close_unref);
    // A call would wait for the greeting too, but with no regard for our timeout.
    const Clock::time_point deadline = Clock::now() + timeout_;
    while (code >= 0 && sd_bus_is_ready(bus) <= 0) {
        code = Clock::now() < deadline ? sd_bus_process(bus, nullptr) : -ETIMEDOUT;
        if (code == 0) code = sd_bus_wait(bus, microseconds(deadline - Clock::now()));
    }
    if (code >= 0) return {};
    return fail(kUnreachable, "cannot reach the system bus: ", errno_text(-code),
                " (start it with `systemctl start dbus`; in a container, run this on the host)");
}

Result<Json> Manager::send(const Target& target, const char* method,
                           const std::vector<Parameter>& parameters) {
    if (const Status connected = connect(); !connected) return connected.error();
    sd_bus_message* raw = nullptr;
    int code = sd_bus_message_new_method_call(bus_.get(), &raw, target.name, target.path,
                                              target.interface, method);
    const Message request(raw, sd_bus_message_unref);
    if (code < 0) return system_error(-code, "cannot call ", method);
    for (const Parameter& parameter : parameters) {
        const auto* text = std::get_if<std::string>(&parameter);
        if (text != nullptr && !can_be_sent(*text)) {
            return fail(kBadUsage, quote(*text), " is not UTF-8, or has control characters");
        }
        code = text != nullptr ? sd_bus_message_append(raw, "s", text->c_str())
                               : sd_bus_message_append(raw, "b", std::get<bool>(parameter) ? 1 : 0);
        if (code < 0) return system_error(-code, "cannot call ", method);
    }

    sd_bus_error error{};
    if (sd_bus_call(bus_.get(), request.get(), microseconds(timeout_), &error, &raw) < 0) {
        const Error failure = explain(error, method, timeout_);
        sd_bus_error_free(&error);
        return failure;
    }
    const Message reply(raw, sd_bus_message_unref);
    return read_items(reply.get(), false);
}

Result<Json> Manager::call(const char* method, const std::vector<Parameter>& parameters) {
    return send({bus::kName, bus::kPath, bus::kManagerInterface}, method, parameters);
}

Result<Json> Manager::list(const char* method) {
    auto entries = first(call(method));
    const std::string_view name = method;
    if (entries && name != "ListTenants") add_pods(*entries);
    if (entries || (name != "ListGuarantees" && name != "ListTenants")) return entries;
    // An older daemon's bus policy refuses what it does not name, so the error alone cannot tell.
    const auto known = entries.error().code == kUnreachable ? entries : properties();
    return known && !known->contains("guaranteed_bytes") ? Json::array() : entries;
}

void Manager::add_pods(Json& entries) {
    const auto tenant_of = [](const Json& entry) {
        return text_of(entry, text_of(entry, "kind") == "tenant" ? "name" : "tenant");
    };
    if (std::ranges::all_of(entries, &std::string::empty, tenant_of)) return;
    const auto tenants = list("ListTenants");
    if (!tenants) return;
    std::map<std::string, std::string> pods;
    for (const Json& tenant : *tenants) pods[text_of(tenant, "name")] = text_of(tenant, "pod");
    for (Json& entry : entries) {
        if (const std::string& pod = pods[tenant_of(entry)]; !pod.empty()) entry["pod"] = pod;
    }
}

Result<Json> Manager::properties() {
    return first(send({bus::kName, bus::kPath, "org.freedesktop.DBus.Properties"}, "GetAll",
                      {std::string(bus::kManagerInterface)}));
}

Result<Json> Manager::summary(const std::vector<std::string>& lists) {
    auto summary = properties();
    if (!summary) return summary;
    for (const std::string& key : lists) {
        const auto initial = static_cast<char>(key.at(0) - 'a' + 'A');
        auto entries = list(concat("List", initial, key.substr(1)).c_str());
        if (!entries) return entries;
        (*summary)[key] = std::move(*entries);
    }
    return summary;
}

Result<uint64_t> Manager::daemon_pid() {
    const auto pid =
        first(send({"org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus"},
                   "GetConnectionUnixProcessID", {std::string(bus::kName)}));
    if (!pid) return pid.error();
    return pid->get<uint64_t>();
}

}  // namespace pinmem::ctl
