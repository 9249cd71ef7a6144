#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "base/settings.h"
#include "plugin/environment.h"
#include "settings/sandbox.h"

namespace tutti::test {
namespace {

using Loader = Sandbox;

std::string mock(const std::string& variant) {
  return MOCK_FOLDER "/libnccl-env-" + variant + ".so";
}

std::function<void()> expect_host_id(const std::string& expected) {
  return [expected] {
    load_environment();
    EXPECT_EQ(read_settings().host_id, expected);
  };
}

TEST_F(Loader, UsesTheNewestVersionInPlaceOfTheEnvironment) {
  for (const std::string variant : {"both", "v2_only", "v1_only"}) {
    const auto output = in_child({{"NCCL_ENV_PLUGIN", mock(variant)},
                                  {"MOCK_NCCL_DEBUG", "INFO"},
                                  {"MOCK_NCCL_NVLS_ENABLE", "mlx5"},
                                  {"NCCL_HOSTID", "unseen"}},
                                 expect_host_id(""));
    const bool newest = variant != "v1_only";
    EXPECT_THAT(output.out, AllOf(HasSubstr(newest ? "Using mock (v2)" : "Using mock (v1)"),
                                  HasSubstr("mock init 2.32.3+tutti"), HasSubstr("This is Tutti"),
                                  HasSubstr("NCCL_NVLS_ENABLE=mlx5 has no effect")));
    EXPECT_EQ(occurrences(output.out, "NCCL INFO mock says 100%\n"), newest ? 1U : 0U);
  }
}

TEST_F(Loader, ThreadsGetWholeValuesFromAPluginThatReusesItsString) {
  const ChildEnvironment environment = {
      {"NCCL_ENV_PLUGIN", mock("both")}, {"MOCK_NCCL_HOSTID", "host"}, {"MOCK_NCCL_ALGO", "ring"}};
  const auto output = in_child(environment, [] {
    std::vector<std::jthread> threads(8);
    for (auto& thread : threads) {
      thread = std::jthread([] {
        for (int i = 0; i < 20; ++i) {
          load_environment();
          const Settings settings = read_settings();
          EXPECT_EQ(settings.host_id + settings.algorithms, "hostring");
        }
      });
    }
  });
  EXPECT_EQ(occurrences(output.out, "mock init"), 1U);
  EXPECT_EQ(occurrences(output.out, "mock finalize"), 1U);
}

TEST_F(Loader, FinalizesOnceAndThenLeavesThePluginAlone) {
  const ChildEnvironment environment = {{"NCCL_ENV_PLUGIN", mock("both")},
                                        {"NCCL_HOSTID", "environment"},
                                        {"MOCK_NCCL_HOSTID", "plugin"}};
  const auto output = in_child(environment, [] {
    atexit([] { printf("late read: %s\n", read_settings().host_id.c_str()); });
    load_environment();
    if (fork() == 0) exit(0);
    wait(nullptr);
  });
  EXPECT_THAT(output.out,
              ::testing::EndsWith("late read: plugin\nmock finalize\nlate read: environment\n"));
}

TEST_F(Loader, UnusablePluginWarnsAndFallsBack) {
  const std::pair<std::string, const char*> cases[] = {
      {mock("failing"), "failed with result 2"},
      {mock("no_symbol"), "exports neither"},
      {mock("no_getenv"), "has no getEnv"},
      {"absent", "libnccl-env-absent.so"},
      {write("text.so", "not a library"), "text.so: "}};
  for (const auto& [choice, cause] : cases) {
    const auto output =
        in_child({{"NCCL_ENV_PLUGIN", choice}, {"NCCL_HOSTID", "kept"}}, expect_host_id("kept"));
    EXPECT_THAT(output.err, AllOf(HasSubstr(choice), HasSubstr(cause), HasSubstr("falling back")));
    EXPECT_EQ(occurrences(output.err, "\n"), 1U);
    EXPECT_THAT(output.out, Not(HasSubstr("mock finalize")));
  }
}

TEST_F(Loader, FindsPluginsByNcclsRules) {
  ASSERT_EQ(symlink(mock("v2_only").c_str(), path("libnccl-env.so").c_str()), 0);
  const std::pair<const char*, const char*> cases[] = {
      {"", "mock (v2)"},    {"v1_only", "mock (v1)"},    {"libnccl-env-v1_only.so", "mock (v1)"},
      {"None", "built-in"}, {"example", "example (v2)"}, {"tutti", "tutti (v2)"}};
  for (const auto& [choice, plugin] : cases) {
    const auto output = run_tutti(
        {{"NCCL_ENV_PLUGIN", choice}, {"LD_LIBRARY_PATH", path("") + ":" MOCK_FOLDER}}, {"config"});
    EXPECT_EQ(output.status, 0) << output.out;
    EXPECT_THAT(output.out, HasSubstr(std::string("Plugin: ") + plugin));
  }
}

TEST_F(Loader, ConfFilesApplyInNcclsOrder) {
  write(".nccl.conf", "NCCL_HOSTID=home\nNCCL_HOSTID=second\n");
  const std::string chosen = write("job.conf", "NCCL_ALGO=ring\n");
  in_child({}, expect_host_id("home"));
  in_child({{"NCCL_HOSTID", "environment"}}, expect_host_id("environment"));
  in_child({{"NCCL_CONF_FILE", chosen}}, expect_host_id(""));
  write(".nccl.conf", "NCCL_ENV_PLUGIN=" + mock("v1_only") + "\nMOCK_NCCL_HOSTID=through getenv");
  in_child({}, expect_host_id("through getenv"));
}

TEST_F(Loader, UntidyConfFilesReadAsCleanOnes) {
  std::string utf16 = "\xff\xfe";
  for (const char letter : std::string("NCCL_HOSTID=a=b\r\n")) utf16 += {letter, '\0'};
  for (const std::string& text : std::vector<std::string>{
           "NCCL_HOSTID=a=b", "# note\r\n\r\nNCCL_HOSTID=a=b\r\n", "X=1\rNCCL_HOSTID=a=b\r",
           "\xef\xbb\xbfNCCL_HOSTID=a=b\n", "  NCCL_HOSTID \t=  a=b  \n", "NCCL_HOSTID=\"a=b\"\n",
           "export NCCL_HOSTID='a=b' # note\n", "NCCL_HOSTID=a=b # note\n",
           "NCCL_HOSTID\xc2\xa0=a=b", utf16, std::string("# caf\xe9 \0\nNCCL_HOSTID=a=b", 24)}) {
    write(".nccl.conf", text);
    EXPECT_THAT(in_child({}, expect_host_id("a=b")).err, IsEmpty()) << text;
  }
}

TEST_F(Loader, UnusableConfFilesAreNamed) {
  const std::pair<std::string, const char*> cases[] = {
      {write("big.conf", "NCCL_HOSTID=x\n" + std::string(2 << 20, '#')), " is larger than"},
      {write("wide.conf", std::string("A\0=\0b\0c\0d\0\n\0", 12)), " has zero bytes"},
      {"/dev/zero", " is larger than"},
      {path("absent.conf"), " cannot be read"},
      {path(""), " cannot be read"},
      {write("bad.conf", "\nNCCL_HOSTID=\"open\n"), "2: this line"}};
  for (const auto& [file, cause] : cases) {
    EXPECT_THAT(in_child({{"NCCL_CONF_FILE", file}}, expect_host_id("")).err,
                HasSubstr(file + ':' + cause));
  }
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  in_child({{"NCCL_CONF_FILE", "pipe"}}, expect_host_id(""));
}

}  // namespace
}  // namespace tutti::test
