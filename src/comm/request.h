// From a caller's arguments to a checked Call.
#pragma once

#include <nccl.h>

#include <optional>

#include "base/call.h"

namespace tutti::comm {

class Communicator;

// A call as the program made it. Any field may be wrong.
struct Request {
  Collective kind;
  const void* send = nullptr;
  void* receive = nullptr;
  size_t count = 0;
  int type = ncclUint8;
  int op = ncclSum;
  int root = 0;  // Or the peer.
  void* stream = nullptr;
  const ncclCollConfig_t* config = nullptr;
  std::optional<const void*> bias = {};
};

struct CheckedCall {
  Call call;
  void* event = nullptr;  // To record after the call.

  // A collective of no elements is dropped. A send or receive of none still needs its match.
  bool has_work() const noexcept { return call.count > 0 || call.kind >= Collective::Barrier; }
};

// These throw ncclInvalidArgument, and touch no buffer.
DataType check_type(const Communicator& comm, int type);
void check_stream(const Communicator& comm, void* stream);
CheckedCall check_request(Communicator& comm, const Request& request);

}  // namespace tutti::comm
