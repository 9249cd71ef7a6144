// Ranges for Nsight Systems and other NVTX tools, in the domain that NCCL uses.
#pragma once

#include <cstdint>

namespace tutti::nvtx {

// The first call lets a tool attach, as NVTX_INJECTION64_PATH asks.
bool has_tool() noexcept;

// Lasts for a scope. Without a tool, or with a null name, it does nothing.
class Range {
 public:
  Range(const char* name, uint64_t payload) noexcept;
  Range(const Range&) = delete;
  ~Range();

 private:
  const bool is_pushed_;
};

}  // namespace tutti::nvtx
