#pragma once

#include <nccl.h>

namespace tutti::comm {

struct Failure {
  ncclResult_t code;
  const char* message;  // Valid until the handler ends.
  int culprit = -1;
};

// The exception being handled, as a result code. Call it only inside a catch block.
Failure current_failure() noexcept;

}  // namespace tutti::comm
