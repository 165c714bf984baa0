// A private dbus-daemon of the system type, and calls to pinmemd over it.
//
// Each call makes its own connection, so it also works in a child that runs as another user.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "tests/support/process.hpp"

struct sd_bus;

namespace pinmem::test {

inline constexpr const char* kBusName = "org.pinmem.Pinmem1";
inline constexpr const char* kManagerPath = "/org/pinmem/Pinmem1";
inline constexpr const char* kManagerInterface = "org.pinmem.Pinmem1.Manager";

// Any D-Bus value. A variant stands for its content.
struct BusValue {
    uint64_t number = 0;            // integers and booleans
    std::string text;               // strings and object paths
    std::vector<BusValue> items;    // arrays, structs, and a reply's arguments
    std::vector<std::string> keys;  // dictionaries: one for each item

    // Both throw if there is no such entry.
    const BusValue& operator[](std::string_view key) const;
    const BusValue& at(size_t index) const { return items.at(index); }
};

// Of type "s", "t" or "b".
using BusArgument = std::variant<std::string, uint64_t, bool>;
using BusConnection = std::unique_ptr<sd_bus, sd_bus* (*)(sd_bus*)>;

class Bus {
public:
    // The shipped policy lets only root and the service's user own the name.
    enum class Policy : uint8_t { kShipped, kPermissive };

    // Starts it.
    explicit Bus(Policy policy = Policy::kPermissive);

    // It keeps its address across a stop and a start.
    void start();
    void stop() { process_.reset(); }
    std::string address() const { return "unix:path=" + dir_ / "bus"; }
    BusConnection connect() const;

    // Until pinmemd owns its name.
    void wait_for_service() const;

    // Returns the reply's arguments. An error's message is "ERROR.NAME: text".
    Result<BusValue> call(const std::string& method, const std::vector<BusArgument>& arguments = {},
                          const std::string& path = kManagerPath,
                          const std::string& interface = kManagerInterface) const;
    BusValue property(const std::string& name, const std::string& path = kManagerPath,
                      const std::string& interface = kManagerInterface) const;
    // The dictionaries that a method such as ListPools returns.
    std::vector<BusValue> list(const std::string& method) const;

private:
    TempDir dir_;
    std::unique_ptr<Program> process_;
};

}  // namespace pinmem::test
