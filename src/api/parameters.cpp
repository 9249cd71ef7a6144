// Entry points that read settings: NCCL's Param API.
#include "base/parameters.h"

#include <cstdio>
#include <cstring>

#include "api/boundary.h"
#include "base/per_thread.h"
#include "plugin/environment.h"

namespace tutti::api {
namespace {

// Each lasts until the thread repeats the call that gave it.
struct ParameterAnswers {
  std::string by_handle;
  std::string by_key;
  std::vector<const char*> keys;
};

// A handle is the address of a row, and is compared before it is followed.
const SettingRow& row_of(ncclParamHandle_t handle) {
  for (const SettingRow* row : parameter_rows()) {
    if (static_cast<const void*>(row) == handle) return *row;
  }
  fail(ncclInvalidArgument, "{} is not a handle from ncclParamBind", static_cast<void*>(handle));
}

ParameterValue current_value(const SettingRow& row) {
  load_environment();
  return read_parameter(row);
}

ParameterValue value_for_getter(ncclParamHandle_t handle, std::string_view getter) {
  const SettingRow& row = row_of(handle);
  ParameterValue value = current_value(row);
  if (getter != getter_for(value.type)) {
    fail(ncclInvalidArgument, "{} has another type; read it with {} or ncclParamGetParameter",
         row.name, getter_for(value.type));
  }
  return value;
}

template <typename T>
ncclResult_t get_integer(const char* call, ncclParamHandle_t handle, T* out) noexcept {
  return at_c_boundary(call, Role::Query, [&] {
    T& result = required(out, "out");
    std::memcpy(&result, value_for_getter(handle, call).bytes.data(), sizeof result);
  });
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): an argument is a type.
#define TUTTI_INTEGER_GETTER(name, Type)                   \
  TUTTI_WITH_TWIN(name)                                    \
  ncclResult_t name(ncclParamHandle_t handle, Type* out) { \
    TUTTI_HAND_BACK(name, handle, out);                    \
    return get_integer(#name, handle, out);                \
  }
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

TUTTI_WITH_TWIN(ncclParamBind)
ncclResult_t ncclParamBind(ncclParamHandle_t* out, const char* key) {
  TUTTI_HAND_BACK(ncclParamBind, out, key);
  return at_c_boundary(__func__, Role::Query, [&] {
    const SettingRow& row = find_parameter(&required(key, "key"));
    required(out, "out") = reinterpret_cast<ncclParamHandle_t>(const_cast<SettingRow*>(&row));
  });
}

TUTTI_INTEGER_GETTER(ncclParamGetI8, int8_t)
TUTTI_INTEGER_GETTER(ncclParamGetI16, int16_t)
TUTTI_INTEGER_GETTER(ncclParamGetI32, int32_t)
TUTTI_INTEGER_GETTER(ncclParamGetI64, int64_t)
TUTTI_INTEGER_GETTER(ncclParamGetU8, uint8_t)
TUTTI_INTEGER_GETTER(ncclParamGetU16, uint16_t)
TUTTI_INTEGER_GETTER(ncclParamGetU32, uint32_t)
TUTTI_INTEGER_GETTER(ncclParamGetU64, uint64_t)

TUTTI_WITH_TWIN(ncclParamGetStr)
ncclResult_t ncclParamGetStr(ncclParamHandle_t handle, const char** out) {
  TUTTI_HAND_BACK(ncclParamGetStr, handle, out);
  return at_c_boundary(__func__, Role::Query, [&] {
    const char*& result = required(out, "out");
    std::string& kept = PerThread<ParameterAnswers>::get().by_handle;
    kept = value_for_getter(handle, "ncclParamGetStr").text;
    result = kept.c_str();
  });
}

TUTTI_WITH_TWIN(ncclParamGet)
ncclResult_t ncclParamGet(ncclParamHandle_t handle, void* out, int room, int* length) {
  TUTTI_HAND_BACK(ncclParamGet, handle, out, room, length);
  return at_c_boundary(__func__, Role::Query, [&] {
    char* const target = &required(static_cast<char*>(out), "out");
    required(length, "len") = 0;
    const SettingRow& row = row_of(handle);
    const std::string bytes = current_value(row).bytes;
    if (std::ssize(bytes) > room) {
      fail(ncclInvalidArgument, "{} takes {} bytes, but maxLen is {}", row.name, bytes.size(),
           room);
    }
    *length = int(bytes.copy(target, bytes.size()));
  });
}

TUTTI_WITH_TWIN(ncclParamGetParameter)
ncclResult_t ncclParamGetParameter(const char* key, const char** value, int* length) {
  TUTTI_HAND_BACK(ncclParamGetParameter, key, value, length);
  return at_c_boundary(__func__, Role::Query, [&] {
    required(value, "value") = nullptr;
    required(length, "valueLen") = 0;
    std::string& kept = PerThread<ParameterAnswers>::get().by_key;
    kept = current_value(find_parameter(&required(key, "key"))).text;
    *value = kept.c_str();
    *length = int(kept.size());
  });
}

TUTTI_WITH_TWIN(ncclParamGetAllParameterKeys)
ncclResult_t ncclParamGetAllParameterKeys(const char*** table, int* length) {
  TUTTI_HAND_BACK(ncclParamGetAllParameterKeys, table, length);
  return at_c_boundary(__func__, Role::Query, [&] {
    std::vector<const char*>& keys = PerThread<ParameterAnswers>::get().keys;
    keys.clear();
    for (const SettingRow* row : parameter_rows()) keys.push_back(row->name);
    required(table, "table") = keys.data();
    required(length, "tableLen") = int(keys.size());
  });
}

TUTTI_WITH_TWIN(ncclParamDumpAll)
void ncclParamDumpAll() {
  TUTTI_HAND_BACK(ncclParamDumpAll);
  at_c_boundary(__func__, Role::Query, [] {
    load_environment();
    std::string text = "=== ncclParam Registry Dump ===\n";
    for (const SettingRow* row : parameter_rows()) text += describe_parameter(*row) + '\n';
    std::fputs(text.c_str(), stdout);
  });
}

}  // extern "C"
}  // namespace tutti::api
