// The decoder in both directions: what the daemon reads from clients, and what the library reads
// from the daemon.
#include "protocol/frame.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace pinmem::fuzz {
namespace {

using namespace protocol;

void check_name_of(const std::string& name) {
    const Status status = check_name(name);
    if (!status) require_clear(status.error());
    const std::string shown = printable(name);
    require(printable(shown) == shown, "printable text stays as it is");
    require(!status || shown == name, "an accepted name is printable");
}

template <typename Message>
void check_as(const Frame& frame) {
    if (frame.type != Message::kType) return;
    const Result<Message> message = decode<Message>(frame);
    if (!message) return require_clear(message.error());

    const std::string packet = encode(frame.request, *message, frame.fd_count);
    // An empty item of a list grows the most: from 4 bytes to 68.
    require(packet.size() <= encode(0, Message{}).size() + 17 * frame.body.size(),
            "decoding invents nothing but defaults");
    const Result<Frame> reframed = parse_frame(packet);
    require(reframed && reframed->request == frame.request && reframed->fd_count == frame.fd_count,
            "the header survives a round trip");
    const Result<Message> again = decode<Message>(*reframed);
    require(again && encode(frame.request, *again, frame.fd_count) == packet,
            "the fields survive a round trip");
    if constexpr (requires { message->name; }) check_name_of(message->name);
}

template <typename... Messages>
void check_as_any(const Frame& frame) {
    (check_as<Messages>(frame), ...);
}

void check_packet(std::string_view packet) {
    const Result<Frame> frame = parse_frame(packet);
    if (!frame) return require_clear(frame.error());
    require(kHeaderBytes + frame->body.size() == packet.size(), "the body is the rest");
    check_as_any<Hello, Acquire, Ack, Release, Cancel, Open, Publish, Remove, ListNames, GetStats,
                 Charge>(*frame);
    check_as_any<Welcome, Failure, Grant, Batch, Released, Done, Names, Stats>(*frame);
}

}  // namespace

void check(std::string_view input) {
    check_packet(input);
    // With a true length and a likely type, or nearly every mutation would end at the header.
    if (input.size() < kHeaderBytes) return;
    std::string packet(input);
    Writer(packet).patch(0, packet.size());
    packet[4] &= 0xf;
    packet[5] &= 1;
    check_packet(packet);
}

}  // namespace pinmem::fuzz
