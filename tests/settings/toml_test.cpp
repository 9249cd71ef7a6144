#include <fmt/core.h>

#include <random>

#include "base/host_patterns.h"
#include "settings/sandbox.h"
#include "toml_config/snapshot.h"

namespace tutti::test {
namespace {

TextFile toml_file(std::string text, std::string path = "f.toml") {
  TextFile file;
  file.path = std::move(path);
  file.text = std::move(text);
  return file;
}

config::Snapshot resolved(const std::string& text, const config::Context& context = {}) {
  return config::resolve(std::vector{toml_file(text)}, context);
}

std::string host_id_in(const config::Snapshot& snapshot) {
  return snapshot.values.at("NCCL_HOSTID").text;
}

std::string described(const config::Problems& problems) {
  std::string text;
  for (const auto& problem : problems) text += problem.describe() + '\n';
  return text;
}

std::string problems_in(const std::string& text) {
  return described(config::check_all_sections(toml_file(text), {}));
}

TEST(TomlConfig, HostPatternsMatch) {
  const struct {
    const char* pattern;
    const char* host;
    bool matches;
  } cases[] = {{"gpu-*", "GPU-7.example.org", true},
               {"*.example.org", "a.example.org", true},
               {"gpu", "gpu1", false},
               {"gpu?", "gpu1.x", true},
               {"n[ab]", "nb", true},
               {"n[01-16]", "n09", true},
               {"n[01-16]", "n17", false},
               {"n[01-16]", "n1", false},
               {"n[8-120]", "n99", true},
               {"n[8-120]", "n099", false},
               {"r[1-2]-n[3,10-12]*", "r2-n11b", true},
               {"r[1-2]-n[3,10-12]", "r2-n4", false},
               {"n[12]", "n2", true},
               {"n[ab][0-999999]", "nb765432", true},
               {"n[", "n1", false}};
  for (const auto& entry : cases) {
    EXPECT_EQ(host_matches(entry.pattern, entry.host), entry.matches)
        << entry.pattern << ' ' << entry.host;
  }
}

TEST(TomlConfig, AStrayByteCostsOnlyTheValueThatHasIt) {
  const std::string text = "# caf\xe9\nNCCL_HOSTID = 'a'\n[profile.'\xfc']\nNCCL_NET = 'b\xff'\n";
  EXPECT_EQ(host_id_in(resolved(text.substr(0, text.rfind("NCCL_NET")))), "a");
  EXPECT_THAT(problems_in(text), testing::StartsWith("f.toml:4: the value of NCCL_NET has a byte"));
}

TEST(TomlConfig, ProfilesBeatHostsWhichBeatPlainEntries) {
  const std::string text = R"(
      NCCL_HOSTID = "plain"
      [profile.b]
      NCCL_HOSTID = "b"
      [profile.a]
      NCCL_HOSTID = "a"
      [profile.a.host.gpu1]
      NCCL_HOSTID = "a on gpu1"
      [host."gpu*"]
      NCCL_HOSTID = "any gpu"
      [host."*2"]
      NCCL_HOSTID = "later section")";
  EXPECT_EQ(host_id_in(resolved(text, {"cpu", {}, {}})), "plain");
  EXPECT_EQ(host_id_in(resolved(text, {"gpu1", {}, {}})), "any gpu");
  EXPECT_EQ(host_id_in(resolved(text, {"gpu2", {}, {}})), "later section");
  EXPECT_EQ(host_id_in(resolved(text, {"gpu2", {}, {"b", "a"}})), "a");
  EXPECT_EQ(host_id_in(resolved(text, {"gpu1", {}, {"a"}})), "a on gpu1");
  EXPECT_EQ(host_id_in(resolved(text, {"gpu1", {}, {"a", "b"}})), "b");
  EXPECT_THAT(described(resolved("[profile.debug]", {"", {}, {"debgu"}}).problems),
              HasSubstr("did you mean debug?"));
}

TEST(TomlConfig, ValuesAreSpeltAsNcclReadsThem) {
  const auto snapshot = resolved(R"(
      NCCL_BUFFSIZE = "8M"
      NCCL_SHM_DISABLE = true
      NCCL_SOCKET_FAMILY = "af_inet"
      NCCL_IB_HCA = ["mlx5_0", "mlx5_1"]
      export NCCL_HOSTID=a\b # pasted)");
  EXPECT_THAT(described(snapshot.problems), IsEmpty());
  EXPECT_EQ(snapshot.values.at("NCCL_BUFFSIZE").text, "8388608");
  EXPECT_EQ(snapshot.values.at("NCCL_SHM_DISABLE").text, "1");
  EXPECT_EQ(snapshot.values.at("NCCL_SOCKET_FAMILY").text, "AF_INET");
  EXPECT_EQ(snapshot.values.at("NCCL_IB_HCA").text, "mlx5_0,mlx5_1");
  EXPECT_EQ(host_id_in(snapshot), "a\\b");
}

TEST(TomlConfig, SubstitutesLikeAShell) {
  const config::Context context{"", {{"SET", "x"}, {"EMPTY", ""}, {"RAW", "${SET}"}}, {}};
  const std::pair<const char*, const char*> cases[] = {{"<${SET}${SET}>", "<xx>"},
                                                       {"${SET:-d}", "x"},
                                                       {"${EMPTY:-d}", "d"},
                                                       {"a${EMPTY}", "a"},
                                                       {"${NONE:-${NONE:-${SET}}}", "x"},
                                                       {"${NCCL_ALGO}", "ring"},
                                                       {"${NCCL_HOSTID:-own}", "own"},
                                                       {"$${SET} $SET $$", "${SET} $SET $$"},
                                                       {"${RAW}", "${SET}"}};
  for (const auto& [text, expected] : cases) {
    const auto snapshot =
        resolved(fmt::format("NCCL_ALGO='ring'\nNCCL_HOSTID='{}'", text), context);
    EXPECT_EQ(host_id_in(snapshot), expected);
    EXPECT_THAT(described(snapshot.problems), IsEmpty());
  }
}

TEST(TomlConfig, ProblemsNameFileLineAndRemedy) {
  const std::pair<const char*, const char*> cases[] = {
      {"NCCL_SOKET_IFNAME = 'eth0'", "did you mean NCCL_SOCKET_IFNAME?"},
      {"debug = 'INFO'", "did you mean NCCL_DEBUG?"},
      {"NCCL_BUFFSIZE = -1", "bytes from"},
      {"NCCL_DEBUG = INFO", "write NCCL_DEBUG = \"INFO\""},
      {"NCCL_ALGO = 'rnig'", "use one of"},
      {"[lockd]", "did you mean locked?"},
      {"[[host]]", "single brackets"},
      {"[$]", "not valid TOML"},
      {"version = 2", "version = 1"},
      {"NCCL_ENV_PLUGIN = 'x'", "in the environment"},
      {"NCCL_HOSTID = '${OPEN'", "closing }"},
      {"NCCL_HOSTID = '${A:=b}'", "${NAME:-default}"},
      {"NCCL_HOSTID = '${NONE}'", "NONE is not set"},
      {"FI_PROVIDER = 'efa'", "no value refers"},
      {"profile.x.NCCL_MAX_CTAS = '${NONE:-many}'", "NCCL_MAX_CTAS=many"},
      {"host.x = {A = '${B}', B = '${A}'}", "cycle A -> B -> A"}};
  for (const auto& [line, remedy] : cases) {
    const std::string problems = problems_in(std::string("# comment\n") + line);
    EXPECT_THAT(problems, AllOf(HasSubstr("f.toml:2: "), HasSubstr(remedy))) << line;
    EXPECT_EQ(occurrences(problems, "\n"), 1U) << problems;
  }
  EXPECT_THAT(problems_in("TUTTI_SECRET = hunter2"), Not(HasSubstr("hunter2")));
}

TEST(TomlConfig, RefusesRunawayInput) {
  std::string doubling = "V0 = 'xx'\n";
  std::string chain = "V3000 = 'x'\n";
  std::string dotted;
  for (int i = 0; i < 3000; ++i) {
    if (i < 60) doubling += fmt::format("V{0} = '${{V{1}}}${{V{1}}}'\n", i + 1, i);
    chain += fmt::format("V{} = '${{V{}}}'\n", i, i + 1);
    dotted += "a.a.a.";
  }
  EXPECT_THAT(problems_in(doubling), HasSubstr("V12: it grows past"));
  EXPECT_THAT(problems_in(chain), HasSubstr("nested more than"));
  EXPECT_THAT(problems_in(dotted + "a = 1"), HasSubstr("longer than"));
}

TEST(TomlConfig, DamagedFilesNeverYieldAnInvalidValue) {
  const std::string sample =
      "version = 1\nNCCL_MAX_CTAS = \"${N:-12}\"\n[host.\"n[1-2]\".locked]\n"
      "NCCL_IB_HCA = ['a', 1.5]\n[profile.p]\nNCCL_SHM_DISABLE = true\n";
  constexpr std::string_view kDamage = "[]{}\"'$.,=:-#\\\n x9\xff";
  std::mt19937 random(6);
  for (int i = 0; i < 1000; ++i) {
    std::string text = sample;
    for (int j = 0; j < 2; ++j) text[random() % text.size()] = kDamage[random() % kDamage.size()];
    const auto snapshot = resolved(text, {"n1", {}, {"p"}});
    const auto found = snapshot.values.find("NCCL_MAX_CTAS");
    if (found == snapshot.values.end()) continue;
    EXPECT_THAT(found->second.text, ::testing::MatchesRegex("[ 0-9]*")) << text;
  }
}

}  // namespace
}  // namespace tutti::test
