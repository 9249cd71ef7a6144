#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

namespace tutti {

using Key = std::array<std::byte, 32>;

// BLAKE2b. Neither allocates, so a rank that is out of memory can still tell its peers.
Key key_from_secret(std::span<const std::byte> secret) noexcept;
// Serves as a proof of knowing `key` too. Different purposes give unrelated keys.
Key derive_key(const Key& key, std::string_view purpose,
               std::span<const std::byte> context = {}) noexcept;

// Takes the same time wherever the two differ.
bool same_key(const Key& a, const Key& b) noexcept;

}  // namespace tutti
