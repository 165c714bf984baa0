// What an administrator sees. A view is a list of named values, which gives both an object's
// properties on the bus and an entry of a List method. docs/dbus.md describes them. They may be
// added to, and never changed.
#pragma once

#include <variant>

#include "daemon/client/tenants.hpp"

namespace pinmem::admin {

using Value = std::variant<bool, int32_t, uint32_t, uint64_t, std::string, std::vector<int32_t>,
                           std::vector<uint64_t>>;
using View = std::vector<std::pair<const char*, Value>>;

// The view must have it.
const Value& value_of(const View& view, std::string_view name);
View with_bytes(View view, const core::Bytes& bytes);

struct Entry {
    uint64_t id = 0;  // tells apart two of the same name
    View view;
};

struct Listing {
    View blank;  // for the names and types, which the bus declares of objects before there is any
    std::function<std::vector<Entry>()> entries;
};

// Each keeps its arguments, and looks at them whenever it is asked for its entries.
Listing list_pools(const pool::PoolSet& pools, const pool::ExtentTable& extents,
                   const state::SettingsStore& settings, const pool::StockRegistrar& registrar);
Listing list_accounts(const core::Accounts& accounts);
// The processes that are connected, or that slices are charged to.
Listing list_clients(const client::Server& server, const lease::LeaseTable& leases);
Listing list_slices(const lease::LeaseTable& leases, const pool::ExtentTable& extents);
Listing list_guarantees(const core::Accounts& accounts, const core::Pools& pools);
Listing list_tenants(const core::Accounts& accounts, const client::Tenants& tenants);

struct Views {
    std::function<View()> summary;
    std::function<std::string()> config;  // TOML, with the changes made at run time
    Listing pools;
    Listing accounts;
    Listing clients;
    Listing slices;
    Listing guarantees;
    Listing tenants;
};

}  // namespace pinmem::admin
