#include "tests/integration/clients.hpp"

#include <dirent.h>
#include <liburing.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/files.hpp"

namespace pinmem::test {
namespace {

Status status_of(int result) {
    if (result == 0) return {};
    return Error{-result, pinmem_last_error()};
}

Result<Slice> slice_or_error(int result, pinmem_slice* slice) {
    if (result != 0) return status_of(result).error();
    return Slice(slice);
}

char* must_map(char* at, size_t size, int protection, int flags, int fd) {
    void* address = ::mmap(at, size, protection, flags, fd, 0);
    if (address == MAP_FAILED) must_call(-1, "mmap");
    return static_cast<char*>(address);
}

// The daemon handles a connection's messages in order, so the statistics overtake only a waiter.
template <typename Request>
uint64_t queue(RawClient& client, const Request& request) {
    const uint64_t id = client.send(request);
    const auto stats = client.call<protocol::Stats>(protocol::GetStats{});
    if (!stats) give_up("the request did not wait: ", stats.error().message);
    return id;
}

}  // namespace

void fill(Bytes bytes, char value) {
    std::memset(bytes.data(), value, bytes.size());
}

bool is_all(std::span<const char> bytes, char value) {
    return !bytes.empty() && bytes[0] == value &&
           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

bool is_resident(Bytes bytes) {
    std::string pages(bytes.size() / ::getpagesize(), 0);
    must_call(::mincore(bytes.data(), bytes.size(), reinterpret_cast<uint8_t*>(pages.data())),
              "mincore");
    return is_all(pages, 1);
}

Bytes Slice::bytes() const {
    return {static_cast<char*>(pinmem_slice_data(slice_.get())), pinmem_slice_size(slice_.get())};
}

pinmem_slice_info Slice::info() const {
    pinmem_slice_info info{.struct_size = sizeof(info)};
    must(status_of(pinmem_slice_get_info(slice_.get(), &info)));
    return info;
}

Status Slice::publish(std::string_view metadata) const {
    return status_of(pinmem_publish(slice_.get(), metadata.data(), metadata.size()));
}

void Slice::release() {
    must(status_of(pinmem_release(slice_.release())));
}

Client::Client(const std::string& socket) : client_(nullptr, pinmem_disconnect) {
    const pinmem_connect_options options{.struct_size = sizeof(options),
                                         .socket_path = socket.c_str(),
                                         .reconnect_ms = kPatience.count()};
    pinmem_client* client = nullptr;
    must(status_of(pinmem_connect(&options, &client)));
    client_.reset(client);
}

pinmem_stats Client::stats() const {
    pinmem_stats stats{.struct_size = sizeof(stats)};
    must(status_of(pinmem_get_stats(get(), &stats)));
    return stats;
}

Result<Slice> Client::try_acquire(size_t bytes, pinmem_acquire_options options) const {
    options.struct_size = sizeof(options);
    pinmem_slice* slice = nullptr;
    const int result = pinmem_acquire(get(), bytes, &options, &slice);
    return slice_or_error(result, slice);
}

Slice Client::acquire(size_t bytes, const pinmem_acquire_options& options) const {
    return must(try_acquire(bytes, options));
}

Slice Client::acquire_filled(size_t bytes, char value,
                             const pinmem_acquire_options& options) const {
    Slice slice = acquire(bytes, options);
    fill(slice.bytes(), value);
    return slice;
}

Result<Slice> Client::open(const std::string& name, pinmem_open_options options) const {
    options.struct_size = sizeof(options);
    pinmem_slice* slice = nullptr;
    const int result = pinmem_open(get(), name.c_str(), &options, &slice);
    return slice_or_error(result, slice);
}

Status Client::remove(const std::string& name, pinmem_remove_options options) const {
    options.struct_size = sizeof(options);
    return status_of(pinmem_remove(get(), name.c_str(), &options));
}

std::vector<Name> Client::list() const {
    std::vector<Name> names;
    const auto visit = [](void* user, const pinmem_name_info* info) {
        auto& all = *static_cast<std::vector<Name>*>(user);
        all.push_back({info->name, *info});
        all.back().info.name = nullptr;
        return 0;
    };
    must(status_of(pinmem_list(get(), visit, &names)));
    return names;
}

Mapping::Mapping(int fd, size_t size, int protection, int more_flags)
    : whole_(must_map(nullptr, size, protection, MAP_SHARED | more_flags, fd), size),
      bytes_(whole_) {}

Mapping::Mapping(const RawSlice& slice)
    : Mapping(-1, slice.grant.bytes + slice.grant.alignment, PROT_NONE,
              MAP_ANONYMOUS | MAP_NORESERVE) {
    const auto start = reinterpret_cast<uintptr_t>(whole_.data());
    bytes_ = whole_.subspan(round_up(start, slice.grant.alignment) - start, slice.grant.bytes);
    char* next = bytes_.data();
    for (size_t i = 0; i < slice.fds.size(); ++i) {
        const uint64_t size = slice.grant.extents.at(i).bytes;
        must_map(next, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, slice.fds[i].get());
        next += size;
    }
}

void Mapping::unmap() {
    if (!whole_.empty()) ::munmap(whole_.data(), whole_.size());
    whole_ = bytes_ = {};
}

Pin::Pin(Bytes bytes) : ring_(std::make_unique<io_uring>()), bytes_(bytes) {
    const iovec buffer{bytes.data(), bytes.size()};
    int result = io_uring_queue_init(2, ring_.get(), 0);
    if (result == 0) result = io_uring_register_buffers(ring_.get(), &buffer, 1);
    if (result != 0) give_up(system_error(-result, "cannot pin").message);
}

Pin::~Pin() {
    // Closing the ring alone would unpin at some later time.
    io_uring_unregister_buffers(ring_.get());
    io_uring_queue_exit(ring_.get());
}

std::string Pin::read() const {
    const Fd copy(::memfd_create("copy", MFD_CLOEXEC));
    io_uring_prep_write_fixed(io_uring_get_sqe(ring_.get()), copy.get(), bytes_.data(),
                              bytes_.size(), 0, 0);
    io_uring_submit(ring_.get());
    io_uring_cqe* completion = nullptr;
    if (io_uring_wait_cqe(ring_.get(), &completion) != 0 ||
        completion->res != static_cast<int>(bytes_.size())) {
        give_up("cannot read through the pin");
    }
    io_uring_cqe_seen(ring_.get(), completion);
    return must(read_file(concat("/proc/self/fd/", copy.get())));
}

uint64_t start_waiting(RawClient& client, const protocol::Acquire& request) {
    return queue(client, request);
}

uint64_t start_waiting(RawClient& client, const protocol::Open& request) {
    return queue(client, request);
}

int reason_for_disconnect(RawClient& client) {
    int reason = 0;
    while (const std::optional<RawReply> reply = client.receive()) {
        if (reply->type != protocol::Type::kFailure) continue;
        reason = static_cast<int>(must(reply->as<protocol::Failure>()).code);
    }
    return reason;
}

size_t count_plain_fds(pid_t pid) {
    const std::unique_ptr<DIR, int (*)(DIR*)> folder(
        ::opendir(concat("/proc/", pid, "/fd").c_str()), ::closedir);
    if (!folder) must_call(-1, "opendir");
    size_t count = 0;
    while (const dirent* entry = ::readdir(folder.get())) {
        std::array<char, 16> target{};
        if (::readlinkat(::dirfd(folder.get()), entry->d_name, target.data(), 15) < 0) continue;
        count += contains(target.data(), "/memfd:pinmem:") ? 0 : 1;
    }
    return count;
}

bool raises_sigbus(const char* address) {
    const auto touch = [&] {
        set_limit(RLIMIT_CORE, 0);
        std::signal(SIGBUS, SIG_DFL);  // a sanitizer would report it
        static_cast<void>(*static_cast<const volatile char*>(address));
    };
    return in_child(touch) == 128 + SIGBUS;
}

void use_the_rest(const Daemon& daemon, size_t bytes) {
    Slice rest = Client(daemon).acquire(bytes, {.timeout_ms = kLongWaitMs});
    if (!is_resident(rest.bytes())) give_up("a new slice is not resident");
    if (!is_all(rest.bytes(), 0)) give_up("a new slice is not zero");
    fill(rest.bytes(), '#');
    rest.release();
}

}  // namespace pinmem::test
