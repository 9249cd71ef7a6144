// A tagged message, as the program asks for it.
#pragma once

#include "base/call.h"

namespace tutti::host {

inline constexpr int kAnySource = -1;

// One end of it, with its arguments already checked.
struct MessageRequest {
  bool sends = false;
  std::byte* data = nullptr;
  size_t bytes = 0;
  DataType type = DataType::Uint8;
  int peer = 0;  // Or kAnySource.
  int64_t tag = 0;
  bool is_synchronous = false;  // A send that ends only once a receive has taken it.
  bool may_be_shorter = false;  // A receive that takes a message of fewer bytes.
  OneSided put{};               // Makes a send a put, which has no tag.
};

struct MessageStatus {
  int peer;
  size_t bytes;
};

}  // namespace tutti::host
