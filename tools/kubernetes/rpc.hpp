// gRPC over Unix sockets, with messages as bytes. Its headers are slow to compile, so only rpc.cpp
// sees them.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "common/result.hpp"

namespace pinmem::kubernetes::rpc {

// `method` is "/package.Service/Method". It fails at once if nobody listens.
Result<std::string> call(const std::string& socket, const char* method, const std::string& request,
                         std::chrono::milliseconds timeout);

// The kubelet's side of a stream, for tests. It passes on each reply until `take` returns false.
Status watch(const std::string& socket, const char* method,
             const std::function<bool(const std::string&)>& take);

struct Stream {
    std::function<bool()> is_open;
    std::function<void(const std::string&)> send;
};

// By name. Each call runs on a thread of its own.
struct Methods {
    std::map<std::string, std::function<Result<std::string>(const std::string&)>> unary;
    std::map<std::string, std::function<void(const Stream&)>> streaming;
};

// Serves for as long as it lives.
using Server = std::shared_ptr<void>;
Result<Server> serve(const std::string& socket, Methods methods);

}  // namespace pinmem::kubernetes::rpc
