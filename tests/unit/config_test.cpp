// The configuration: amounts, account names, files as people write them, drop-ins and errors.
#include "daemon/config/config.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <random>

#include "common/files.hpp"
#include "daemon/core/rulebook.hpp"
#include "tests/support/testing.hpp"

namespace pinmem::config {
namespace {

using config::AccountKind;
using test::must;

const Machine kTwoNodes = {{0, 64 * kGiB}, {2, 32 * kGiB}};
const std::string kPool = "[[pool]]\nsize = '1G'\n";

class ConfigFile : public testing::Test {
protected:
    Result<Config> read(const std::string& text) {
        test::put_file(path, text);
        return load(path, machine);
    }
    std::string error(const std::string& text) {
        const auto config = read(text);
        return config ? "(accepted)" : config.error().message;
    }
    void drop_in(const std::string& name, const std::string& text) {
        ::mkdir((dir / "pinmem.d").c_str(), 0755);
        test::put_file(dir / ("pinmem.d/" + name), text);
    }

    Machine machine = kTwoNodes;
    test::TempDir dir;
    std::string path = dir / "pinmem.toml";
};

TEST(Amounts, AreReadAsPeopleTypeThem) {
    for (const char* text : {"1G", "1 GiB", "1gb", "1Gi", " 1 g ", "1024M", "1.0G", "1.G",
                             "1073741824", "1073741824 B", "1048576kB", "1\u00a0GB"}) {
        EXPECT_EQ(must(parse_amount(text)), (Amount{kGiB, false})) << text;
    }
    EXPECT_EQ(must(parse_amount("0.5G")).value, 512 * kMiB);
    EXPECT_EQ(must(parse_amount(".25T")).value, 256 * kGiB);
    EXPECT_EQ(must(parse_amount("0.1G")).value, 107374182U);
    EXPECT_EQ(must(parse_amount("1.5000000000000000000000000000000000000000001P")).value,
              1536 * kTiB);
    EXPECT_EQ(must(parse_amount("0")), (Amount{0, false}));
    EXPECT_EQ(must(parse_amount("25%")), (Amount{250'000, true}));
    EXPECT_EQ(must(parse_amount("12.5 %")), (Amount{125'000, true}));
    EXPECT_EQ(must(parse_amount("Unlimited")), Amount{});
    EXPECT_EQ(must(parse_amount("18446744073709551615")), Amount{});
}

TEST(Amounts, SayWhyTheyAreRefused) {
    const std::pair<const char*, const char*> cases[] = {
        {"1,5G", "ambiguous"},    {"1,024M", "ambiguous"},
        {"", "not a size"},       {"G", "not a size"},
        {".", "not a size"},      {"-1G", "negative"},
        {"1X", "unknown unit"},   {"1Gbit", "unknown unit"},
        {"1e9", "unknown unit"},  {"1 024M", "unknown unit"},
        {"1.5", "no unit"},       {"100.1%", "more than 100%"},
        {"0.00001%", "so small"}, {"18446744073709551616", "too large"},
        {"16384P", "too large"},  {"340282366920938463463374607431768211457G", "too large"},
    };
    for (const auto& [text, cause] : cases) {
        const auto amount = parse_amount(text);
        ASSERT_FALSE(amount) << text;
        EXPECT_CONTAINS(amount.error().message, cause);
    }
}

TEST(Amounts, SurviveBeingWritten) {
    std::mt19937_64 random(1);
    for (int i = 0; i < 2000; ++i) {
        const Amount amount = i % 2 == 0 ? Amount{random() << random() % 64, false}
                                         : Amount{random() % (Amount::kWhole + 1), true};
        ASSERT_EQ(must(parse_amount(format_amount(amount))), amount) << format_amount(amount);
    }
}

TEST(AccountNames, ResolveToOneKey) {
    EXPECT_EQ(must(resolve_account("user", "root")), must(resolve_account("USER", "0")));
    EXPECT_EQ(must(resolve_account("group", "root")).key, "0");
    EXPECT_EQ(must(resolve_account("user", "3999999999")).name, "3999999999");
    EXPECT_EQ(must(resolve_account("process", "Default")).key, config::kDefaultKey);
    EXPECT_EQ(must(resolve_account("process", "0042")).key, "42");
    EXPECT_EQ(must(resolve_account("cgroup", "//a//job_*/")).key, "/a/job_*");
    EXPECT_EQ(must(resolve_account("cgroup", "/sys/fs/cgroup/a.slice")).key, "/a.slice");
    EXPECT_EQ(must(resolve_account("cgroup", "/sys/fs/cgroup")).key, "/");
}

TEST(AccountNames, SayWhyTheyAreRefused) {
    const std::array<const char*, 3> cases[] = {
        {"usr", "root", R"(did you mean "user"?)"},
        {"user", "", "empty"},
        {"user", "no-such-user", "unknown user"},
        {"user", "4294967296", "unknown user"},
        {"user", "ro\not", "control characters"},
        {"group", "default", "unknown group"},
        {"process", "0", "not a process id"},
        {"process", "bash", "not a process id"},
        {"cgroup", "a.slice", "slash"},
        {"cgroup", "/a/../b", R"("..")"},
        {"cgroup", "/a/**/b", "one * for each level"},
    };
    for (const auto& [kind, name, cause] : cases) {
        const auto rule = resolve_account(kind, name);
        ASSERT_FALSE(rule) << kind << " " << name;
        EXPECT_CONTAINS(rule.error().message, cause);
    }
}

TEST_F(ConfigFile, TheShippedOneLetsOneUserTakeItsGibibyte) {
    const std::string shipped =
        must(read_file(test::locate("SOURCE_DIR", ".") + "/systemd/pinmem.toml"));
    const Config config = must(read(shipped));
    ASSERT_EQ(config.pools.size(), 2U);
    EXPECT_EQ(config.pools[0].bytes + config.pools[1].bytes, kGiB);
    ASSERT_EQ(config.quotas.size(), 1U);
    EXPECT_EQ(config.quotas[0].limit.of(kGiB), kGiB);

    // What it shows in comments is valid, and is the default.
    std::string uncommented = shipped;
    for (size_t at = 0; (at = uncommented.find("\n#", at)) != std::string::npos; ++at) {
        if (uncommented[at + 2] != ' ') uncommented.erase(at + 1, 1);
    }
    Config all = must(read(uncommented));
    EXPECT_EQ(all.quotas.size(), 7U);
    EXPECT_EQ(all.guarantees.size(), 2U);
    all.quotas = config.quotas;
    all.guarantees.clear();
    all.tenants.clear();
    EXPECT_EQ(to_toml(all), to_toml(config));
}

TEST_F(ConfigFile, SlurmsDropInCoversJobsOfEitherNameAndNothingElse) {
    drop_in("slurm.toml",
            must(read_file(test::locate("SOURCE_DIR", ".") + "/tools/slurm/slurm.toml")));
    const Config config = must(read(kPool));
    const auto rules_for = [&](const std::string& name) {
        return std::ranges::count_if(config.quotas, [&](const config::QuotaRule& rule) {
            return core::cgroup_match(rule.key, "/system.slice/gpu1_slurmstepd.scope/" + name)
                .has_value();
        });
    };
    EXPECT_EQ(rules_for("job_7"), 1);
    EXPECT_EQ(rules_for("s8FJ3QK2M7ZA00"), 1);
    EXPECT_EQ(rules_for("system"), 0);
}

TEST_F(ConfigFile, TakesABomCrlfAndAnyLetterCase) {
    const Config config =
        must(read("\xef\xbb\xbf[pool]\r\nsize = '2 gb'\r\npage_size = '1g'\r\nnodes = 'ALL'\r\n"
                  "backing = 'HugeTLB'\r\ncuda = false\r\n[daemon]\r\nevent_loop = 'EPOLL'\r\n"));
    EXPECT_EQ(config.pools,
              (std::vector<Pool>{{kGiB, 0, kGiB, Backing::kHugetlb, CudaMode::kOff},
                                 {kGiB, 2, kGiB, Backing::kHugetlb, CudaMode::kOff}}));
    EXPECT_EQ(config.event_loop, LoopKind::kEpoll);
}

TEST_F(ConfigFile, NodesWithoutCpusAreTakenOnlyByName) {
    machine[1].has_cpus = false;
    EXPECT_EQ(must(read("[[pool]]\nsize = '25%'")).pools,
              (std::vector<Pool>{{2 * kMiB, 0, 16 * kGiB}}));
    EXPECT_EQ(must(read(kPool + "nodes = [2]")).pools, (std::vector<Pool>{{2 * kMiB, 2, kGiB}}));
    machine[0].has_cpus = false;
    EXPECT_EQ(must(read(kPool)).pools.size(), 2U) << "they are all the RAM there is";
}

TEST_F(ConfigFile, TakesEveryPageSizeThatTheKernelOffers) {
    EXPECT_CONTAINS(error(kPool + "page_size = '512M'"),
                    ":3: page_size: this kernel has no hugepages of 512 MiB");
    for (Node& node : machine) node.page_sizes = {64 * kKiB, 512 * kMiB};
    for (const uint64_t page : machine[0].page_sizes) {
        const Config config = must(read(concat(kPool, "page_size = '", format_size(page), "'")));
        EXPECT_EQ(config.pools, (std::vector<Pool>{{page, 0, 512 * kMiB}, {page, 2, 512 * kMiB}}));
        EXPECT_EQ(must(read(to_toml(config))).pools, config.pools);
    }
    EXPECT_CONTAINS(error(kPool + "page_size = '32M'"), R"(use "64K" or "2M" or "512M" or "1G")");
    EXPECT_CONTAINS(error(kPool + "page_size = '512M'\nbacking = 'thp'"), "512M pages need");
}

TEST_F(ConfigFile, GiantsAreOnOffOrAuto) {
    using enum GiantsMode;
    for (const auto& [text, mode] :
         {std::pair("false", kOff), {"'off'", kOff}, {"true", kOn}, {"'Auto'", kAuto}}) {
        const Config config = must(read(concat(kPool, "giants = ", text)));
        EXPECT_EQ(config.pools[0].giants, mode);
        EXPECT_EQ(must(read(to_toml(config))).pools, config.pools);
    }
}

TEST_F(ConfigFile, SpreadsWholePagesOverTheNodes) {
    const auto sizes = [this](const std::string& lines) {
        std::vector<uint64_t> mebibytes;
        for (const Pool& pool : must(read("[[pool]]\n" + lines)).pools) {
            mebibytes.push_back(pool.bytes / kMiB);
        }
        return mebibytes;
    };
    using Sizes = std::vector<uint64_t>;
    EXPECT_EQ(sizes("size = '10M'"), (Sizes{6, 4}));
    EXPECT_EQ(sizes("size = '0.3G'"), (Sizes{154, 152}));
    EXPECT_EQ(sizes("size = 4194304"), (Sizes{2, 2}));
    EXPECT_EQ(sizes("size = '25%'"), (Sizes{12288, 12288}));
    EXPECT_EQ(sizes("size = '25%'\nnodes = [2]"), (Sizes{8192}));
    EXPECT_EQ(sizes("size = '5%'\nnodes = 0\npage_size = '1G'"), (Sizes{3072}));
    EXPECT_EQ(sizes("size = 0"), (Sizes{0, 0}));
}

TEST_F(ConfigFile, ErrorsNameTheFileTheLineAndTheCause) {
    const std::array<std::string, 3> cases[] = {
        {"", "1", "there is no pool"},
        {"\xff\xfe[", "1", "UTF-16"},
        {"[[pool]]\rsize = '1G'\r", "1", "LF or CRLF"},
        {"[[pool]]\nsize = 1G", "2", "put the value in double quotes"},
        {"[[pool]]\nsize = \u201c1G\u201d", "2", "straight quotes"},
        {"[[pool]]\nsize\u00a0= '1G'", "2", "no-break space"},
        {"[[pool]]\nsize = '1,5G'", "2", "ambiguous"},
        {"[[pool]]\nsize = 0.5", "2", "no unit"},
        {"[[pool]]\nsize = 64", "2", "less than one page"},
        {"[[pool]]\nsize = ['1G']", "2", "expected one size"},
        {"[[pool]]\nsize = 'unlimited'", "2", "a share of RAM"},
        {"[[pool]]\nsize = '16383P'", "2", "too little RAM"},
        {"[[pool]]\nsize = '60G'", "2", "node 2 too little RAM"},
        {"[[pool]]\nsize = '1.5G'\npage_size = '1G'", "2", "not a whole number of 1 GiB pages"},
        {"\n[[pool]]\ncuda = 'off'", "2", "no size"},
        {"[[pools]]\nsize = '1G'", "1", R"(did you mean "pool"?)"},
        {kPool + "pagesize = '2M'", "3", R"(did you mean "page_size"?)"},
        {kPool + "colour = 1", "3", "use one of: size, page_size"},
        {kPool + "page_size = '4K'", "3", R"("2M" or "1G")"},
        {kPool + "page_size = '1G'\nbacking = 'thp'", "1", "1G pages need"},
        {kPool + "backing = 'hugetbl'", "3", R"(did you mean "hugetlb"?)"},
        {kPool + "nodes = [0, 1]", "3", "no node 1 with memory (its nodes are: 0, 2)"},
        {kPool + "nodes = [0, 0]", "3", "twice"},
        {kPool + "nodes = []", "3", "empty"},
        {kPool + "nodes = [4294967296]", "3", "node numbers"},
        {kPool + kPool, "3", "already on line 1"},
        {kPool + "[quota.user]\nfirst.last = '1G'", "4", R"(unknown user "first.last")"},
        {kPool + "[quota.user]\nroot = '1G'\n0 = '2G'", "5", "already has a quota on line 4"},
        {kPool + "[quota.cgroup]\n/a = '1G'", "4", "path in double quotes"},
        {kPool + "[quota.cgroup]\n\"/a\\x2db\" = '1G'", "4", "backslash in single quotes"},
        {"[[pool]]\nsize = 1,5G", "2", "a comma is ambiguous"},
        {kPool + "nodes = 0,1", "3", "a list like [0, 1]"},
        {kPool + "[quota]\nuser = '1G'", "4", "[quota.default]"},
        {kPool + "[quota.default]\ngroup = '1G'", "4", "process, user"},
        {kPool + "[guarantee.user]\ndefault = '1M'", "4", "no default"},
        {kPool + "[guarantee]\nuser = '1M'", "4", "[guarantee.user]"},
        {kPool + "[guarantee.user]\nroot = '60%'\n1 = '512M'", "5", "would add up to 1.1 GiB"},
        {kPool + "[tenant.web]\nguarantee = '1M'", "3", "has no quota"},
        {kPool + "[tenant]\nquota = '1M'", "4", "[tenant.NAME]"},
        {kPool + "[tenant.'../web']\nquota = '1M'", "4", "cannot name a tenant"},
        {kPool + "[limits]\nconnections = 0", "4", "from 1 up"},
        {kPool + "[daemon]\nworkers = -1", "4", "from 0 to 256"},
        {kPool + "\"\\u001b[2J\" = 1", "3", R"(\x1b[2J)"},
    };
    for (const auto& [text, line, cause] : cases) {
        const std::string message = error(text);
        EXPECT_CONTAINS(message, concat(path, ":", line, ": ")) << text;
        EXPECT_CONTAINS(message, cause);
    }
    EXPECT_CONTAINS(load(dir / "absent.toml", kTwoNodes).error().message, "absent.toml");
}

TEST_F(ConfigFile, PoolsOfBothPageSizesShareANodesRam) {
    const std::string pools =
        "[[pool]]\nsize = '16G'\nnodes = [2]\n[[pool]]\nsize = '15G'\nnodes = [2]\npage_size = "
        "'1G'\n";
    EXPECT_CONTAINS(error(pools), ":5: pools of 31 GiB");
    EXPECT_TRUE(read(pools + "[daemon]\nkeep_free = '1G'"));
}

TEST_F(ConfigFile, DropInsReplaceByPoolAccountAndKey) {
    drop_in("20-late.toml", "[quota.user]\n0 = '3G'");
    drop_in("10-early.toml",
            "[[pool]]\nsize = '8G'\nnodes = [2]\n[quota.user]\nroot = '2G'\n[limits]\nextents = 9");
    drop_in(".hidden.toml", "rubbish");
    drop_in("10-early.toml.dpkg-old", "rubbish");
    const Config config = must(read(kPool + "cuda = 'off'\n[quota.user]\nroot = '1G'\nnobody = 0\n"
                                            "[limits]\nextents = 5\nconnections = 7"));
    EXPECT_EQ(config.files.size(), 3U);
    EXPECT_EQ(config.pools, (std::vector<Pool>{{2 * kMiB, 0, 512 * kMiB, {}, CudaMode::kOff},
                                               {2 * kMiB, 2, 8 * kGiB, {}, CudaMode::kAuto}}));
    ASSERT_EQ(config.quotas.size(), 2U);
    EXPECT_EQ(config.quotas[0].limit.value, 3 * kGiB);
    EXPECT_EQ(config.limits.extents, 9U);
    EXPECT_EQ(config.limits.connections, 7U);

    drop_in("30-bad.toml", "\n[limit]");
    EXPECT_CONTAINS(error(kPool), "pinmem.d/30-bad.toml:2: ");
}

TEST_F(ConfigFile, WhatIsWrittenLoadsBackTheSame) {
    const Config first = must(read(kPool + R"(
        backing = "thp"
        [[pool]]
        size = "1G"
        page_size = "1G"
        cuda = "on"
        [quota]
        default = {process = "0.1G", user = "33.3333%"}
        user = {root = "unlimited", 3999999999 = 0}
        group = {root = 12345}
        cgroup = {'/' = "1P", '/a\x2db "c"/é*' = "5%"}
        [guarantee]
        user = {root = "10%"}
        cgroup = {'/a/*|/b' = "0.1G"}
        [tenant]
        "web.1" = {quota = "8M", guarantee = "1%", host_names = true}
        db = {quota = "50%"}
        [limits]
        hold_up_ms = 0
        connections = "unlimited"
        extents = "18446744073709551614"
        persistent = "10%"
        [daemon]
        event_loop = "io_uring"
        log_level = "warn"
        workers = 3
        keep_free = "2G")"));
    Config running = first;
    running.quotas.push_back({AccountKind::kProcess, "42:1000", "42", {kGiB, false}});
    const std::string text = to_toml(running);
    EXPECT_CONTAINS(text, "process 42 has 1G");

    const Config second = must(read(text));
    EXPECT_EQ(second.pools, first.pools);
    EXPECT_EQ(second.quotas, first.quotas);
    EXPECT_EQ(second.limits, first.limits);
    EXPECT_EQ(first.guarantees.size(), 3U);
    EXPECT_EQ(second.guarantees, first.guarantees);
    EXPECT_EQ(second.tenants, (std::vector<Tenant>{{"web.1", true}, {"db", false}}));
    EXPECT_EQ(second.event_loop, LoopKind::kIoUring);
    EXPECT_EQ(second.log_level, LogLevel::kWarning);
    EXPECT_EQ(second.workers, 3U);
    EXPECT_EQ(second.keep_free, first.keep_free);
}

TEST_F(ConfigFile, AnyNameThatACommandTakesIsWrittenSoThatItLoadsBack) {
    const std::vector<std::string> parts = {"/",
                                            "/sys/fs/cgroup",
                                            ".",
                                            "a",
                                            "0",
                                            "root",
                                            "default",
                                            " ",
                                            "\"",
                                            "\'",
                                            "\\",
                                            "\\x2d",
                                            "*",
                                            "[",
                                            "|",
                                            "#",
                                            "=",
                                            "{",
                                            "é",
                                            "\u00a0",
                                            "\ufeff",
                                            std::string(1100, '.'),
                                            std::string(300, '[')};
    std::mt19937 random(1);
    EXPECT_EQ(must(resolve_account("cgroup", "/a/|/sys/fs/cgroup/b/")).key, "/a|/b");
    const Config base = must(read(kPool));
    unsigned taken = 0;
    for (int round = 0; round < 400; ++round) {
        const std::string_view kind =
            round % 4 == 0 ? kAccountKindNames.at(1 + random() % 4) : "cgroup";
        std::string name = kind == "cgroup" ? "/" : "";
        for (auto count = 1 + random() % 4; count > 0; --count)
            name += parts[random() % parts.size()];
        const auto rule = resolve_account(kind, name);
        if (!rule) continue;
        ++taken;
        Config config = base;
        config.quotas = {*rule};
        if (kind == "tenant") config.tenants = {{name}};
        const auto again = read(to_toml(config));
        ASSERT_TRUE(again && again->quotas == config.quotas) << kind << " " << name;
    }
    EXPECT_GT(taken, 200U);
}

std::string times(size_t count, std::string_view text) {
    std::string out;
    while (count-- > 0) out += text;
    return out;
}

// 30 inline tables inside each other, each under a dotted key.
std::string nested_tables(size_t parts) {
    return times(30, "a" + times(parts - 1, ".a") + " = [\n{") + times(30, "}]");
}

TEST_F(ConfigFile, ADeepKeyIsRefusedWhateverStringComesBeforeIt) {
    for (const char* string : {R"("")", "''", R"("\"")", R"("\\")", R"('\')", R"("'#")", R"('"#')",
                               R"("""a"""")", R"(""""a\"""""")", "'''a'''''", R"('''\''')"}) {
        const std::string before = concat("x = [ # it's \"\n", string, ", {");
        EXPECT_CONTAINS(error(before + "a.a = 1}]"), R"(:1: unknown key "x")") << string;
        EXPECT_CONTAINS(error(before + nested_tables(1000) + "}]"),
                        path + ":2: a dotted key has more than 16 parts")
            << string;
    }
    EXPECT_CONTAINS(error("[" + times(1000, R"("a" . )") + "a]"), "more than 16 parts");
}

TEST_F(ConfigFile, TheDeepestTreeThatPassesDoesNotOverflowTheStack) {
    const std::string key = "a" + times(15, ".a");
    const auto nested = [&](size_t depth) {
        return concat("[", key, "]\n", times(depth, key + " = {"), times(depth, "}"));
    };
    EXPECT_CONTAINS(error(nested(256)), R"(:1: unknown key "a")");
    EXPECT_CONTAINS(error(nested(257)), ":2: Error while parsing value: exceeded maximum nested");
}

TEST_F(ConfigFile, DotsInStringsAndCommentsAreNotCounted) {
    const std::string dots = times(2000, ".");
    const Config config =
        must(read(concat("# ", dots, "\n", kPool, "[quota.cgroup]\n'/a", dots, "' = '1.5G'")));
    EXPECT_EQ(config.quotas.at(0).key, "/a" + dots);
}

TEST_F(ConfigFile, AHugeKeyOrValueIsRefusedInAShortMessage) {
    const std::string huge(50'000, 'k');
    std::string names;
    for (int i = 0; i < 5000; ++i) names += concat(i, " = 1\n");
    const std::pair<std::string, const char*> cases[] = {
        {huge + " = [" + times(50'000, "1,") + "]", "unknown key"},
        {"nodes = [" + times(100'000, "1,") + "]", "more than 100000 tables and list items"},
        {concat(huge, " = 1\n", huge, " = 1"), "cannot redefine"},
        {"cuda = '" + huge + "'", "unknown value"},
        {"page_size = '" + times(50'000, "\u00a0") + "'", "hugepage size"},
        {"[quota.user]\n" + huge + " = 'x'", "not a size"},
        {"[quota.user]\n" + huge + " = 1", "too long: it has 50000 bytes"},
        {"[quota.user." + huge + "]\n" + names, "expected one size"},
    };
    for (const auto& [text, cause] : cases) {
        const std::string message = error(kPool + text);
        ASSERT_LT(message.size(), path.size() + 600) << cause;
        EXPECT_CONTAINS(message, path + ":");
        EXPECT_CONTAINS(message, cause);
    }
}

TEST_F(ConfigFile, APipeIsReadAndADropInMayBeMasked) {
    std::array<int, 2> ends{};
    ASSERT_EQ(::pipe(ends.data()), 0);
    const Fd reader(ends[0]);
    ASSERT_EQ(::write(Fd(ends[1]).get(), kPool.data(), kPool.size()), std::ssize(kPool));
    EXPECT_EQ(must(load(concat("/dev/fd/", reader.get()), machine)).pools.size(), 2U);

    drop_in("empty.toml", "");
    ASSERT_EQ(::symlink("/dev/null", (dir / "pinmem.d/masked.toml").c_str()), 0);
    EXPECT_EQ(must(read(kPool)).files.size(), 3U);
}

TEST_F(ConfigFile, ADamagedFileIsReadOrRefusedInPlainText) {
    const std::string good = to_toml(must(read(kPool + "[quota.cgroup]\n'/a' = '1%'")));
    std::mt19937 random(2);
    int refused = 0;
    for (int i = 0; i < 300; ++i) {
        std::string text = good;
        text[random() % text.size()] = static_cast<char>(random());
        const auto config = read(text);
        if (config) continue;
        ++refused;
        EXPECT_TRUE(config.error().message.starts_with(path + ":")) << config.error().message;
        EXPECT_EQ(printable(config.error().message), config.error().message);
    }
    EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace pinmem::config
