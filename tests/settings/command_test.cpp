#include "common/json.h"
#include "settings/sandbox.h"

namespace tutti::test {
namespace {

using ConfigCommand = Sandbox;

std::string value_and_source(const cli::Json& list, const std::string& name) {
  for (const cli::Json& item : list.items()) {
    if (item["name"].text() != name) continue;
    return item["value"].text().value_or("null") + " from " + item["source"].text().value_or("");
  }
  return "not listed";
}

TEST_F(ConfigCommand, ShowsEachValueAndItsSource) {
  const std::string conf = write(".nccl.conf", "\nNCCL_ALGO=ring\n");
  const std::string job =
      write("job.toml", "NCCL_BUFFSIZE = '1M'\nNCCL_OFI_X = 1\n[locked]\nTUTTI_TIMEOUT = 9");
  const std::string log = write("job.log", "kept");
  const auto output = run_tutti({{"TUTTI_CONFIG", job},
                                 {"NCCL_MAX_NCHANNELS", "4"},
                                 {"TUTTI_SECRET", "hunter2"},
                                 {"NCCL_NVLS_ENABLE", "mlx5"},
                                 {"NCCL_DEBUG", "INFO"},
                                 {"NCCL_DEBUG_FILE", log}},
                                {"config", "--json"});
  EXPECT_EQ(output.status, 0);
  const cli::Json json = cli::Json::parse(output.out);
  const cli::Json& settings = json["settings"];
  EXPECT_EQ(json["plugin"]["name"].text(), "tutti");
  EXPECT_EQ(value_and_source(settings, "NCCL_ALGO"), "ring from " + conf + ":2");
  EXPECT_EQ(value_and_source(settings, "NCCL_BUFFSIZE"), "1048576 from " + job + ":1");
  EXPECT_EQ(value_and_source(settings, "TUTTI_TIMEOUT"), "9 from " + job + ":4 (locked)");
  EXPECT_EQ(value_and_source(settings, "NCCL_MAX_CTAS"),
            "4 from environment, as NCCL_MAX_NCHANNELS");
  EXPECT_EQ(value_and_source(settings, "TUTTI_SECRET"), "(hidden) from environment");
  EXPECT_EQ(value_and_source(settings, "NCCL_PROTO"), "null from default");
  EXPECT_EQ(value_and_source(json["without_effect"], "NCCL_NVLS_ENABLE"), "mlx5 from environment");
  EXPECT_EQ(value_and_source(json["without_effect"], "NCCL_OFI_X"), "1 from " + job + ":2");
  EXPECT_EQ(file_contents(log), "kept");
}

TEST_F(ConfigCommand, ReportsMistakesAndExplainsSettings) {
  const auto output = run_tutti({{"NCCL_BUFFSIZE", "4x"}, {"NCCL_DEBGU", "INFO"}}, {"config"});
  EXPECT_EQ(output.status, 1);
  EXPECT_THAT(output.out, AllOf(HasSubstr("NCCL_BUFFSIZE=4x"), HasSubstr("mean NCCL_DEBUG?")));
  EXPECT_THAT(run_tutti({{"NCCL_ENV_PLUGIN", "example"}}, {"config", "nccl_socket_ifname"}).out,
              HasSubstr("NCCL_SOCKET_IFNAME = ^docker (plugin example)"));
  EXPECT_EQ(run_tutti({}, {"config", "NCCL_DEBGU"}).status, 2);
}

TEST_F(ConfigCommand, CheckExitsByWhatItFinds) {
  const struct {
    std::string file;
    int status;
    const char* says;
  } cases[] = {
      {write("good.toml", "\xef\xbb\xbf[profile.a]\r\nNCCL_DEBUG = 'INFO'\r\n"), 0,
       "0 errors, 0 warnings"},
      {write("bad.toml", "[profile.a]\nNCCL_DEBUG = 'INOF'"), 1, "bad.toml:2: error: "},
      {write("twice.conf", "NCCL_ALGO=ring\nNCCL_ALGO=tree"), 0, "twice.conf:2: warning: "},
      {write("typo", "export NCCL_SOKET_IFNAME=eth0"), 1, "typo:1: error: "},
      {write("job", "#!/bin/sh\nset -e\nNCCL_DEBUG=INFO"), 2, "source the part"},
      {write("job.sh", "NCCL_DEBUG=${LEVEL:-INFO}"), 2, "run `tutti config`"},
      {write("env", "export NCCL_DEBUG=${LEVEL:-INFO}"), 2, "is a shell script"},
      {write("plain.sh", "#!/bin/sh\nexport NCCL_DEBUG=INFO"), 0, "0 errors"},
      {write("big.toml", std::string(2 << 20, '\n')), 2, "big.toml is larger"},
      {path("absent.toml"), 2, "absent.toml cannot be read"}};
  for (const auto& entry : cases) {
    const auto output = run_tutti({}, {"config", "check", entry.file});
    EXPECT_EQ(output.status, entry.status) << entry.file;
    EXPECT_THAT(output.out + output.err, HasSubstr(entry.says));
  }
}

TEST_F(ConfigCommand, ExampleInTheDocsIsValid) {
  const std::string page = file_contents(DOCS_FOLDER "/plugins.md");
  const size_t start = page.find('\n', page.find("```toml"));
  const std::string file = write("docs.toml", page.substr(start, page.find("```", start) - start));
  EXPECT_THAT(run_tutti({}, {"config", "check", file}).out, HasSubstr("0 errors, 0 warnings"));
}

}  // namespace
}  // namespace tutti::test
