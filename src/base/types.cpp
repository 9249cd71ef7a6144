#include "base/types.h"

#include <array>

namespace tutti {
namespace {

template <typename Enum, size_t kCount>
const char* look_up(const std::array<const char*, kCount>& names, Enum value) noexcept {
  return size_t(value) < kCount ? names[size_t(value)] : "unknown";
}

}  // namespace

const char* name_of(DataType type) noexcept {
  return look_up(std::array{"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16",
                            "float32", "float64", "bfloat16", "float8e4m3", "float8e5m2"},
                 type);
}

const char* name_of(ReduceOp op) noexcept {
  return look_up(std::array{"sum", "prod", "max", "min", "avg", "premulsum", "and", "or", "xor",
                            "maximum", "minimum"},
                 op);
}

const char* name_of(Collective kind) noexcept {
  return look_up(std::array{"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce",
                            "AlltoAll", "Gather", "Scatter", "Barrier", "Send", "Recv"},
                 kind);
}

}  // namespace tutti
