// pinmemctl's commands for named slices: load, rm and list names.
#include <pinmem/pinmem.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "tests/integration/admin/node.hpp"
#include "tests/integration/admin/terminal.hpp"

namespace pinmem::test {
namespace {

constexpr size_t kPersistentCap = 68 * kMiB;

class Load : public testing::Test {
protected:
    // What another process finds under the name.
    std::string contents(const char* name) const {
        const std::string socket = node.daemon.socket();
        const pinmem_connect_options options{sizeof(options), socket.c_str()};
        pinmem_client* client = nullptr;
        pinmem_slice* slice = nullptr;
        pinmem_slice_info info{.struct_size = sizeof(info)};
        const bool opened = pinmem_connect(&options, &client) == 0 &&
                            pinmem_open(client, name, nullptr, &slice) == 0 &&
                            pinmem_slice_get_info(slice, &info) == 0;
        std::string text =
            opened ? std::string(static_cast<char*>(pinmem_slice_data(slice)), info.requested_size)
                   : pinmem_last_error();
        pinmem_release(slice);
        pinmem_disconnect(client);
        return text;
    }
    std::string names() const { return jq("map(.name)", node.ok({"list", "names", "--json"})); }
    void load_as(const std::vector<std::string>& all) const {
        put_file(file, "data");
        for (const std::string& name : all) node.ok({"load", file, "--name", name});
    }

