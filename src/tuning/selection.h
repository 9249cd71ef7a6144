// NCCL_ALGO and NCCL_PROTO: "ring,tree;allreduce:^tree".
#pragma once

#include <array>
#include <string_view>

#include "tuning/choice.h"

namespace tutti {

struct Selected {
  // A bit for each Algorithm or Protocol. The bits above stand for algorithms that Tutti lacks.
  unsigned names;
  bool is_specific;  // An entry named this collective.
};

// What a setting allows for each collective.
using Selection = std::array<Selected, kScheduledCollectiveCount>;

// Empty text allows everything. Both throw ncclInvalidUsage for text that they do not understand.
Selection parse_algorithms(std::string_view text);
Selection parse_protocols(std::string_view text);

}  // namespace tutti
