// The wire format. The golden bytes are released: if one of these fails, old programs break.
#include <gtest/gtest.h>

#include <algorithm>

#include "common/size.hpp"
#include "protocol/frame.hpp"
#include "tests/support/raw_client.hpp"

namespace pinmem::protocol {
namespace {

std::string from_hex(std::string_view hex) {
    std::string digits;
    std::ranges::copy_if(hex, std::back_inserter(digits), [](char c) { return c != ' '; });
    std::string bytes;
    for (size_t i = 0; i < digits.size(); i += 2) {
        bytes += static_cast<char>(std::stoi(digits.substr(i, 2), nullptr, 16));
    }
    return bytes;
}

std::string with_length(std::string packet) {
    Writer(packet).patch(0, packet.size());
    return packet;
}

// `type` is the type and the fd count. Also checks that the message decodes to itself, with unknown
// trailing fields too, and that a shorter form does only if it ends between fields.
template <typename Message>
void expect_bytes(const Message& message, std::string_view type, std::string_view body,
                  size_t fd_count = 0) {
    const std::string golden =
        with_length(from_hex(concat("00000000", type, "0700000000000000", body)));
    EXPECT_EQ(encode(7, message, fd_count), golden);
    for (const std::string& packet : {golden, with_length(golden + "later")}) {
        const auto decoded = decode<Message>(*parse_frame(packet));
        ASSERT_TRUE(decoded);
        EXPECT_EQ(encode(7, *decoded, fd_count), golden);
    }
    const std::set<size_t> ends = test::field_ends(message);
    for (size_t size = kHeaderBytes; size < golden.size(); ++size) {
        const auto cut = decode<Message>(*parse_frame(with_length(golden.substr(0, size))));
        EXPECT_EQ(static_cast<bool>(cut), ends.contains(size)) << size;
    }
}

TEST(GoldenWire, Requests) {
    expect_bytes(Hello{}, "0100 0000", "50494e4d 01000000 01000000");
    expect_bytes(Acquire{kGiB, kStrict | kPersist, 500, 2 * kMiB, -1, "ab", 0640, 9}, "0200 0000",
                 "0000004000000000 05000000 f4010000 0000200000000000 ffffffff 02000000 6162"
                 "a0010000 0900000000000000 00");
    expect_bytes(Charge{5, 1, 2, 3}, "0b00 0000",
                 "0500000000000000 0100000000000000 0200000000000000 0300000000000000 00");
    expect_bytes(Ack{}, "0300 0000", "");
    expect_bytes(Release{3}, "0400 0000", "0300000000000000");
    expect_bytes(Cancel{}, "0500 0000", "");
    expect_bytes(Open{"ab", kOwnUser, kWritable, 1}, "0600 0000",
                 "02000000 6162 ffffffff 20000000 01000000");
    expect_bytes(Publish{3, "m"}, "0700 0000", "0300000000000000 01000000 6d");
    expect_bytes(Remove{"ab", 5}, "0800 0000", "02000000 6162 05000000");
    expect_bytes(ListNames{3}, "0900 0000", "0300000000000000");
    expect_bytes(GetStats{}, "0a00 0000", "");
}

TEST(GoldenWire, Replies) {
    expect_bytes(Welcome{1, "v"}, "0101 0000", "01000000 01000000 76");
    expect_bytes(Failure{122, "no", 1, 2, 3}, "0201 0000",
                 "7a000000 02000000 6e6f 0100000000000000 0200000000000000 0300000000000000");
    expect_bytes(Grant{1, 2, 3, 4, 5, Backing::kThp, kIsLocked | kIsWritable, 6, 7, "m", {{8, 1}}},
                 "0301 0100",
                 "0100000000000000 0200000000000000 0300000000000000 0400000000000000"
                 "0500000000000000 02000000 05000000 06000000 07000000 01000000 6d"
                 "01000000 0c000000 0800000000000000 01000000",
                 1);
    expect_bytes(Batch{{{8, 1}}}, "0401 0100", "01000000 0c000000 0800000000000000 01000000", 1);
    expect_bytes(Released{true}, "0501 0000", "01");
    expect_bytes(Done{}, "0601 0000", "");
    expect_bytes(Names{{{1, "a", 2, 3, 4, 5, 6, 7, 8, 9, 10}}, true}, "0701 0000",
                 "01000000 41000000 0100000000000000 01000000 61 02000000 03000000 04000000"
                 "05000000 06000000 0700000000000000 0800000000000000 0900000000000000"
                 "0a00000000000000 01");
    expect_bytes(Stats{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13}, "0801 0000",
                 "0100000000000000 0200000000000000 0300000000000000 0400000000000000"
                 "0500000000000000 0600000000000000 0700000000000000 0800000000000000"
                 "0900000000000000 0a00000000000000 0b00000000000000 0c00000000000000"
                 "0d00000000000000");
}

TEST(GoldenWire, Flags) {
    const std::vector<uint32_t> bits = {1, 2, 4, 8, 16, 32, 64};
    EXPECT_EQ((std::vector{kStrict, kSpread, kPersist, kExclusive, kWaitPublished, kWritable,
                           kEvictable}),
              bits);
    EXPECT_EQ((std::vector{kIsLocked, kWasRegistered, kIsWritable, kIsCreator, kIsPublished,
                           kIsPersistent, kIsEvictable}),
              bits);
}

TEST(Frame, FieldsThatAnOlderSenderLacksHaveTheirDefaults) {
    const auto cut = [](const auto& message, size_t body_bytes) {
        return with_length(encode(1, message).substr(0, kHeaderBytes + body_bytes));
    };
    const Acquire full{kGiB, kStrict, 500, kGiB, 3, "name", 0644, 9};
    EXPECT_EQ(encode(1, *decode<Acquire>(*parse_frame(cut(full, 12)))),
              encode(1, Acquire{.bytes = kGiB, .flags = kStrict}));
    EXPECT_EQ(decode<Stats>(*parse_frame(cut(Stats{.headroom = 1}, 8)))->headroom, kNoLimit);

    // In a list: a first item without its node, and a second one with an unknown field.
    const auto batch = decode<Batch>({.type = Type::kBatch,
                                      .body = from_hex("02000000 08000000 0800000000000000"
                                                       "0d000000 0900000000000000 01000000 ff")});
    EXPECT_EQ(encode(1, *batch), encode(1, Batch{{{8, 0}, {9, 1}}}));
}

TEST(Frame, LengthMustBeThePacketsOwn) {
    const std::string packet = encode(1, Release{3});
    EXPECT_TRUE(parse_frame(packet));
    EXPECT_FALSE(parse_frame(packet + "x"));
    EXPECT_FALSE(parse_frame(packet.substr(0, packet.size() - 1)));
    EXPECT_FALSE(parse_frame(with_length(packet.substr(0, kHeaderBytes - 1))));
}

TEST(Frame, HugeCountIsAnErrorAndNotAnAllocation) {
    const std::string packet =
        with_length(encode(1, Batch{}).substr(0, kHeaderBytes) + "\xff\xff\xff\xff");
    EXPECT_FALSE(decode<Batch>(*parse_frame(packet)));
}

TEST(Frame, LargestListOfNamesFitsOneMessage) {
    Names names;
    names.names.resize(kMaxNamesPerReply, {.name = std::string(kMaxNameBytes, 'x')});
    EXPECT_LE(encode(1, names).size(), kMaxMessageBytes);
}

TEST(Text, OnlyHarmlessCharactersStay) {
    EXPECT_EQ(printable("a/b \"é\" 模型 \\x"), "a/b \"é\" 模型 \\x");
    EXPECT_EQ(printable("a\n\x1b[2J\x7f"), "a\\x0a\\x1b[2J\\x7f");
    EXPECT_EQ(printable("\xc0\xaf\xed\xa0\x80\xe6\xa8"), "\\xc0\\xaf\\xed\\xa0\\x80\\xe6\\xa8");
    EXPECT_EQ(printable("\xc2\x9b\xef\xbf\xbf"), "\\xc2\\x9b\\xef\\xbf\\xbf");
}

TEST(Text, SizesAreShownInTheLargestUnit) {
    EXPECT_EQ(format_size(0), "0 B");
    EXPECT_EQ(format_size(896 * kMiB), "896 MiB");
    EXPECT_EQ(format_size(1536 * kMiB), "1.5 GiB");
    EXPECT_EQ(format_size(1026 * kMiB), "1.002 GiB");
    EXPECT_EQ(format_size(UINT64_MAX), "16 EiB");
}

}  // namespace
}  // namespace pinmem::protocol