    Node node{concat(small_pool("72M"), "[limits]\npersistent = '", kPersistentCap / kMiB, "M'\n")};
    std::string file = node.daemon.dir() / "weights.bin";
};

TEST_F(Load, KeepsEveryByteAndTheExactSizeAfterItExits) {
    // Three chunks, so that more than one thread reads.
    std::string data(65 * kMiB + 123, '\0');
    std::mt19937 random(3);
    for (size_t at = 0; at < data.size(); at += 1021) data[at] = static_cast<char>(random());
    data.back() = 'z';
    put_file(file, data);
    EXPECT_CONTAINS(node.ok({"load", file, "--mode", "644", "--ttl", "2h"}),
                    R"(into "weights.bin")");
    EXPECT_TRUE(contents("weights.bin") == data);

    EXPECT_EVENTUALLY(node.entry("ListSlices", "weights.bin")["Holders"].number == 0);
    EXPECT_EQ(jq(".[0] | [.bytes, .requested_bytes, .uid, .mode, .holders, .persistent]",
                 node.ok({"list", "names", "--json"})),
              concat("[", 66 * kMiB, ",", data.size(), ",", ::geteuid(), ",", 0644, ",0,true]"));
    EXPECT_CONTAINS(node.ok({"list", "names"}), "ends in 1h5");
    EXPECT_CONTAINS(node.ok({"list"}), "weights.bin (ends in 1h5");
}

TEST_F(Load, AnEvictableFileMakesWayAndIsNotTakenForOneThatStays) {
    put_file(file, "");
    must_call(::truncate(file.c_str(), 40 * kMiB), "truncate");
    node.ok({"load", file, "--name", "cached", "--evictable"});
    EXPECT_CONTAINS(node.ok({"load", file, "--name", "cached", "--evictable"}), "already holds");
    EXPECT_CONTAINS(node.ctl({"load", file, "--name", "cached"}).err, "but is evictable");
    node.ok({"load", file, "--name", "kept"});
    EXPECT_EQ(names(), R"(["kept"])");
}

TEST_F(Load, DrawsAProgressBarOnlyOnATerminalAndErasesIt) {
    Terminal terminal;
    SKIP_UNLESS(terminal.fd() >= 0, "needs a pseudo-terminal");
    put_file(file, std::string(3 * kMiB, 'w'));
    const auto on_terminal = [&] { ::dup2(terminal.fd(), STDERR_FILENO); };
    EXPECT_EQ(node.ctl({"load", file}, {.before_exec = on_terminal}).status, 0);
    EXPECT_EVENTUALLY(terminal.shows("/s\033[K\r\033[K"));
    EXPECT_TRUE(terminal.shows("]   0%  0 of 3M"));

    const Output piped = node.ctl({"load", file, "--name", "piped"});
    EXPECT_EQ(piped.status, 0);
    EXPECT_EQ(piped.err, "");
}

TEST_F(Load, DoesNothingTwiceAndReplacesOnlyWhenTold) {
    put_file(file, "first");
    EXPECT_EQ(jq(".loaded", node.ok({"load", file, "--json"})), "true");
    EXPECT_EQ(jq(".loaded", node.ok({"load", file, "--json"})), "false");

    const std::string other = node.daemon.dir() / "other";
    for (const char* text : {"again", "a longer one"}) {
        put_file(other, text);
        const Output refused = node.ctl({"load", other, "--name", "weights.bin"});
        EXPECT_EQ(refused.status, 1);
        EXPECT_CONTAINS(refused.err, "--replace");
    }
    EXPECT_EQ(node.ctl({"load", other + "-absent", "--name", "weights.bin", "--replace"}).status,
              1);
    EXPECT_EQ(contents("weights.bin"), "first");
    node.ok({"load", other, "--name", "weights.bin", "--replace"});
    EXPECT_EQ(contents("weights.bin"), "a longer one");
    node.daemon.wait_for_leased(2 * kMiB);
}

TEST_F(Load, AReplacementThatCanNeverFitKeepsTheOldData) {
    load_as({"model"});
    must_call(::truncate(file.c_str(), 100 * kMiB), "truncate");
    EXPECT_EQ(node.ctl({"load", file, "--name", "model", "--replace"}).status, 1);
    EXPECT_EQ(contents("model"), "data");
}

TEST_F(Load, AReplacementThatWouldBeRefusedKeepsTheOldData) {
    load_as({"model"});
    const auto replace = [&](size_t size, const char* node_number) {
        must_call(::truncate(file.c_str(), static_cast<off_t>(size)), "truncate");
        return node.ctl({"load", file, "--name", "model", "--replace", "--node", node_number});
    };
    EXPECT_CONTAINS(replace(5, "999").err, "the old slice stays");
    EXPECT_CONTAINS(replace(kPersistentCap + 1, "0").err, "persistent");
    {
        RawClient client = node.daemon.connect();
        const RawSlice rest = must(client.acquire({.bytes = 70 * kMiB}));
        RawSlice held = must(client.acquire({.bytes = 4, .name = "model"}));
        EXPECT_CONTAINS(replace(5, "0").err, "others hold the old slice");
        EXPECT_EQ(contents("model"), "data");
        must(client.release(held));
        EXPECT_EQ(replace(5, "0").status, 0);
    }
    node.daemon.wait_for_leased(2 * kMiB);
    EXPECT_EQ(replace(kPersistentCap, "0").status, 0);
    EXPECT_EQ(names(), R"(["model"])");
}

TEST_F(Load, TheSameFileWithOtherOptionsIsNotTakenAsLoaded) {
    put_file(file, "data");
    node.ok({"load", file, "--mode", "644"});
    EXPECT_CONTAINS(node.ok({"load", file}), "already holds");
    EXPECT_CONTAINS(node.ok({"load", file, "--mode", "644", "--node", "0"}), "already holds");
    EXPECT_CONTAINS(node.ctl({"load", file, "--mode", "600"}).err, "with mode 644");
    EXPECT_CONTAINS(node.ctl({"load", file, "--ttl", "1h"}).err, "no time to live");
    EXPECT_CONTAINS(node.ctl({"load", file, "--node", "1"}).err, "not on node 1");
    node.ok({"load", file, "--mode", "600", "--ttl", "1h", "--replace"});
    EXPECT_EQ(jq(".[0].mode", node.ok({"list", "names", "--json"})), concat(0600));
    EXPECT_CONTAINS(node.ok({"load", file, "--ttl", "1h"}), "already holds");
}

TEST_F(Load, PublishesNothingIfTheFileChangesSize) {
    for (const char* changed : {"", "longer than before"}) {
        put_file(file, "some data");
        RawClient client = node.daemon.connect();
        RawSlice everything = must(client.acquire({.bytes = 72 * kMiB}));
        Program load({pinmemctl_path(), "load", file, "--wait", "1m"},
                     {.env = node.daemon.client_env()});
        ASSERT_EVENTUALLY(node.bus.property("WaitingRequests").number == 1);
        must_call(::truncate(file.c_str(), std::string_view(changed).size()), "truncate");
        must(client.release(everything));
        EXPECT_EQ(load.wait(), 1);
        EXPECT_CONTAINS(load.err(), "changed while it was read");
        EXPECT_EVENTUALLY(names() == "[]");
    }
}

TEST_F(Load, RefusesWhatItCannotLoad) {
    put_file(file, "data");
    const std::string fifo = node.daemon.dir() / "fifo";
    must_call(::mkfifo(fifo.c_str(), 0600), "mkfifo");
    const RawSlice unpublished = must(node.daemon.connect().acquire({.bytes = 4, .name = "busy"}));
    const std::pair<std::vector<std::string>, const char*> cases[] = {
        {{"load", fifo}, "not a regular file"},
        {{"load", node.daemon.dir().path()}, "not a regular file"},
        {{"load", file + "-absent"}, "No such file"},
        {{"load", file, "--mode", "755"}, "--mode"},
        {{"load", file, "--ttl", "soon"}, "is not a time"},
        {{"load", file, "--name", ""}, "name"},
        {{"load", file, "--name", std::string(300, 'n')}, "255"},
        {{"load", file, "--node", "999"}, "999"},
        {{"load", file, "--name", "busy"}, "--wait"},
    };
    for (const auto& [arguments, cause] : cases) {
        const Output output = node.ctl(arguments);
        EXPECT_NE(output.status, 0) << cause;
        EXPECT_CONTAINS(output.err, cause);
    }
    EXPECT_EQ(names(), R"(["busy"])");
}

TEST_F(Load, ItsHelpSaysWhatEndsPersistence) {
    EXPECT_CONTAINS(node.ok({"load", "--help"}), "a reboot or a stop of the service ends it");
}

TEST_F(Load, AnEmptyFileGivesAnEmptySlice) {
    put_file(file, "");
    node.ok({"load", file});
    EXPECT_EQ(contents("weights.bin"), "");
}

TEST_F(Load, RmTakesNamesAndPatternsAndSparesTheKeepList) {
    load_as({"fold-1", "fold-2", "fold-best", "fold-last", "x*", "xy"});
    EXPECT_EQ(node.ctl({"rm", "xy", "absent"}).status, 1);
    EXPECT_CONTAINS(node.ok({"rm", "--dry-run", "*"}), R"(Would remove "xy")");
    EXPECT_EQ(jq(".removed",
                 node.ok({"rm", "--keep", "*-best", "fold-*", "--keep", "fold-last", "--json"})),
              R"(["fold-1","fold-2"])");
    EXPECT_EQ(node.ok({"rm", "x*"}), "Removed \"x*\".\n");
    EXPECT_EQ(node.ok({"rm", "--force", "absent", "z*"}), "Nothing to remove.\n");
    EXPECT_EQ(names(), R"(["fold-best","fold-last","xy"])");
    node.ok({"rm", "*"});
    node.daemon.wait_until_idle();
}

TEST_F(Load, RootRemovesAnotherUsersNameOnlyWhenAskedTo) {
    SKIP_UNLESS_ADMIN();
    Child child(kNobody, [&](Link& parent) {
        const RawSlice slice = must(node.daemon.connect().acquire({.bytes = 1, .name = "theirs"}));
        parent.meet_and_stay();
    });
    child.meet();
    EXPECT_EQ(node.ok({"rm", "*"}), "Nothing to remove.\n");
    EXPECT_EQ(node.ok({"rm", "*", "--owner", "nobody"}), "Removed \"theirs\".\n");
    EXPECT_EQ(names(), "[]");
}

TEST_F(Load, RmFindsItsOwnNamesInsideAUserNamespace) {
    SKIP_UNLESS(run({"unshare", "--map-user=4242", "true"}).status == 0, "needs user namespaces");
    load_as({"mine"});
    const Output output = run({"unshare", "--map-user=4242", pinmemctl_path(), "rm", "*"},
                              {.env = node.daemon.client_env()});
    EXPECT_EQ(output.out, "Removed \"mine\".\n") << output.err;
    EXPECT_EQ(names(), "[]");
}

TEST_F(Load, RevokingASliceEndsItsName) {
    load_as({"gone", "kept"});
    node.ok({"revoke", "slice", concat(node.entry("ListSlices", "gone")["Id"].number)});
    EXPECT_EQ(names(), R"(["kept"])");
    node.daemon.wait_for_leased(2 * kMiB);
}

TEST_F(Load, AHostileNameIsRefusedOrStaysText) {
    put_file(file, "data");
    const Output loaded = node.ctl({"load", file, "--name", kHostileName});
    const std::string shown = loaded.out + loaded.err + node.ok({"list", "names"}) +
                              node.ok({"list"}) + names() + node.ok({"rm", "*"});
    EXPECT_EQ(shown.find_first_of("\x1b\xff"), std::string::npos) << shown;
    EXPECT_CONTAINS(shown, loaded.status == 0 ? kHostileNameAsText : "name");
    node.daemon.wait_until_idle();
}

}  // namespace
}  // namespace pinmem::test
