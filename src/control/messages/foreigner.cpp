#include "control/messages/foreigner.h"

#include <fmt/core.h>

namespace tutti {
namespace {

// NCCL opens a bootstrap connection with its id's first word, and then this 32-bit number.
constexpr uint32_t kNcclBootstrapSocket = 1;
constexpr uint64_t kNcclWordForCommId = 0x0280028002800280;

}  // namespace

std::optional<Foreigner> recognise_foreigner(const wire::Hello& hello, size_t received) {
  if (hello.magic == wire::Hello::kMagic) {
    if (received < offsetof(wire::Hello, nonce) || hello.version == wire::kVersion)
      return std::nullopt;
    return Foreigner{hello.name,
                     fmt::format("runs an incompatible Tutti version, with protocol {} where this "
                                 "one has {}; use one version in every process",
                                 hello.version, wire::kVersion)};
  }
  const uint64_t word = uint64_t{hello.version} << 32 | hello.magic;
  if (received < sizeof word + sizeof kNcclBootstrapSocket ||
      uint32_t(hello.name) != kNcclBootstrapSocket) {
    return std::nullopt;
  }
  return Foreigner{word == kNcclWordForCommId ? std::nullopt : std::optional(word),
                   "runs NVIDIA's NCCL; a job cannot mix it with Tutti, so load Tutti in every "
                   "process"};
}

}  // namespace tutti
