// Which boot this is. What the daemon stores is void after a reboot, even outside /run.
#pragma once

#include <string>

#include "common/files.hpp"

namespace pinmem {

// One word.
inline const std::string& boot_id() {
    static const std::string id = [] {
        const auto text = read_file("/proc/sys/kernel/random/boot_id");
        return text && !text->empty() ? text->substr(0, text->find('\n')) : "unknown";
    }();
    return id;
}

}  // namespace pinmem
