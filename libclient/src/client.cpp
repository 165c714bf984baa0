#include "libclient/src/client.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>

#include "libclient/src/api.hpp"

namespace pinmem::client {
namespace {

Status check(const pinmem_connect_options& options) {
    if (options.fallback > PINMEM_FALLBACK_PAGEABLE) {
        return fail(EINVAL, "fallback ", options.fallback, " is not a PINMEM_FALLBACK_* value");
    }
    if (options.driver > PINMEM_DRIVER_HOOKS) {
        return fail(EINVAL, "driver ", options.driver, " is not a PINMEM_DRIVER_* value");
    }
    const bool has_hooks = options.pin != nullptr;
    if (has_hooks != (options.unpin != nullptr)) {
        return fail(EINVAL, "give both the pin and the unpin hook, or neither");
    }
    if (options.driver != PINMEM_DRIVER_AUTO &&
        has_hooks != (options.driver == PINMEM_DRIVER_HOOKS)) {
        return fail(EINVAL, "the pin and unpin hooks go with PINMEM_DRIVER_HOOKS or _AUTO");
    }
    return check_flags("pinmem_connect", options.flags, 0);
}

Result<std::string> socket_path(const char* given) {
    if (given == nullptr) {
        given = ::secure_getenv("PINMEM_SOCKET");
        if (given == nullptr || *given == '\0') given = protocol::kDefaultSocket;
    }
    std::string path = given;
    if (const auto address = protocol::socket_address(path); !address) return address.error();
    // A reconnect may come after a chdir.
    std::array<char, sizeof(sockaddr_un::sun_path)> directory{};
    if (path.front() != '/' && ::getcwd(directory.data(), directory.size()) != nullptr) {
        std::string absolute = concat(directory.data(), '/', path);
        if (protocol::socket_address(absolute)) return absolute;
    }
    return path;
}

Status connect(const pinmem_connect_options* given, pinmem_client** out) {
    if (out == nullptr) return fail(EINVAL, "pinmem_connect: the place for the client is NULL");
    const auto options = read_options(given);
    if (!options) return options.error();
    if (Status status = check(*options); !status) return status;
    auto path = socket_path(options->socket_path);
    if (!path) return path.error();

    auto client = std::make_unique<pinmem_client>(std::move(*path), *options);
    Request greeting;
    const auto welcome = client->session.exchange(greeting);
    if (!welcome && !(greeting.unanswered && client->fallback != PINMEM_FALLBACK_NONE)) {
        return welcome.error();
    }
    *out = client.release();
    return {};
}

Status get_stats(pinmem_client* client, pinmem_stats* out) {
    if (client == nullptr) return fail(EINVAL, "pinmem_get_stats: the client is NULL");
    Request request;
    auto stats = client->session.ask<protocol::Stats>(protocol::GetStats{}, request);
    if (request.unanswered && client->fallback != PINMEM_FALLBACK_NONE) {
        stats = protocol::Stats{.page_size = system_page_size(), .uid = ::geteuid()};
    }
    if (!stats) return stats.error();
    return write_info(out, {.capacity_bytes = stats->capacity,
                            .ready_bytes = stats->ready,
                            .refilling_bytes = stats->refilling,
                            .leased_bytes = stats->leased,
                            .missing_bytes = stats->missing,
                            .process_bytes = stats->process_used,
                            .process_limit = stats->process_limit,
                            .user_bytes = stats->user_used,
                            .user_limit = stats->user_limit,
                            .headroom_bytes = stats->headroom,
                            .page_size = stats->page_size,
                            .uid = stats->uid});
}

}  // namespace

pinmem_client* retain(pinmem_client* client) noexcept {
    if (client != nullptr) client->references.fetch_add(1, std::memory_order_relaxed);
    return client;
}

}  // namespace pinmem::client

using pinmem::client::guard;

int pinmem_connect(const pinmem_connect_options* options, pinmem_client** client) {
    return guard([&] { return pinmem::client::connect(options, client); });
}

void pinmem_disconnect(pinmem_client* client) {
    if (client != nullptr && client->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
        const pinmem::client::NoCancel no_cancel;
        delete client;
    }
}

int pinmem_get_stats(pinmem_client* client, pinmem_stats* stats) {
    return guard([&] { return pinmem::client::get_stats(client, stats); });
}
