// Programs outside the checkout build against pinmem in each supported way, and get a slice.
#include "tests/support/testing.hpp"

namespace pinmem::test {
namespace {

constexpr Duration kBuildPatience{600'000};

// Runs a shell script in a copy of consumers/. meson.build sets the variables that scripts use.
class Consumer : public ::testing::Test {
protected:
    void SetUp() override { succeed(R"(cp "$SOURCE_DIR"/tests/deploy/consumers/* .)"); }

    Output shell(const std::string& script, std::vector<std::string> env = {}) {
        env.push_back("STAGE=" + dir_ / "stage");
        env.emplace_back("LD_LIBRARY_PATH");  // meson points it at our own build
        Program program({"sh", "-ec", concat("cd ", dir_.path(), '\n', script)}, {.env = env});
        const int status = program.wait(kBuildPatience);
        return {.status = status, .out = program.out(), .err = program.err()};
    }

    void succeed(const std::string& script) {
        const Output output = shell(script);
        if (output.status != 0) give_up(script, '\n', output.out, output.err);
    }

    bool have(const std::string& program) { return shell("command -v " + program).status == 0; }

    void install() {
        succeed(R"(meson install -C "$BUILD_DIR" --no-rebuild --tags runtime,devel \
                       --destdir "$STAGE")");
    }

    void expect_slice(const std::string& command) {
        const Daemon daemon({.config = pool_toml("16M")});
        const Output output = shell(command, daemon.client_env());
        EXPECT_EQ(output.status, 0) << output.err;
        EXPECT_EQ(output.out, "4194304 bytes\n");
        daemon.wait_for_leased(0);
    }

private:
    TempDir dir_;
};

TEST_F(Consumer, CProgramBuildsWithPkgConfig) {
    install();
    succeed(R"(export PKG_CONFIG_SYSROOT_DIR="$STAGE" PKG_CONFIG_LIBDIR="$STAGE$LIB_DIR/pkgconfig"
               export PKG_CONFIG_PATH=
               cc -std=c99 -Wall -Wextra -Werror main.c $(pkg-config --cflags --libs pinmem))");
    expect_slice(R"(LD_LIBRARY_PATH="$STAGE$LIB_DIR" ./a.out)");
}

// The compiler is quiet about /usr/include, but not about a subproject or another prefix.
TEST_F(Consumer, TheCppHeadersGiveNoWarnings) {
    succeed(R"(c++ -std=c++20 -Wall -Wextra -Wpedantic -Wshadow -Werror -fsyntax-only \
                   -I"$SOURCE_DIR/libclient/include" modern.cpp)");
}

TEST_F(Consumer, AnOlderStandardIsToldInOneLineThatItNeedsCpp20) {
    const std::string errors = R"( | c++ -std=c++17 -fsyntax-only -xc++ - $MORE \
        -I"$SOURCE_DIR/libclient/include" 2>&1 | grep ' error: ' | sed 's/.*C++20 (.*/C++20/')";
    EXPECT_EQ(shell("echo '#include <pinmem/pinmem.hpp>'" + errors).out, "C++20\n");
    for (const char* part : {"slice", "fence", "heap", "workspace", "ring"}) {
        const std::string include = concat("echo '#include <pinmem/", part, ".hpp>'");
        EXPECT_EQ(shell(include + errors, {"MORE=-E"}).out, "C++20\n") << part;
    }
}

TEST_F(Consumer, CMakeFindsThePackageAndChecksItsVersion) {
    SKIP_UNLESS(have("cmake"), "needs cmake");
    install();
    const std::string configure = R"(cmake -G Ninja -B build -DCMAKE_PREFIX_PATH="$STAGE$PREFIX")";
    succeed(configure + " && cmake --build build");
    expect_slice("build/consumer");

    for (const char* version : {"999", "0.0.1...0.0.9"}) {
        const Output refused = shell(concat(configure, " -DWANTED=", version));
        EXPECT_NE(refused.status, 0) << version;
        EXPECT_CONTAINS(refused.err, "considered but not accepted");
    }
}

TEST_F(Consumer, MesonBuildsItAsASubprojectFromAGitUrl) {
    SKIP_UNLESS(have("git"), "needs git");
    // A new repository has uncommitted changes too, and works where the source came as an archive.
    succeed(R"(export GIT_CONFIG_GLOBAL=/dev/null
               git init --quiet --bare pinmem.git
               git --git-dir=pinmem.git --work-tree="$SOURCE_DIR" add --all
               git --git-dir=pinmem.git --work-tree="$SOURCE_DIR" -c user.name=test \
                   -c user.email=test@example.org commit --quiet --message=Snapshot
               mkdir subprojects
               printf '%s\n' '[wrap-git]' "url = file://$PWD/pinmem.git" 'revision = HEAD' \
                   '[provide]' 'dependency_names = pinmem' >subprojects/pinmem.wrap
               export CCACHE_BASEDIR="$PWD"
               meson setup build --force-fallback-for=pinmem --buildtype=plain \
                   -Dunity=on -Dunity_size=100
               ninja -C build -j2)");
    expect_slice("build/consumer");
    EXPECT_EQ(shell("find build -name 'pinmemd*' -o -name 'pinmemctl*'").out, "");
}

// tests/system/cases/prefix.sh follows this advice.
TEST_F(Consumer, InstallingWhereSystemdDoesNotLookGivesTheRemedy) {
    const Output elsewhere = shell(R"sh(
        meson setup --prefix=/opt/pinmem --libdir=lib -Dtests=false build "$SOURCE_DIR" >&2
        meson install -C build --no-rebuild --tags advice --destdir "$STAGE")sh");
    EXPECT_EQ(elsewhere.status, 0) << elsewhere.err;
    for (const char* line : {"do not look under /opt/pinmem",
                             "-t /etc/systemd/system '/opt/pinmem/lib/systemd/system'/pinmem*",
                             "-t /etc/dbus-1/system.d '/opt/pinmem/share/dbus-1/system.d'/",
                             "ln -sf '/opt/pinmem/bin/pinmemctl' /usr/local/bin",
                             "echo '/opt/pinmem/lib' >/etc/ld.so.conf.d/pinmem.conf"}) {
        EXPECT_CONTAINS(elsewhere.err, line);
    }
    const Output usual = shell(R"("$SOURCE_DIR"/systemd/install-advice /usr/local /usr/local/lib)");
    EXPECT_CONTAINS(usual.out, "systemctl enable --now pinmemd");
    EXPECT_EQ(usual.out.find("do not look"), std::string::npos) << usual.out;
    const Output hidden = shell(R"("$SOURCE_DIR"/systemd/install-advice /home/a/.local)");
    EXPECT_CONTAINS(hidden.out, "sandbox hides /home/a/.local");
    EXPECT_EQ(hidden.out.find("systemctl"), std::string::npos) << hidden.out;
}

}  // namespace
}  // namespace pinmem::test
