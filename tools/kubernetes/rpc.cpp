// This uses the classes that gRPC's generated stubs use, with a buffer in place of each message.
#include "tools/kubernetes/rpc.hpp"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/impl/codegen/call_op_set.h>  // the next one needs it in gRPC 1.30
#include <grpcpp/impl/codegen/client_unary_call.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include <cerrno>

namespace pinmem::kubernetes::rpc {
namespace {

using Buffer = grpc::ByteBuffer;
using grpc::internal::RpcMethod;

Buffer buffer_of(const std::string& bytes) {
    const grpc::Slice slice(bytes);
    return {&slice, 1};
}

std::string bytes_of(const Buffer& buffer) {
    std::vector<grpc::Slice> slices;
    std::string bytes;
    if (!buffer.Dump(&slices).ok()) return bytes;
    for (const grpc::Slice& slice : slices) bytes.append(slice.begin(), slice.end());
    return bytes;
}

Error call_error(const std::string& socket, const char* method, const grpc::Status& status) {
    return fail(EIO, "cannot call ", method, " at ", socket, ": ", status.error_message());
}

// A channel for each call, since one that has failed waits a second or more before it tries again.
std::shared_ptr<grpc::Channel> channel_to(const std::string& socket) {
    // Or the library would stop and start its threads around each channel.
    [[maybe_unused]] static const bool kStarted = (grpc_init(), true);
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    return grpc::CreateCustomChannel("unix:" + socket, grpc::InsecureChannelCredentials(),
                                     arguments);
}

class Service : public grpc::Service {
public:
    explicit Service(Methods methods) : methods_(std::move(methods)) {
        for (const auto& [name, method] : methods_.unary) {
            add<grpc::internal::RpcMethodHandler>(
                name, RpcMethod::NORMAL_RPC,
                [run = method](Service*, grpc::ServerContext*, const Buffer* in, Buffer* out) {
                    const auto reply = run(bytes_of(*in));
                    if (!reply) return grpc::Status(grpc::UNAVAILABLE, reply.error().message);
                    *out = buffer_of(*reply);
                    return grpc::Status::OK;
                });
        }
        for (const auto& [name, method] : methods_.streaming) {
            add<grpc::internal::ServerStreamingHandler>(
                name, RpcMethod::SERVER_STREAMING,
                [run = method](Service*, grpc::ServerContext* context, const Buffer*,
                               grpc::ServerWriter<Buffer>* out) {
                    run({[context] { return !context->IsCancelled(); },
                         [out](const std::string& bytes) { out->Write(buffer_of(bytes)); }});
                    return grpc::Status::OK;
                });
        }
    }
    ~Service() override {
        if (server_) server_->Shutdown(std::chrono::system_clock::now());
    }

    bool listen(const std::string& socket) {
        server_ = grpc::ServerBuilder()
                      .AddListeningPort("unix:" + socket, grpc::InsecureServerCredentials())
                      .RegisterService(this)
                      .BuildAndStart();
        return server_ != nullptr;
    }

private:
    template <template <typename...> class Handler, typename Function>
    void add(const std::string& name, RpcMethod::RpcType type, Function function) {
        AddMethod(new grpc::internal::RpcServiceMethod(
            name.c_str(), type, new Handler<Service, Buffer, Buffer>(std::move(function), this)));
    }

    Methods methods_;  // gRPC keeps pointers to the names
    std::unique_ptr<grpc::Server> server_;
};

}  // namespace

Result<std::string> call(const std::string& socket, const char* method, const std::string& request,
                         std::chrono::milliseconds timeout) {
    const auto channel = channel_to(socket);
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    Buffer reply;
    const grpc::Status status = grpc::internal::BlockingUnaryCall(
        channel.get(), {method, RpcMethod::NORMAL_RPC}, &context, buffer_of(request), &reply);
    if (!status.ok()) return call_error(socket, method, status);
    return bytes_of(reply);
}

Status watch(const std::string& socket, const char* method,
             const std::function<bool(const std::string&)>& take) {
    const auto channel = channel_to(socket);
    grpc::ClientContext context;
    const std::unique_ptr<grpc::ClientReader<Buffer>> reader(
        grpc::internal::ClientReaderFactory<Buffer>::Create(
            channel.get(), {method, RpcMethod::SERVER_STREAMING}, &context, buffer_of("")));
    for (Buffer reply; reader->Read(&reply);) {
        if (!take(bytes_of(reply))) context.TryCancel();
    }
    const grpc::Status status = reader->Finish();
    if (status.ok() || status.error_code() == grpc::CANCELLED) return {};
    return call_error(socket, method, status);
}

Result<Server> serve(const std::string& socket, Methods methods) {
    const auto service = std::make_shared<Service>(std::move(methods));
    if (!service->listen(socket)) return fail(EIO, "cannot listen on ", socket);
    return Server(service);
}

}  // namespace pinmem::kubernetes::rpc
