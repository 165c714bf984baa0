#include "daemon/admin/bus/objects.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "daemon/admin/bus/link.hpp"
#include "protocol/bus_names.hpp"

namespace pinmem::bus {
namespace {

using admin::value_of;
using admin::View;

const char* signature_of(const admin::Value& value) {
    return std::array{"b", "i", "u", "t", "s", "ai", "at"}.at(value.index());
}

int append(sd_bus_message* message, const admin::Value& value) {
    const char* const signature = signature_of(value);
    return std::visit(
        [&]<typename T>(const T& content) {
            if constexpr (std::is_same_v<T, std::string>) {
                // One string that sd-bus refused would fail a whole listing.
                return sd_bus_message_append(message, "s", printable(content).c_str());
            } else if constexpr (std::is_scalar_v<T>) {
                return sd_bus_message_append(message, signature, content);
            } else {
                return sd_bus_message_append_array(message, signature[1], content.data(),
                                                   content.size() * sizeof(content[0]));
            }
        },
        value);
}

// a{sv}
int append(sd_bus_message* message, const View& view) {
    int code = sd_bus_message_open_container(message, 'a', "{sv}");
    for (const auto& [name, value] : view) {
        if (code >= 0) code = sd_bus_message_open_container(message, 'e', "sv");
        if (code >= 0) code = sd_bus_message_append_basic(message, 's', name);
        if (code >= 0) code = sd_bus_message_open_container(message, 'v', signature_of(value));
        if (code >= 0) code = append(message, value);
        if (code >= 0) code = sd_bus_message_close_container(message);
        if (code >= 0) code = sd_bus_message_close_container(message);
    }
    return code < 0 ? code : sd_bus_message_close_container(message);
}

// The properties change with every grant, so they are marked as sending no PropertiesChanged.
std::vector<sd_bus_vtable> property_table(const View& view, sd_bus_property_get_t get) {
    std::vector<sd_bus_vtable> table = {SD_BUS_VTABLE_START(0)};
    for (const auto& [name, value] : view) {
        table.push_back(SD_BUS_PROPERTY(name, signature_of(value), get, 0, 0));
    }
    table.push_back(SD_BUS_VTABLE_END);
    return table;
}

// Letters and digits stay, and any other byte becomes _xx. Unlike in sd_bus_path_encode, a leading
// digit stays too.
std::string escape_label(std::string_view label) {
    std::string out;
    for (const char letter : label) {
        const auto byte = static_cast<uint8_t>(letter);
        out += std::isalnum(byte) != 0 ? std::string(1, letter) : fmt::format("_{:02x}", byte);
    }
    return out.empty() ? "_" : out;
}

std::string pool_label(const View& pool) {
    std::string name = std::get<std::string>(value_of(pool, "Name"));
    std::ranges::replace(name, '-', '_');
    return name;
}

// A cgroup keeps its levels, so that `busctl tree` draws the hierarchy.
std::string account_label(const View& account) {
    std::string path = std::get<std::string>(value_of(account, "Kind"));
    std::string_view rest = std::get<std::string>(value_of(account, "Name"));
    if (path != "cgroup") return concat(path, "/", escape_label(rest));
    do {
        if (rest.starts_with('/')) rest.remove_prefix(1);
        const std::string_view level = rest.substr(0, rest.find('/'));
        path += concat("/", escape_label(level));
        rest.remove_prefix(level.size());
    } while (!rest.empty());
    return path;
}

std::string client_label(const View& client) {
    return concat(std::get<uint32_t>(value_of(client, "Pid")));
}

// A list in the form that sd-bus frees.
int to_strv(const std::vector<const char*>& paths, char*** out) {
    // NOLINTNEXTLINE(*-no-malloc)
    auto** list = static_cast<char**>(std::calloc(paths.size() + 1, sizeof(char*)));
    if (list == nullptr) return -ENOMEM;
    size_t count = 0;
    for (const char* path : paths) {
        list[count] = ::strdup(path);
        if (list[count] != nullptr) ++count;
    }
    *out = list;
    return 0;
}

}  // namespace

Objects::Objects(admin::Views views)
    : views_(std::move(views)),
      branches_{{concat(kPath, "/pool"), kPoolInterface, views_.pools, pool_label},
                {concat(kPath, "/account"), kAccountInterface, views_.accounts, account_label},
                {concat(kPath, "/client"), kClientInterface, views_.clients, client_label}} {
    const auto get = [](sd_bus*, const char*, const char*, const char* name, sd_bus_message* reply,
                        void* view, sd_bus_error*) {
        return append(reply, value_of(*static_cast<const View*>(view), name));
    };
    const auto get_summary = [](sd_bus*, const char*, const char*, const char* name,
                                sd_bus_message* reply, void* user, sd_bus_error*) {
        auto& self = *static_cast<Objects*>(user);
        if (!self.summary_) self.summary_ = self.views_.summary();
        return append(reply, value_of(*self.summary_, name));
    };
    for (Branch& branch : branches_) branch.properties = property_table(branch.listing.blank, get);
    summary_properties_ = property_table(views_.summary(), get_summary);
}

std::map<std::string, View, std::less<>>& Objects::Branch::objects() {
    if (snapshot) return *snapshot;
    snapshot.emplace();
    for (admin::Entry& entry : listing.entries()) {
        std::string path = concat(folder, "/", label(entry.view));
        // A pid can be used again while its first owner's slices live on.
        if (snapshot->contains(path)) path += concat("__", entry.id);
        snapshot->emplace(std::move(path), std::move(entry.view));
    }
    return *snapshot;
}

template <admin::Listing admin::Views::*kListing>
int Objects::list(sd_bus_message* call, void* self, sd_bus_error* /*error*/) {
    sd_bus_message* reply = nullptr;
    int code = sd_bus_message_new_method_return(call, &reply);
    const Message owner(reply);
    if (code >= 0) code = sd_bus_message_open_container(reply, 'a', "a{sv}");
    for (const admin::Entry& entry : (static_cast<Objects*>(self)->views_.*kListing).entries()) {
        if (code >= 0) code = append(reply, entry.view);
    }
    if (code >= 0) code = sd_bus_message_close_container(reply);
    return code < 0 ? code : sd_bus_send(nullptr, reply, nullptr);
}

void Objects::drop_snapshot() {
    introspector_.clear();
    summary_.reset();
    for (Branch& branch : branches_) branch.snapshot.reset();
}

// Every message starts a new snapshot, but for a run of Introspect calls from one caller. Those
// show no values, and `busctl tree` makes one for each object, which would take quadratic time.
int Objects::on_message(sd_bus_message* message, void* user, sd_bus_error* /*error*/) {
    auto& self = *static_cast<Objects*>(user);
    const char* const sender = sd_bus_message_get_sender(message);
    const Clock::time_point now = Clock::now();
    if (sender == nullptr || sd_bus_message_is_method_call(message, nullptr, "Introspect") <= 0) {
        self.drop_snapshot();
    } else if (self.introspector_ != sender || now - self.taken_ > std::chrono::seconds(1)) {
        self.drop_snapshot();
        self.introspector_ = sender;
        self.taken_ = now;
    }
    return 0;
}

int Objects::attach(sd_bus* bus) {
    using admin::Views;
    constexpr uint64_t kAnybody = SD_BUS_VTABLE_UNPRIVILEGED;
    const auto get_config = [](sd_bus_message* call, void* self, sd_bus_error*) {
        return sd_bus_reply_method_return(call, "s",
                                          static_cast<Objects*>(self)->views_.config().c_str());
    };
    static const auto kMethods = std::to_array<sd_bus_vtable>({
        SD_BUS_VTABLE_START(0),
        SD_BUS_METHOD_WITH_NAMES("ListPools", "", "", "aa{sv}", "pools\0", list<&Views::pools>,
                                 kAnybody),
        SD_BUS_METHOD_WITH_NAMES("ListQuotas", "", "", "aa{sv}", "accounts\0",
                                 list<&Views::accounts>, kAnybody),
        SD_BUS_METHOD_WITH_NAMES("ListClients", "", "", "aa{sv}", "clients\0",
                                 list<&Views::clients>, kAnybody),
        SD_BUS_METHOD_WITH_NAMES("ListSlices", "", "", "aa{sv}", "slices\0", list<&Views::slices>,
                                 kAnybody),
        SD_BUS_METHOD_WITH_NAMES("ListGuarantees", "", "", "aa{sv}", "guarantees\0",
                                 list<&Views::guarantees>, kAnybody),
        SD_BUS_METHOD_WITH_NAMES("ListTenants", "", "", "aa{sv}", "tenants\0",
                                 list<&Views::tenants>, kAnybody),
        SD_BUS_METHOD_WITH_NAMES("GetConfig", "", "", "s", "toml\0", get_config, kAnybody),
        SD_BUS_VTABLE_END,
    });
    const auto find = [](sd_bus*, const char* path, const char*, void* branch, void** view,
                         sd_bus_error*) {
        auto& all = static_cast<Branch*>(branch)->objects();
        const auto found = all.find(std::string_view(path));
        if (found == all.end()) return 0;
        *view = &found->second;
        return 1;
    };
    const auto enumerate = [](sd_bus*, const char* parent, void* branch, char*** out,
                              sd_bus_error*) {
        const auto& all = static_cast<Branch*>(branch)->objects();
        std::vector<const char*> paths;
        for (auto at = all.lower_bound(parent); at != all.end() && at->first.starts_with(parent);
             ++at) {
            paths.push_back(at->first.c_str());
        }
        return to_strv(paths, out);
    };

    int code = sd_bus_add_filter(bus, nullptr, on_message, this);
    if (code >= 0) code = sd_bus_add_object_manager(bus, nullptr, kPath);
    for (const auto* table : {kMethods.data(), std::as_const(summary_properties_).data()}) {
        if (code < 0) break;
        code = sd_bus_add_object_vtable(bus, nullptr, kPath, kManagerInterface, table, this);
    }
    for (Branch& branch : branches_) {
        if (code < 0) break;
        const char* const folder = branch.folder.c_str();
        code = sd_bus_add_fallback_vtable(bus, nullptr, folder, branch.interface,
                                          branch.properties.data(), find, &branch);
        if (code >= 0) code = sd_bus_add_node_enumerator(bus, nullptr, folder, enumerate, &branch);
    }
    return code;
}

Objects::Directory Objects::directory() {
    drop_snapshot();
    Directory directory;
    for (Branch& branch : branches_) {
        for (const auto& [path, view] : branch.objects()) directory[path] = branch.interface;
    }
    return directory;
}

}  // namespace pinmem::bus
