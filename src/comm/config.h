// Reading NCCL's versioned structs, whichever release the caller was compiled for.
#pragma once

#include <nccl.h>

#include <optional>
#include <string>

namespace tutti::comm {

// The part of ncclConfig_t that Tutti acts on.
inline constexpr size_t kMaxNameLength = 256;

struct Config {
  std::optional<bool> blocking;
  std::optional<int> min_ctas;
  std::optional<int> max_ctas;
  std::string name;
  std::string net_name;
  std::optional<int> traffic_class;
  int signal_contexts = 1;      // numRmaCtx
  int signals_per_context = 1;  // numRmaSig
};

// Each throws ncclInvalidArgument for a struct that is not initialized or holds a bad value.
Config read_config(const ncclConfig_t* config);  // Null gives the defaults.
// Gives the launch completion event, or null. The other options are hints.
void* read_collective_config(const ncclCollConfig_t& config);
void check_sim_info(const ncclSimInfo_t* info);

}  // namespace tutti::comm
