// What two ranks say to each other about a tagged message.
//
// A short message travels Whole. For a long one the sender makes an Offer. A receiver that can read
// the sender's memory does so, and needs nothing more of it. Any other answers Go, and gets the
// bytes as Data, or through the network.
#pragma once

#include "base/types.h"

namespace tutti::host {

enum class FrameKind : uint8_t {
  Padding,  // Up to the end of a ring.
  Whole,
  Offer,
  Go,
  Data,
  Taken,
  Refused,  // It has the size and type of the receive.
};

// Any payload follows it.
struct Frame {
  FrameKind kind = FrameKind::Padding;
  DataType type = DataType::Uint8;
  uint16_t unused = 0;
  uint32_t credit = 0;  // What a send that did not wait has cost. Answers give that back.
  uint64_t payload_bytes = 0;
  uint64_t send = 0;  // The sender's number for the message.
  int64_t tag = 0;
  uint64_t bytes = 0;
  uint64_t address = 0;       // Of an Offer's bytes,
  uint64_t seal_address = 0;  // and of the word that says that they are still on offer.
  uint32_t window = 0;  // These two are OneSided's. A put's offset takes the place of the tag.
  int32_t signal = -1;
};

}  // namespace tutti::host
