#pragma once

#include "base/error.h"
#include "control/messages/wire.h"
#include "status/show.h"

namespace tutti::cli::status {

// Takes any bytes for a dump's content, with a seal that fits, through all of `tutti status`.
// Gives the text, or nothing if they are refused.
inline std::optional<std::string> explain_dump(std::span<const std::byte> content) {
  wire::Seal seal{};
  ByteString file = wire::to_dump({});
  std::memcpy(&seal, file.data(), sizeof seal);
  seal.bytes = uint32_t(content.size());
  seal.checksum = hash_bytes(content);
  std::memcpy(file.data(), &seal, sizeof seal);
  file.resize(sizeof seal);
  file.insert(file.end(), content.begin(), content.end());
  Evidence evidence;
  try {
    evidence.testimonies.push_back(wire::parse_dump(file));
  } catch (const Error&) {
    return std::nullopt;
  }
  // A valid size costs time in proportion, and shows nothing new.
  for (CommunicatorReport& each : evidence.testimonies.front().report.communicators) {
    if (each.size <= 1 << 17) each.size %= 40;
  }
  const Job job = assemble_jobs(evidence).front();
  const Verdict verdict = examine(job);
  to_json(job, verdict);
  return to_text(job, verdict, {});
}

}  // namespace tutti::cli::status
