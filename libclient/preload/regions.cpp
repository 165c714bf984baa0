#include "libclient/preload/regions.hpp"

#include <sys/sysmacros.h>

#include <algorithm>
#include <string_view>

#include "common/files.hpp"

namespace pinmem::preload {
namespace {

// Takes from `text` what comes before `separator`, and that too.
std::string_view next_field(std::string_view& text, char separator) {
    const std::string_view field = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(field.size() + 1, text.size()));
    return field;
}

uint64_t next_number(std::string_view& text, char separator, int base = 16) {
    return parse_number<uint64_t>(next_field(text, separator), base).value_or(0);
}

// `line` is what follows the addresses: "rw-s 00000000 00:01 1042    /memfd:name (deleted)". The
// region starts `skipped` bytes into that mapping.
void describe(Region& region, std::string_view line, uint64_t skipped) {
    const std::string_view mode = next_field(line, ' ');
    const uint64_t offset = next_number(line, ' ');
    const uint64_t major = next_number(line, ':');
    const uint64_t minor = next_number(line, ' ');
    const uint64_t inode = next_number(line, ' ', 10);
    const std::string_view path = line.substr(std::min(line.find('/'), line.size()));

    region.is_slice = path.starts_with("/memfd:pinmem:");
    // Shared anonymous memory shows as the second.
    region.is_writable_anonymous =
        mode.starts_with("rw") && (path.empty() || path == "/dev/zero (deleted)");
    if (mode.ends_with('s')) {
        region.file = {.device = makedev(major, minor), .inode = inode, .offset = offset + skipped};
    }
}

// One mapping shows as several once parts of it have had different advice.
bool continues(const Region& last, const Region& next) {
    return last.is_slice == next.is_slice &&
           last.is_writable_anonymous == next.is_writable_anonymous &&
           last.file.inode == next.file.inode &&
           (last.file.inode == 0 || (last.file.device == next.file.device &&
                                     last.file.offset + last.bytes == next.file.offset));
}

}  // namespace

std::vector<Region> regions_of(const void* base, size_t bytes) {
    std::vector<Region> regions;
    auto next = reinterpret_cast<uintptr_t>(base);
    const uintptr_t end = next + std::min(bytes, UINTPTR_MAX - next);
    const auto append = [&](const Region& region) {
        if (regions.empty() || !continues(regions.back(), region)) {
            regions.push_back(region);
        } else {
            regions.back().bytes += region.bytes;
        }
        next += region.bytes;
    };

    const auto maps = read_file("/proc/self/maps");
    for (std::string_view rest = maps ? *maps : std::string_view(); !rest.empty() && next < end;) {
        std::string_view line = next_field(rest, '\n');
        const uintptr_t from = next_number(line, '-');
        const uintptr_t to = std::min<uintptr_t>(next_number(line, ' '), end);
        if (to <= next || from >= end) continue;
        if (from > next) append({next, from - next});
        Region region{next, to - next};
        describe(region, line, next - from);
        append(region);
    }
    if (next < end) append({next, end - next});
    return regions;
}

}  // namespace pinmem::preload
