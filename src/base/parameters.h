// The settings as NCCL's Param API shows them.
#pragma once

#include <vector>

#include "base/settings_table.h"

namespace tutti {

// Which typed getter gives a value. As in NCCL, flags and choices have none.
enum class ParameterType { Untyped, Int64, Uint32, Uint64, Text };

struct ParameterValue {
  ParameterType type;
  std::string bytes;  // Text includes its final NUL.
  std::string text;   // Empty if it is unset and has no fixed default.
};

// Every setting but the secret ones.
const std::vector<const SettingRow*>& parameter_rows();
// By its name or an older one. Throws ncclInvalidArgument if there is none.
const SettingRow& find_parameter(std::string_view key);

// What a communicator would get if it were created now.
ParameterValue read_parameter(const SettingRow& row);
std::string describe_parameter(const SettingRow& row);
// To follow "read it with".
const char* getter_for(ParameterType type) noexcept;

}  // namespace tutti
