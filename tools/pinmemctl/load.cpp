// pinmemctl load: a file into a persistent named slice.
//
// The slice's metadata says which file it holds, so loading the same file again is cheap and safe
// to put in a start-up script. Nothing is published unless the whole file was read unchanged.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "common/fd.hpp"
#include "common/size.hpp"
#include "tools/pinmemctl/library.hpp"
#include "tools/pinmemctl/table.hpp"

namespace pinmem::ctl {
namespace {

using Clock = std::chrono::steady_clock;
using Type = Argument::Type;

struct Source {
    std::string path;
    Fd file;
    size_t size = 0;
    std::string identity;
};

// The change time is there because `cp -p` and `rsync` can put back an old modification time.
std::string identity_of(const struct stat& status) {
    const auto stamp = [](timespec time) {
        return fmt::format("{}.{:09}", time.tv_sec, time.tv_nsec);
    };
    const Json file = Json::object({{"size", status.st_size},
                                    {"inode", concat(status.st_dev, ":", status.st_ino)},
                                    {"mtime", stamp(status.st_mtim)},
                                    {"ctime", stamp(status.st_ctim)}});
    return Json::object({{"file", file}}).dump();
}

Result<Source> open_source(const std::string& path) {
    // Without O_NONBLOCK, opening a FIFO would hang before it could be refused.
    Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    struct stat status {};
    if (!file || ::fstat(file.get(), &status) < 0) return system_error(errno, "cannot open ", path);
    if (!S_ISREG(status.st_mode)) {
        return fail(EINVAL, path, " is not a regular file (its size must be known in advance)");
    }
    return Source{path, std::move(file), static_cast<size_t>(status.st_size), identity_of(status)};
}

// All zero if the name has just gone.
Result<pinmem_name_info> listing_of(const Client& client, const Slice& slice) {
    const auto names = list_names(client);
    if (!names) return names.error();
    const uint64_t id = info_of(slice).id;
    for (const Name& name : *names) {
        if (name.info.id == id) return name.info;
    }
    return pinmem_name_info{};
}

// EEXIST unless the slice holds the file, in the way that the options given ask for.
Status check_holds(const Client& client, const Slice& slice, const Source& source,
                   const pinmem_acquire_options& wanted) {
    const pinmem_slice_info info = info_of(slice);
    if (std::string_view(static_cast<const char*>(info.metadata), info.metadata_size) !=
        source.identity) {
        return fail(EEXIST, "the slice \"", wanted.name, "\" exists, and does not hold ",
                    source.path, " as it is now (pass --replace, or choose another --name)");
    }
    const auto listed = listing_of(client, slice);
    if (!listed) return listed.error();
    std::string unlike;
    if (wanted.mode != 0 && wanted.mode != listed->mode) {
        unlike = fmt::format("with mode {:o}", listed->mode);
    } else if (wanted.ttl_ms != 0 && listed->ttl_left_ms == 0) {
        unlike = "with no time to live";
    } else if (const bool evictable = (info.flags & PINMEM_SLICE_EVICTABLE) != 0;
               evictable != ((wanted.flags & PINMEM_EVICTABLE) != 0)) {
        unlike = evictable ? "is evictable" : "is not evictable";
    } else if (wanted.placement == PINMEM_PLACE_NODE && info.size > 0 &&
               wanted.target != info.node) {
        unlike = concat("not on node ", wanted.target);
    }
    if (unlike.empty()) return {};
    return fail(EEXIST, "the slice \"", wanted.name, "\" holds ", source.path, ", but ", unlike,
                " (pass --replace to load it again)");
}

// Only the daemon knows the nodes and every quota, so this asks it for what the file adds.
Status try_growth(const Client& client, const Source& source, uint64_t old_bytes,
                  pinmem_acquire_options options) {
    const bool will_wait = std::exchange(options.timeout_ms, 0) != 0;
    const std::string name = concat("pinmemctl-load-", ::getpid());
    options.name = name.c_str();
    const uint64_t growth = excess_over(source.size, old_bytes);
    const auto trial = acquire(client, std::max<uint64_t>(growth, 1), options);
    if (trial) return {};
    if (trial.error().code != EDQUOT && trial.error().code != ENOSPC) return trial.error();
    pinmem_error_info figures{.struct_size = sizeof(figures)};
    pinmem_last_error_info(&figures);
    if (source.size <= figures.limit && (will_wait || growth == 0)) return {};
    return trial.error();
}

// Names cannot be swapped, so the old data goes first. It must not go for nothing.
Status check_room(const Client& client, const Source& source, const Slice& old,
                  const pinmem_acquire_options& options) {
    const auto listed = listing_of(client, old);
    if (!listed) return listed.error();
    pinmem_stats stats{.struct_size = sizeof(stats)};
    if (const int code = pinmem_get_stats(client.get(), &stats); code < 0)
        return library_error(code);
    const bool in_use = listed->holders > 1;  // this process is one
    const auto left = [&](uint64_t limit, uint64_t used) {
        if (options.timeout_ms != 0) return limit;
        return excess_over(limit, excess_over(used, in_use ? 0 : listed->size));
    };
    const uint64_t room =
        std::min(left(stats.capacity_bytes, stats.leased_bytes - stats.evictable_bytes),
                 left(stats.user_limit, stats.user_bytes));
    if (source.size > room) {
        return fail(ENOSPC, source.path, " has ", format_size(source.size),
                    ", and the pools and your quota have room for ", format_size(room),
                    in_use ? " while others hold the old slice, so it stays (end them, or pass "
                             "--wait)"
                           : ", so the old slice stays (see `pinmemctl status` and `pinmemctl "
                             "quota`)");
    }
    const Status grown = try_growth(client, source, listed->size, options);
    if (!grown) return fail(grown.error().code, "the old slice stays: ", grown.error().message);
    return {};
}

// True if the name holds the file already. Otherwise the name is free, or still unpublished.
Result<bool> make_way(const Client& client, const Source& source,
                      const pinmem_acquire_options& wanted, bool replace) {
    const pinmem_open_options options{.struct_size = sizeof(options),
                                      .registration = PINMEM_REGISTER_OFF};
    pinmem_slice* opened = nullptr;
    int code = pinmem_open(client.get(), wanted.name, &options, &opened);
    if (code == -ENOENT || code == -EAGAIN) return false;
    if (code < 0) return library_error(code);
    const Slice old(opened);
    const Status same = check_holds(client, old, source, wanted);
    if (same) return true;
    if (!replace || same.error().code != EEXIST) return same.error();
    if (const Status room = check_room(client, source, old, wanted); !room) return room.error();
    code = pinmem_remove(client.get(), wanted.name, nullptr);
    if (code < 0 && code != -ENOENT) return library_error(code);
    return false;
}

int draw_progress(void* start, uint64_t done, uint64_t total) {
    const std::chrono::duration<double> spent =
        Clock::now() - *static_cast<const Clock::time_point*>(start);
    const double rate = static_cast<double>(done) / std::max(spent.count(), 1e-6);
    const std::string line = fmt::format(
        "\r{} {:3}%  {} of {}  {}/s\033[K", bar({{done, '#'}}, total, 30), done * 100 / total,
        short_size(done), short_size(total), short_size(static_cast<uint64_t>(rate)));
    std::fputs(line.c_str(), stderr);
    return 0;
}

Status read_with_progress(const Slice& slice, const Source& source) {
    const bool visible = source.size > 0 && ::isatty(STDERR_FILENO) != 0;
    Clock::time_point start = Clock::now();
    const pinmem_file_range whole{
        .fd = source.file.get(), .size = source.size, .data = pinmem_slice_data(slice.get())};
    const pinmem_read_options options{.struct_size = sizeof(options),
                                      .progress = visible ? draw_progress : nullptr,
                                      .user = &start};
    const int code = pinmem_read_files(&whole, 1, &options);
    if (visible) std::fputs("\r\033[K", stderr);
    return code < 0 ? library_error(code) : Status();
}

Status fill(const Slice& slice, const Source& source) {
    const int file = source.file.get();
    Status read = read_with_progress(slice, source);
    if (!read && read.error().code != ENODATA) return read;
    struct stat status {};
    char extra = 0;
    if (!read || ::pread(file, &extra, 1, static_cast<off_t>(source.size)) > 0 ||
        ::fstat(file, &status) < 0 || identity_of(status) != source.identity) {
        return fail(ESTALE, source.path, " changed while it was read, or is not the ", source.size,
                    " bytes that it claims, so nothing was loaded (load it once it is complete)");
    }
    const int code = pinmem_publish(slice.get(), source.identity.data(), source.identity.size());
    return code < 0 ? library_error(code) : Status();
}

Result<pinmem_acquire_options> options_for(const Invocation& invocation) {
    const std::string mode = invocation.text("--mode", "600");
    pinmem_acquire_options options{.flags = PINMEM_PERSIST | PINMEM_WAIT_PUBLISHED,
                                   .timeout_ms = static_cast<uint32_t>(std::min<uint64_t>(
                                       invocation.number("--wait"), PINMEM_WAIT_FOREVER)),
                                   .registration = PINMEM_REGISTER_OFF,
                                   .ttl_ms = invocation.number("--ttl")};
    options.mode = parse_number<uint32_t>(mode, 8).value_or(0);
    if ((options.mode & ~0666U) != 0 || (options.mode & 0400U) == 0) {
        return fail(kBadUsage, "--mode: \"", mode,
                    "\" is not read and write bits that let the owner read, such as 600 or 644");
    }
    if (!invocation.has("--mode")) options.mode = 0;  // the default, and any existing mode will do
    if (invocation.has("--evictable")) options.flags |= PINMEM_EVICTABLE;
    if (invocation.has("--node")) {
        options.flags |= PINMEM_STRICT;
        options.placement = PINMEM_PLACE_NODE;
        options.target =
            static_cast<int32_t>(std::min<uint64_t>(invocation.number("--node"), INT32_MAX));
    }
    return options;
}

// False if the name held the file already.
Result<bool> ensure_loaded(const Invocation& invocation, const std::string& name,
                           const Source& source) {
    auto options = options_for(invocation);
    if (!options) return options.error();
    options->name = name.c_str();
    const auto client = connect_client(invocation);
    if (!client) return client.error();
    const auto present = make_way(*client, source, *options, invocation.has("--replace"));
    if (!present) return present.error();
    if (*present) return false;

    const auto slice = acquire(*client, source.size, *options);
    if (!slice && slice.error().code == EAGAIN) {
        return fail(EAGAIN, "another process is still filling the slice \"", name,
                    "\" (pass --wait 10m to wait for it)");
    }
    if (!slice) return slice.error();
    if ((info_of(*slice).flags & PINMEM_SLICE_CREATED) == 0) {
        const Status same = check_holds(*client, *slice, source, *options);
        if (!same) return same.error();
        return false;
    }
    if (const Status filled = fill(*slice, source); !filled) return filled.error();
    return true;
}

Status load(const Invocation& invocation) {
    const std::string path = invocation.text("FILE");
    const std::string name = invocation.text("--name", path.substr(path.rfind('/') + 1));
    const auto source = open_source(path);
    if (!source) return source.error();
    const Clock::time_point start = Clock::now();
    const auto loaded = ensure_loaded(invocation, name, *source);
    if (!loaded) return loaded.error();

    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    const std::string size = format_size(source->size);
    const std::string outcome =
        *loaded ? fmt::format(R"(Loaded {} into "{}" in {:.2f} s.)", size, name, seconds)
                : fmt::format(R"("{}" already holds this file ({}).)", name, size);
    return invocation.report(Json::object({{"name", name},
                                           {"file", path},
                                           {"requested_bytes", source->size},
                                           {"loaded", *loaded},
                                           {"seconds", seconds}}),
                             printable(outcome) + "\n");
}

}  // namespace

Commands load_commands() {
    return {
        {"load",
         "Read a file into a persistent named slice",
         load,
         {{.name = "FILE", .help = "A regular file", .required = true},
          {"--name", "The slice's name (default: the file's)"},
          {"--mode", "Who may open it, as for chmod (default: 600)"},
          {"--evictable", "Let it go when nobody maps it and its memory is needed", Type::kFlag},
          {"--ttl", "Remove it after this long, such as 12h", Type::kDuration},
          {"--node", "Put it on this NUMA node", Type::kNumber},
          {"--wait", "Wait this long for room, or for another load", Type::kDuration},
          {"--replace", "If the name holds something else, remove that first", Type::kFlag}},
         "The slice stays, charged to you, until `pinmemctl rm`. It survives a restart of the\n"
         "service, but a reboot or a stop of the service ends it.\n"
         "If the name already holds this file, unchanged and as the options ask, nothing is\n"
         "done."}};
}

}  // namespace pinmem::ctl
