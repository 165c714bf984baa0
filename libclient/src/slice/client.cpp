#include "libclient/src/slice/client.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>

#include "libclient/src/slice/mapping.hpp"

namespace pinmem::client {
namespace {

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

}  // namespace

Result<std::unique_ptr<pinmem_client>> connect(const pinmem_connect_options& options) {
    auto path = socket_path(options.socket_path);
    if (!path) return path.error();

    auto client = std::make_unique<pinmem_client>(std::move(*path), options);
    Request greeting;
    const auto welcome = client->session.exchange(greeting);
    if (!welcome && !(greeting.unanswered && client->fallback != PINMEM_FALLBACK_NONE)) {
        return welcome.error();
    }
    return client;
}

Result<pinmem_stats> get_stats(pinmem_client& client) {
    Request request;
    auto stats = client.session.ask<protocol::Stats>(protocol::GetStats{}, request);
    if (request.unanswered && client.fallback != PINMEM_FALLBACK_NONE) {
        stats = protocol::Stats{.page_size = system_page_size(), .uid = ::geteuid()};
    }
    if (!stats) return stats.error();
    return pinmem_stats{.capacity_bytes = stats->capacity,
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
                        .uid = stats->uid,
                        .evictable_bytes = stats->evictable};
}

}  // namespace pinmem::client
