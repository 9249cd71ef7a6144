// The values and types of NCCL's own seven keys are those that NCCL 2.32.3 gives.
#include <cstring>
#include <set>

#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

ncclParamHandle_t parameter_handle(const char* key) {
  ncclParamHandle_t handle = nullptr;
  EXPECT_OK(ncclParamBind(&handle, key));
  return handle;
}

std::string parameter_text(const char* key) {
  const char* text = nullptr;
  int length = -1;
  EXPECT_OK(ncclParamGetParameter(key, &text, &length));
  EXPECT_EQ(length, std::strlen(text));
  return text;
}

template <typename T>
T parameter_bytes(const char* key) {
  T value{};
  int length = 0;
  EXPECT_OK(ncclParamGet(parameter_handle(key), &value, sizeof value, &length));
  EXPECT_EQ(length, sizeof value);
  return value;
}

TEST(Parameters, HaveNcclsTypesAndNumbers) {
  parameter_text("NCCL_DEBUG");  // The log is set up before the variables below.
  const Variable level("NCCL_DEBUG", "attn");
  const Variable subsystems("NCCL_DEBUG_SUBSYS", "coll,net");
  const Variable levels("NCCL_DEBUG_LEVELS", "WARN,ATTN");
  const Variable stamps("NCCL_DEBUG_TIMESTAMP_LEVELS", "ATTN,INFO");
  const Variable names("NCCL_SET_THREAD_NAME", "1");
  EXPECT_EQ(parameter_text("NCCL_DEBUG"), "ATTN");
  EXPECT_EQ(parameter_bytes<int32_t>("NCCL_DEBUG"), 6);
  EXPECT_EQ(parameter_text("NCCL_SET_THREAD_NAME"), "TRUE");
  EXPECT_TRUE(parameter_bytes<bool>("NCCL_SET_THREAD_NAME"));
  EXPECT_EQ(parameter_text("NCCL_DEBUG_SUBSYS"), "COLL,NET");
  uint64_t wide = 0;
  EXPECT_OK(ncclParamGetU64(parameter_handle("NCCL_DEBUG_SUBSYS"), &wide));
  EXPECT_EQ(wide, 18);
  uint32_t narrow = 0;
  EXPECT_OK(ncclParamGetU32(parameter_handle("NCCL_DEBUG_LEVELS"), &narrow));
  EXPECT_EQ(narrow, 68);
  EXPECT_OK(ncclParamGetU32(parameter_handle("NCCL_DEBUG_TIMESTAMP_LEVELS"), &narrow));
  EXPECT_EQ(narrow, 72);

  const Variable file("NCCL_DEBUG_FILE", "/dev/null");
  const char* text = nullptr;
  EXPECT_OK(ncclParamGetStr(parameter_handle("NCCL_DEBUG_FILE"), &text));
  parameter_text("NCCL_DEBUG");  // Another call leaves the string alone.
  EXPECT_STREQ(text, "/dev/null");
}

TEST(Parameters, FollowTheEnvironmentAndFallBackOnDefaults) {
  ncclParamHandle_t handle = parameter_handle("NCCL_BUFFSIZE");
  for (const auto& [text, number] : {std::pair{"8M", 8 << 20}, {"", -2}, {"plenty", -2}}) {
    const Variable size("NCCL_BUFFSIZE", text);
    int64_t bytes = 0;
    EXPECT_OK(ncclParamGetI64(handle, &bytes));
    EXPECT_EQ(bytes, number) << text;
  }
  const Variable channels("NCCL_MAX_NCHANNELS", "12");
  EXPECT_EQ(parameter_text("NCCL_MAX_CTAS"), "12");
  EXPECT_EQ(parameter_text("NCCL_MAX_NCHANNELS"), "12");
  const Variable timeout("TUTTI_TIMEOUT", "2min");
  EXPECT_EQ(parameter_bytes<double>("TUTTI_TIMEOUT"), 120);
  const Variable subsystems("NCCL_DEBUG_SUBSYS", "");
  EXPECT_EQ(parameter_bytes<uint64_t>("NCCL_DEBUG_SUBSYS"), 4225);
}

TEST(Parameters, AreAllListedAndDumpedButTheSecret) {
  const Variable secret("TUTTI_SECRET", "swordfish and chips");
  const char** keys = nullptr;
  int count = 0;
  ASSERT_OK(ncclParamGetAllParameterKeys(&keys, &count));
  testing::internal::CaptureStdout();
  ncclParamDumpAll();
  const std::string dump = testing::internal::GetCapturedStdout();
  const std::set<std::string> names(keys, keys + count);
  EXPECT_EQ(names.size(), count);
  EXPECT_THAT(names,
              testing::IsSupersetOf({"NCCL_DEBUG_TIMESTAMP_FORMAT", "NCCL_ALGO", "TUTTI_TIMEOUT"}));
  for (const std::string& name : names) {
    std::array<char, 5000> bytes{};
    int length = 0;
    EXPECT_OK(ncclParamGet(parameter_handle(name.c_str()), bytes.data(), bytes.size(), &length));
    EXPECT_GT(length, 0) << name;
    EXPECT_THAT(dump, testing::HasSubstr("\n" + name + ": "));
  }
  EXPECT_THAT(dump, testing::Not(testing::HasSubstr("swordfish")));
  ncclParamHandle_t handle = nullptr;
  EXPECT_REFUSED(ncclParamBind(&handle, "TUTTI_SECRET"), ncclInvalidArgument, "is a secret");
}

TEST(Parameters, RefuseBadArguments) {
  ncclParamHandle_t handle = nullptr;
  EXPECT_REFUSED(ncclParamBind(&handle, "NCCL_NO_SUCH"), ncclInvalidArgument,
                 "NCCL_NO_SUCH is not a setting");
  EXPECT_REFUSED(ncclParamBind(&handle, nullptr), ncclInvalidArgument, "key is NULL");
  EXPECT_REFUSED(ncclParamBind(nullptr, "NCCL_DEBUG"), ncclInvalidArgument, "out is NULL");
  int32_t number = 77;
  EXPECT_REFUSED(ncclParamGetI32(reinterpret_cast<ncclParamHandle_t>(&number), &number),
                 ncclInvalidArgument, "not a handle");
  handle = parameter_handle("NCCL_DEBUG_SUBSYS");
  EXPECT_REFUSED(ncclParamGetI32(handle, &number), ncclInvalidArgument,
                 "read it with ncclParamGetU64");
  const char* text = nullptr;
  EXPECT_REFUSED(ncclParamGetStr(handle, &text), ncclInvalidArgument, "another type");
  EXPECT_REFUSED(ncclParamGetU64(handle, nullptr), ncclInvalidArgument, "out is NULL");
  int length = 1;
  EXPECT_REFUSED(ncclParamGet(handle, &number, sizeof number, &length), ncclInvalidArgument,
                 "takes 8 bytes, but maxLen is 4");
  EXPECT_EQ(number, 77);
  EXPECT_EQ(length, 0);
}

}  // namespace
}  // namespace tutti::comm_test
