// Who this process is, and how others reach it.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "control/session.h"
#include "transport/socket_address.h"
#include "transport/stream/key.h"

namespace tutti {

// What opens a connection. The first word is its name, which is public. The rest is secret.
using Token = std::array<uint64_t, 3>;
Key key_of(const Token& token) noexcept;
Token token_from(const Key& key) noexcept;

// Where one process's control thread listens.
struct Endpoint {
  uint64_t host_key = 0;
  uint64_t hub_key = 0;  // Names the Unix socket, which serves diallers with the same host key.
  Token token{};
  std::vector<SocketAddress> addresses;
};

// What a rank tells the others when it joins.
struct Card {
  Member member{};
  uint64_t pid_namespace = 0;
  Endpoint endpoint;
};

uint64_t random_key();
Token random_token();
// 128 bits, as text.
std::string random_secret();

// For checksums and keys; it keeps nothing secret.
uint64_t hash_bytes(std::span<const std::byte> bytes, uint64_t seed = 0) noexcept;
inline uint64_t hash_text(std::string_view text, uint64_t seed = 0) noexcept {
  return hash_bytes(std::as_bytes(std::span(text)), seed);
}

// Equal for all processes under one running kernel, or empty.
std::string read_boot_id();

// Everything but the endpoint's hub key, token and addresses.
Card identify_this_process(const Settings& settings);

// "rank 2 (host node7, pid 4711)".
std::string introduce(int rank, const Member& member);

}  // namespace tutti
