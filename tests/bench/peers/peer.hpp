// What the peers' programs share. Each is a process of its own, in a private mount namespace, so
// that its libraries, mounts, files and sockets meet nothing else on the machine.
//
//     pinmem-peer-NAME SCRATCH_FOLDER full|quick CPUS BYTES...
#pragma once

#include <string>

#include "tests/bench/setup.hpp"

namespace pinmem::bench {

// Each peer defines this. It throws if it fails.
void race_peer(const Setup& setup, const std::string& scratch);

void mount_privately(const char* type, const std::string& folder, const char* options);

// Makes a peer's memory resident in this process, in the fastest way there is.
Status populate(Memory memory);

// Races one contender at one size, and prints a "timing" line for Results::add_output.
void race_and_report(Contender& contender, uint64_t bytes, const Setup& setup);

}  // namespace pinmem::bench
