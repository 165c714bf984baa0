#include "tests/support/bus.hpp"

#include <systemd/sd-bus.h>

#include <algorithm>

namespace pinmem::test {
namespace {

using Message = std::unique_ptr<sd_bus_message, decltype(&sd_bus_message_unref)>;

// What the system bus does before any service's policy is read.
constexpr const char* kSystemPolicy = R"(
  <policy context="default">
    <allow user="*"/>
    <deny own="*"/>
    <deny send_type="method_call"/>
    <allow send_destination="org.freedesktop.DBus"/>
    <allow send_type="signal"/>
    <allow send_type="method_return" send_requested_reply="true"/>
    <allow send_type="error" send_requested_reply="true"/>
    <allow receive_type="*"/>
  </policy>
)";

constexpr const char* kAllowEverything = R"(
  <policy context="default"><allow own="*"/><allow send_type="method_call"/></policy>
)";

int checked(int result, const char* what) {
    if (result < 0) give_up(system_error(-result, what).message);
    return result;
}

BusValue read_basic(sd_bus_message* message, char type) {
    if (contains("sog", {&type, 1})) {
        const char* text = nullptr;
        checked(sd_bus_message_read_basic(message, type, static_cast<void*>(&text)), "a string");
        return {.text = text};
    }
    // Narrower types fill the low bytes.
    uint64_t number = 0;
    checked(sd_bus_message_read_basic(message, type, &number), "a number");
    if (type == SD_BUS_TYPE_INT32) number = static_cast<int32_t>(number);
    return {.number = number};
}

// Reads to the end of the current container.
BusValue read_all(sd_bus_message* message) {
    BusValue all;
    char type = 0;
    const char* contents = nullptr;
    while (checked(sd_bus_message_peek_type(message, &type, &contents), "a reply") > 0) {
        if (contents == nullptr) {
            all.items.push_back(read_basic(message, type));
            continue;
        }
        checked(sd_bus_message_enter_container(message, type, contents), "a container");
        BusValue inner = read_all(message);
        checked(sd_bus_message_exit_container(message), "a container");
        if (type == SD_BUS_TYPE_DICT_ENTRY) all.keys.push_back(inner.at(0).text);
        const bool wrapper = type == SD_BUS_TYPE_DICT_ENTRY || type == SD_BUS_TYPE_VARIANT;
        all.items.push_back(std::move(wrapper ? inner.items.back() : inner));
    }
    return all;
}

int append(sd_bus_message* message, const BusArgument& argument) {
    if (const auto* text = std::get_if<std::string>(&argument)) {
        return sd_bus_message_append(message, "s", text->c_str());
    }
    if (const auto* number = std::get_if<uint64_t>(&argument)) {
        return sd_bus_message_append(message, "t", *number);
    }
    return sd_bus_message_append(message, "b", std::get<bool>(argument) ? 1 : 0);
}

}  // namespace

const BusValue& BusValue::operator[](std::string_view key) const {
    const auto found = std::ranges::find(keys, key);
    if (found == keys.end()) give_up("the dictionary has no ", key);
    return items.at(found - keys.begin());
}

Bus::Bus(Policy policy) {
    std::string rules = kAllowEverything;
    if (policy == Policy::kShipped) {
        rules =
            concat("<include>", locate("PINMEM_TEST_BUS_POLICY", "systemd/org.pinmem.Pinmem1.conf"),
                   "</include>");
    }
    put_file(dir_ / "bus.conf",
             concat("<busconfig><type>system</type><auth>EXTERNAL</auth><listen>", address(),
                    "</listen>", kSystemPolicy, rules, "</busconfig>\n"));
    start();
}

void Bus::start() {
    stop();
    process_ = std::make_unique<Program>(
        std::vector<std::string>{"dbus-daemon", "--nofork", "--nopidfile", "--nosyslog",
                                 "--print-address", "--config-file=" + dir_ / "bus.conf"});
    const auto listening = [this] { return contains(process_->out(), "unix:"); };
    if (!wait_until([&] { return listening() || !process_->running(); }) || !listening()) {
        give_up("dbus-daemon did not start: ", process_->err());
    }
}

BusConnection Bus::connect() const {
    sd_bus* raw = nullptr;
    checked(sd_bus_new(&raw), "sd_bus_new");
    BusConnection bus(raw, sd_bus_flush_close_unref);
    checked(sd_bus_set_address(raw, address().c_str()), "sd_bus_set_address");
    checked(sd_bus_set_bus_client(raw, 1), "sd_bus_set_bus_client");
    checked(sd_bus_start(raw), "cannot join the private bus");
    return bus;
}

void Bus::wait_for_service() const {
    const BusConnection bus = connect();
    const auto owned = [&] { return sd_bus_get_name_creds(bus.get(), kBusName, 0, nullptr) >= 0; };
    if (!wait_until(owned)) give_up("nobody took the name ", kBusName);
}

Result<BusValue> Bus::call(const std::string& method, const std::vector<BusArgument>& arguments,
                           const std::string& path, const std::string& interface) const {
    const BusConnection bus = connect();
    sd_bus_message* raw = nullptr;
    checked(sd_bus_message_new_method_call(bus.get(), &raw, kBusName, path.c_str(),
                                           interface.c_str(), method.c_str()),
            "a method call");
    const Message request(raw, sd_bus_message_unref);
    for (const BusArgument& argument : arguments) checked(append(raw, argument), "an argument");

    sd_bus_error error{};
    const auto limit = std::chrono::microseconds(kPatience).count();
    if (const int result = sd_bus_call(bus.get(), request.get(), limit, &error, &raw); result < 0) {
        const Error failure =
            fail(-result, error.name, ": ", error.message == nullptr ? "" : error.message);
        sd_bus_error_free(&error);
        return failure;
    }
    const Message reply(raw, sd_bus_message_unref);
    return read_all(reply.get());
}

BusValue Bus::property(const std::string& name, const std::string& path,
                       const std::string& interface) const {
    return must(call("Get", {interface, name}, path, "org.freedesktop.DBus.Properties")).at(0);
}

std::vector<BusValue> Bus::list(const std::string& method) const {
    return must(call(method)).at(0).items;
}

}  // namespace pinmem::test
