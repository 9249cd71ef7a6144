#pragma once

#include <algorithm>

#include "base/error.h"
#include "control/messages/foreigner.h"

namespace tutti::test {

// Whatever a parser accepts must be exactly what its writer would have written.
inline bool parsers_are_faithful(std::span<const std::byte> bytes) {
  const auto equals_input = [&](std::span<const std::byte> written) {
    return std::equal(written.begin(), written.end(), bytes.begin(), bytes.end());
  };
  if (const auto message = wire::parse_body(bytes)) {
    const ByteString frame = wire::to_frame(*message);
    if (wire::parse_length(std::span(frame).first<wire::kLengthBytes>()) != bytes.size() ||
        !equals_input(std::span(frame).subspan(wire::kLengthBytes))) {
      return false;
    }
    // An empty chain can confirm no call, whatever a pulse claims.
    static const CallChain no_calls{};
    const auto* pulse = std::get_if<wire::Pulse>(&*message);
    if (pulse != nullptr && compare(no_calls, 0, pulse->excerpt).agreed != 0) return false;
  }
  wire::Hello hello;
  const size_t received = std::min(bytes.size(), sizeof hello);
  std::copy_n(bytes.begin(), received, reinterpret_cast<std::byte*>(&hello));
  if (recognise_foreigner(hello, received) && received < 12) return false;

  const auto cards = wire::parse_cards(bytes, 1);
  if (cards && !equals_input(wire::to_bytes(cards->front()))) return false;

  ncclUniqueId id{};
  std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof id), reinterpret_cast<std::byte*>(&id));
  try {
    const ncclUniqueId again = wire::to_unique_id(wire::parse_unique_id(id));
    return std::memcmp(&again, &id, sizeof id) == 0;
  } catch (const Error& error) {
    return error.code() == ncclInvalidArgument;
  }
}

}  // namespace tutti::test
