// The names of the D-Bus interface, for the daemon and its callers. docs/dbus.md describes it.
#pragma once

namespace pinmem::bus {

inline constexpr const char* kName = "org.pinmem.Pinmem1";
inline constexpr const char* kPath = "/org/pinmem/Pinmem1";

inline constexpr const char* kManagerInterface = "org.pinmem.Pinmem1.Manager";
inline constexpr const char* kPoolInterface = "org.pinmem.Pinmem1.Pool";
inline constexpr const char* kAccountInterface = "org.pinmem.Pinmem1.Account";
inline constexpr const char* kClientInterface = "org.pinmem.Pinmem1.Client";

inline constexpr const char* kErrorNotFound = "org.pinmem.Pinmem1.Error.NotFound";
inline constexpr const char* kErrorNoRoom = "org.pinmem.Pinmem1.Error.NoRoom";

}  // namespace pinmem::bus
