#include <fmt/core.h>

#include <fstream>
#include <random>

#include "base/error.h"
#include "base/settings_agreement.h"
#include "base/settings_names.h"
#include "base/settings_source.h"
#include "settings/sandbox.h"

namespace tutti::test {
namespace {

using SettingsTable = Sandbox;

std::optional<double> number_for(const char* name, std::string_view text) {
  const auto value = parse_setting(find_setting(name)->form, text);
  return value ? std::optional(value->number) : std::nullopt;
}

TEST(SettingForms, ReadWholeTextOrNothing) {
  const struct {
    const char* name;
    const char* text;
    std::optional<double> number;
  } cases[] = {{"NCCL_BUFFSIZE", "4194304", 4194304},
               {"NCCL_BUFFSIZE", "0x400000", 4194304},
               {"NCCL_BUFFSIZE", " 4 MiB ", 4194304},
               {"NCCL_BUFFSIZE", "64k", 65536},
               {"NCCL_BUFFSIZE", "4x", {}},
               {"NCCL_BUFFSIZE", "-1", {}},
               {"NCCL_BUFFSIZE", "0", {}},
               {"NCCL_BUFFSIZE", "4096.5", {}},
               {"NCCL_BUFFSIZE", "4,194,304", {}},
               {"NCCL_BUFFSIZE", "99999999999999999999", {}},
               {"NCCL_BUFFSIZE", "17179869185G", {}},
               {"NCCL_MAX_CTAS", "010", 8},
               {"NCCL_MAX_CTAS", "08", {}},
               {"NCCL_MAX_CTAS", "1k", {}},
               {"TUTTI_TIMEOUT", "0.25", 0.25},
               {"TUTTI_TIMEOUT", "250ms", 0.25},
               {"TUTTI_TIMEOUT", "2min", 120},
               {"TUTTI_TIMEOUT", "nan", {}},
               {"TUTTI_TIMEOUT", "inf", {}},
               {"TUTTI_TIMEOUT", "-0", {}},
               {"TUTTI_TIMEOUT", "1,5", {}},
               {"NCCL_SHM_DISABLE", "True", 1},
               {"NCCL_SHM_DISABLE", "off", 0},
               {"NCCL_SHM_DISABLE", "maybe", {}},
               {"TUTTI_DEVICE", "GPU", 2},
               {"NCCL_DEBUG_SUBSYS", "init, Net", 0x11},
               {"NCCL_DEBUG_SUBSYS", "^INIT", 0x3fffe},
               {"NCCL_DEBUG_SUBSYS", "ALL", 0x3ffff},
               {"NCCL_DEBUG_SUBSYS", "INIT,NTE", {}}};
  for (const auto& entry : cases) {
    EXPECT_EQ(number_for(entry.name, entry.text), entry.number) << entry.name << '=' << entry.text;
  }
}

TEST(SettingForms, SpellingGivesTheSameValueBack) {
  std::mt19937 random(6);
  size_t accepted = 0;
  for (int i = 0; i < 500; ++i) {
    constexpr std::string_view kLetters = "0011234567899xkKMms.-^,";
    std::string text(1 + random() % 5, ' ');
    for (char& letter : text) letter = kLetters[random() % kLetters.size()];
    for (const SettingRow& row : settings_table()) {
      const auto value = parse_setting(row.form, text);
      if (!value) continue;
      ++accepted;
      EXPECT_TRUE(parse_setting(row.form, spell_setting(row.form, *value)) == value) << text;
    }
  }
  EXPECT_GT(accepted, 1000U);
}

TEST(SettingForms, StatedDefaultsAreTheRealOnes) {
  for (const SettingRow& row : settings_table()) {
    const auto actual = row.field.load != nullptr ? row.field.load(Settings{}) : std::nullopt;
    EXPECT_TRUE(!actual || parse_setting(row.form, row.default_text) == actual) << row.name;
  }
}

TEST_F(SettingsTable, FillsTheFields) {
  const auto output = in_child({{"TUTTI_DEVICE", "host"},
                                {"TUTTI_TIMEOUT", "1.5"},
                                {"TUTTI_GPU_WAIT", "stream"},
                                {"TUTTI_CPU_ISA", "avx2"},
                                {"TUTTI_SINGLE_COPY", "0"},
                                {"NCCL_SOCKET_FAMILY", "AF_INET6"},
                                {"NCCL_COMM_BLOCKING", "0"},
                                {"NCCL_MIN_NCHANNELS", "2"},
                                {"NCCL_MAX_NCHANNELS", "4"},
                                {"NCCL_MAX_CTAS", "8"},
                                {"NCCL_BUFFSIZE", ""}},
                               [] {
                                 const Settings settings = read_settings();
                                 EXPECT_EQ(settings.device, DeviceChoice::Host);
                                 EXPECT_EQ(settings.timeout_seconds, 1.5);
                                 EXPECT_EQ(settings.gpu_wait, GpuWait::Stream);
                                 EXPECT_EQ(settings.cpu_isa, CpuIsa::Avx2);
                                 EXPECT_FALSE(settings.single_copy);
                                 EXPECT_EQ(settings.socket_family, SocketFamily::Ipv6);
                                 EXPECT_EQ(settings.blocking, std::optional(false));
                                 EXPECT_EQ(settings.min_ctas, 2);
                                 EXPECT_EQ(settings.max_ctas, 8);
                                 EXPECT_FALSE(settings.buffer_bytes);
                               });
  EXPECT_THAT(output.out + output.err, IsEmpty());
}

TEST_F(SettingsTable, NumbersMeanWhatTheyMeanInNccl) {
  const struct {
    const char *name, *text;
    const char* meaning;  // Null for "as if unset".
  } cases[] = {{"NCCL_NET_GDR_LEVEL", "10", "SYS"},
               {"NCCL_NET_GDR_LEVEL", "0", "LOC"},
               {"NCCL_P2P_LEVEL", "0x2", "PXB"},
               {"NCCL_P2P_LEVEL", "P2C", "P2C"},
               {"NCCL_P2P_DISABLE", "01", "1"},
               {"NCCL_SHM_DISABLE", "2", "0"},
               {"NCCL_IB_DISABLE", "2", "1"},
               {"NCCL_COMM_BLOCKING", "-1", nullptr},
               {"NCCL_MIN_NCHANNELS", "0", nullptr},
               {"NCCL_MAX_CTAS", "0", nullptr},
               {"NCCL_MAX_NCHANNELS", "0", "1"},
               {"NCCL_MAX_NCHANNELS", "-2", nullptr},
               {"NCCL_MIN_NRINGS", "4", "4"},
               {"NCCL_SOCKET_NTHREADS", "32", "16"},
               {"NCCL_IB_GID_INDEX", "-1", nullptr},
               {"NCCL_IB_PCI_RELAXED_ORDERING", "2", "1"},
               {"NCCL_IB_RETRY_CNT", "13", "7"},
               {"NCCL_IB_TC", "106", "106"},
               {"NCCL_GRAPH_REGISTER", "2", "1"},
               {"NCCL_WIN_ENABLE", "-1", "1"},
               {"NCCL_IB_SPLIT_DATA_ON_QPS", "2", "0"},
               {"NCCL_IB_PCI_RELAXED_ORDERING", "3", "0"},
               {"NCCL_IB_ADAPTIVE_ROUTING", "-2", nullptr},
               {"NCCL_IB_MERGE_NICS", "2", "1"},
               {"NCCL_BUFFSIZE", "-2", nullptr},
               {"NCCL_BUFFSIZE", "2000000000", "1G"}};
  for (const auto& entry : cases) {
    const auto output = in_child({{entry.name, entry.text}}, [&] {
      read_settings();
      const auto meant = entry.meaning == nullptr
                             ? std::nullopt
                             : parse_setting(find_setting(entry.name)->form, entry.meaning);
      EXPECT_TRUE(read_setting(entry.name) == meant) << entry.name << '=' << entry.text;
    });
    EXPECT_THAT(output.err, IsEmpty());
  }
}

TEST_F(SettingsTable, EverySwitchOfNcclsTakesAnyNumber) {
  ChildEnvironment environment;
  for (const SettingRow& row : settings_table()) {
    if (row.form.type == SettingForm::Type::Flag) environment[row.name] = "7";
  }
  EXPECT_THAT(in_child(environment, read_settings).err,
              AllOf(HasSubstr("TUTTI_ENCRYPT=7 is not valid"), Not(HasSubstr("WARN NCCL_"))));
}

TEST_F(SettingsTable, MistakeWarnsOnceAndKeepsTheDefault) {
  const struct {
    std::string name, text, advice;
  } cases[] = {{"NCCL_BUFFSIZE", "4x", "bytes from"},
               {"NCCL_BUFFSIZE", "-1", "bytes from"},
               {"NCCL_SHM_DISABLE", "maybe", "0 or 1"},
               {"NCCL_DEBUG", "INOF", "did you mean INFO?"},
               {"NCCL_SOKET_IFNAME", "eth0", "NCCL_SOCKET_IFNAME?"},
               {"NCCL_IB_DISABEL", "1", "NCCL_IB_DISABLE?"},
               {"NCCL_DISABLE_P2P", "1", "NCCL_P2P_DISABLE?"},
               {"NCCL_NVLS_DISABLE", "1", "mean NCCL_NVLS_ENABLE=0?"},
               {"NCCL_IB_ENABLE", "0", "mean NCCL_IB_DISABLE=1?"},
               {"NCCL_P2P_ENABLE", "maybe", "mean NCCL_P2P_DISABLE?"},
               {"NCCL_DEBUG_LEVEL", "INFO", "mean NCCL_DEBUG?"},
               {"NCCL_SOCKET_NAME", "eth0", "mean NCCL_SOCKET_IFNAME?"},
               {"NCCL_SOKET_IFNAM", "eth0", "mean NCCL_SOCKET_IFNAME?"},
               {"NCLL_DEBUG", "INFO", "NCCL_DEBUG?"},
               {"nccl_debug", "INFO", "NCCL_DEBUG?"},
               {"TUTTI_FRUTTI", "1", "tutti config"}};
  for (const auto& entry : cases) {
    const auto output = in_child({{entry.name, entry.text}}, [] {
      read_settings();
      const Settings settings = read_settings();
      EXPECT_FALSE(settings.buffer_bytes || settings.shm_disable || settings.p2p_disable);
    });
    EXPECT_EQ(occurrences(output.err, "\n"), 1U) << output.err;
    EXPECT_THAT(output.err,
                AllOf(HasSubstr(entry.name + '=' + entry.text), HasSubstr(entry.advice)));
  }
}

TEST(SettingNames, AnotherShortWordIsNoSlip) {
  for (const char* name : {"NCCL_NET_DISABLE", "NCCL_NIC_ENABLE"})
    EXPECT_EQ(nearest_setting_name(name), "") << name;
}

TEST_F(SettingsTable, OtherProgramsVariablesAreListedWithoutWarning) {
  ChildEnvironment environment;
  const auto real = {
      "NCCL_NVLS_ENABLE",    "NCCL_VERSION",    "NCCL_PLUGIN_PATH",  "NCCL_TIMEOUT",
      "NCCL_DEBUG_FLAG",     "NCCL_HOME",       "NCCL_TESTS_DEVICE", "NCCL_ASYNC_ERROR_HANDLING",
      "NCCL_FASTRAK_IFNAME", "NCCL_LL_BUFFSIZE"};
  for (const char* name : real) environment[name] = "1";
  for (const char* name : {"TUTTI_TEST_X", "RCCL_DEBUG", "TORCH_NCCL_DEBUG"})
    environment[name] = "1";
  EXPECT_THAT(in_child(environment, read_settings).err, IsEmpty());
  environment["NCCL_DEBUG"] = "INFO";
  const std::string log = in_child(environment, read_settings).out;
  for (const char* name : real) EXPECT_THAT(log, HasSubstr(name + std::string("=1 has no effect")));
  EXPECT_THAT(log,
              AllOf(HasSubstr("NCCL_DEBUG set by environment to INFO"), Not(HasSubstr("WARN"))));
}

TEST_F(SettingsTable, SecretIsNeverPrinted) {
  for (const char* name : {"TUTTI_SECRET", "TUTTI_SECERT", "NCCL_SECRET", "tutti_secret"}) {
    const auto output = in_child({{name, "hunter2"}, {"NCCL_DEBUG", "INFO"}}, read_settings);
    EXPECT_THAT(output.out + output.err, AllOf(HasSubstr(name), Not(HasSubstr("hunter2"))));
  }
}

TEST_F(SettingsTable, DifferenceBetweenEnvironmentsIsRefusedByName) {
  in_child({{"NCCL_ALGO", "ring"}, {"NCCL_BUFFSIZE", "1M"}}, [] {
    Settings settings = read_settings();
    std::vector<std::string> ranks = {describe_shared_settings(settings)};
    setenv("NCCL_ALGO", "Ring", 1);
    setenv("NCCL_BUFFSIZE", "1048576", 1);
    setenv("TUTTI_TIMEOUT", "5", 1);
    ranks.push_back(describe_shared_settings(read_settings()));
    EXPECT_NO_THROW(agree_on_settings(settings, ranks));
    unsetenv("NCCL_BUFFSIZE");
    ranks.push_back(describe_shared_settings(read_settings()));
    EXPECT_THAT([&] { agree_on_settings(settings, ranks); },
                ::testing::ThrowsMessage<Error>(
                    HasSubstr("NCCL_BUFFSIZE is 1048576 on rank 0 but unset on rank 2")));
  });
}

std::string reference_table() {
  std::string text = "| Name | Meaning | Takes | Default | Scope |\n|---|---|---|---|---|\n";
  for (const SettingRow& row : settings_table()) {
    constexpr const char* kScopes[] = {"rank", "shared", "process", "loader"};
    const auto& [first, second] = row.older_names;
    const auto older = first ? fmt::format(" Older names: `{}`, `{}`.", first, second) : "";
    const bool is_text = row.form.type >= SettingForm::Type::Text;
    text += fmt::format("| `{}` | {}{} | {} | {} | {} |\n", row.name, row.meaning, older,
                        is_text ? "text" : describe_form(row.form), row.default_text,
                        kScopes[int(row.scope)]);
  }
  return text;
}

TEST(SettingsDocs, ReferenceIsCurrent) {
  const std::string path = DOCS_FOLDER "/settings.md";
  const std::string page = file_contents(path);
  const size_t start = page.find("| Name | Meaning |");
  ASSERT_NE(start, std::string::npos);
  const std::string current = page.substr(0, start) + reference_table();
  if (getenv("TUTTI_TEST_UPDATE_DOCS") != nullptr) std::ofstream(path) << current;
  EXPECT_EQ(file_contents(path), current) << "run this test with TUTTI_TEST_UPDATE_DOCS=1";
}

}  // namespace
}  // namespace tutti::test
